"""This module splits locks that cover every platform at once."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from cudalock.formats.read.listing import Listing, holds
from cudalock.model import DEFAULT_GLIBC, PLATFORMS, Target

# What is tried where neither a file nor an option gives the Python.
PYTHONS = tuple(f"3.{minor}" for minor in range(15, 7, -1))
GLIBC = DEFAULT_GLIBC


def by_platform(variants: Iterable[Listing], wanted: Sequence[str] = ()) -> list[Listing]:
    """`wanted` are the markers of the platforms that the lock asks for, if it names any."""
    named = [
        platform
        for platform in PLATFORMS
        if any(holds(m, Target(python, platform, GLIBC)) for m in wanted for python in PYTHONS)
    ]
    # A marker such as sys_platform == 'linux' does not really ask for aarch64.
    asked = {n for n in named if n != "linux-aarch64" or "linux-64" not in named} or {PLATFORMS[0]}
    return [
        replace(variant, platform=platform, is_incidental=platform not in asked)
        for variant in variants
        for platform in named or PLATFORMS
    ]
