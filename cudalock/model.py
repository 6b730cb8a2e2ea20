"""These are frozen values that every layer shares."""

import re
from functools import cache
from typing import Literal

from msgspec import Struct

Ecosystem = Literal["pypi", "conda"]

PLATFORMS = ("linux-64", "linux-aarch64", "win-64", "osx-arm64")
LINUX = ("linux-64", "linux-aarch64")
CPU = "cpu"
DEFAULT_GLIBC = "2.28"
MACOS_VERSION = (14, 0)
DEFAULT_BUDGET_SECONDS = 180.0
PROVING_BUDGET_SECONDS = 3600.0


class Target(Struct, frozen=True, omit_defaults=True):
    """A target is the machine that a lock is for. GPUs are compute capabilities such as "8.6"."""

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
    """Return the leading dotted numbers of a version, for comparing drivers, toolkits and GPUs."""
    match = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, match[0].split("."))) if match else ()


@cache
def series_of(version: str) -> str:
    return ".".join(map(str, numbers(version)[:2]))


def starts_with(version: str, prefix: str) -> bool:
    """Tell whether "12.4.1" is within "12" or "12.4"; "12.10" is not within "12.1"."""
    return numbers(version)[: len(numbers(prefix))] == numbers(prefix)


def megabytes(size: int) -> str:
    return f"{size / 1e9:.2f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
