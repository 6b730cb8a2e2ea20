"""The spec: what the user asks for."""

from cudalock.spec.model import Accepted, DeclaredMetadata, Listed, Spec
from cudalock.spec.reader import parse_spec, read_spec

__all__ = ["Accepted", "DeclaredMetadata", "Listed", "Spec", "parse_spec", "read_spec"]
