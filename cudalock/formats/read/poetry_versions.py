"""This module reads Poetry's version constraints."""

import re

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from cudalock.model import numbers


def to_specifier(constraint: str) -> str:
    """Return the range in PEP 440. A union, which that cannot express, becomes no bound at all."""
    clauses = re.findall(r"([\^~<>=!]*)\s*(\d[^\s,]*)", constraint)
    try:
        return "" if "|" in constraint else str(SpecifierSet(",".join(map(_clause, clauses))))
    except InvalidSpecifier:
        return ""


def _clause(clause: tuple[str, str]) -> str:
    operator, version = clause
    if operator not in ("^", "~"):
        return f"{'==' if operator in ('', '=') else operator}{version}"
    parts = numbers(version)
    first_nonzero = next((i for i, part in enumerate(parts) if part), len(parts) - 1)
    fixed = first_nonzero if operator == "^" else min(1, len(parts) - 1)
    limit = ".".join(map(str, (*parts[:fixed], parts[fixed] + 1)))
    return f">={version.partition('+')[0]},<{limit}"
