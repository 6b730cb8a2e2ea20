"""This module defines the value that every command reports."""

from dataclasses import dataclass
from typing import Literal

from msgspec import UNSET, Struct, UnsetType, field
from msgspec.structs import replace

from cudalock.findings.codes import Code

Severity = Literal["error", "warning", "note"]


class Finding(Struct, frozen=True, omit_defaults=True, rename="kebab"):
    """A finding says one thing to the user. A field that does not apply to it is empty."""

    code: Code
    severity: Severity
    message: str
    # JSON and locks always have `fix` and `package`: a value from a factory is never omitted.
    fix: str = field(default_factory=str)
    # The package that the finding is about, which a spec's `accept` can name.
    package: str = field(default_factory=str)
    # Only findings about an input file have these two; unset ones are not written.
    file: str | UnsetType = UNSET
    line: int | UnsetType = UNSET
    # A CUDA component such as "cublas", or a part of the machine: "driver", "gpu" or "glibc".
    component: str = ""
    # A version, range, soname or symbol that is needed, and what is there in its place.
    required: str = ""
    found: str = ""
    # The packages that have the need, where that is not `package` alone, or that bring it in.
    required_by: tuple[str, ...] = ()


@dataclass(frozen=True)
class Place:
    """A place is a line of an input file. Line 0 stands for the file as a whole."""

    file: str
    line: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def mark(self, finding: Finding) -> Finding:
        """Return the finding as one about this line."""
        return replace(finding, file=self.file, line=self.line or UNSET)


def in_environment(name: str, finding: Finding) -> Finding:
    """Return the finding with the name of its environment in front, if that has one."""
    if not name:
        return finding
    return replace(finding, message=f"[{name}] {finding.message}")
