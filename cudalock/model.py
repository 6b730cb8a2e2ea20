"""Frozen values that every layer shares."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Literal

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

Severity = Literal["error", "warning", "note"]
Ecosystem = Literal["pypi", "conda"]

PLATFORMS = ("linux-64", "linux-aarch64", "win-64", "osx-arm64")
CPU = "cpu"
MACOS_VERSION = (14, 0)
DEFAULT_BUDGET_SECONDS = 180.0


class Finding(Struct, frozen=True):
    """One thing worth telling the user. `package` is what a spec's `accept` can name."""

    code: str
    severity: Severity
    message: str
    fix: str = ""
    package: str = ""
    # Only findings about an input file have these; unset ones are not written.
    file: str | UnsetType = UNSET
    line: int | UnsetType = UNSET


def under_policy(findings: Iterable[Finding], *, strict: bool) -> list[Finding]:
    return [
        replace(finding, severity="error") if strict and finding.severity == "warning" else finding
        for finding in findings
    ]


class Target(Struct, frozen=True, omit_defaults=True):
    """The machine that a lock is for. GPUs are compute capabilities such as "8.6"."""

    python: str
    platform: str
    glibc: str
    driver: str | None = None
    gpus: tuple[str, ...] = ()

    @property
    def is_linux(self) -> bool:
        return self.platform.startswith("linux")


@cache
def numbers(version: str) -> tuple[int, ...]:
    """The leading dotted numbers of a version, for comparing drivers, toolkits and GPUs."""
    match = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, match[0].split("."))) if match else ()


def series_of(version: str) -> str:
    return ".".join(map(str, numbers(version)[:2]))


def starts_with(version: str, prefix: str) -> bool:
    """Whether "12.4.1" is within "12" or "12.4"; "12.10" is not within "12.1"."""
    return numbers(version)[: len(numbers(prefix))] == numbers(prefix)


def megabytes(size: int) -> str:
    return f"{size / 1e9:.2f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
