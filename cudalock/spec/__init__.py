"""This package reads the spec, the file in which the user says what to lock."""

from cudalock.spec.location import find_spec
from cudalock.spec.model import Accepted, DeclaredMetadata, Listed, Spec
from cudalock.spec.reader import parse_spec, read_spec

__all__ = ["Accepted", "DeclaredMetadata", "Listed", "Spec", "find_spec", "parse_spec", "read_spec"]
