"""This module tells whether two projects are parts of one product, which are released together."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

from packaging.version import Version

from cudalock.findings import phrase
from cudalock.implied import ImpliedRequirement, Strength

_FEWEST_SHARED = 2
_LEAST_SHARE = 0.6
_MOST_SECONDS_APART = 14 * 24 * 3600
_PROJECT_URL = re.compile(
    r"(?mi)^(?:Home-page:|Project-URL:[^,\n]*,)\s*\w+://(?:www\.)?([^/\s]+(?:/[^/\s#?]+){0,2})"
)


@dataclass(frozen=True)
class History:
    name: str
    # This is when each final version came out, or None where the index does not say.
    dates: Mapping[Version, float | None]


def first_word(name: str) -> str:
    return name.partition("-")[0]


def project_pages(metadata: bytes) -> list[str]:
    """Return the repositories and sites that a wheel's metadata names."""
    header = metadata.partition(b"\n\n")[0].decode(errors="replace")
    return sorted({page.lower().removesuffix(".git") for page in _PROJECT_URL.findall(header)})


def shared_versions(one: History, other: History) -> list[Version]:
    """Return the versions of both, if they came out together for as long as both have existed."""
    shared = sorted(one.dates.keys() & other.dates.keys())
    if len(shared) < _FEWEST_SHARED:
        return []
    together = [v for v in shared if _are_close(one.dates[v], other.dates[v])]
    since = {version for version in (*one.dates, *other.dates) if version >= shared[0]}
    return shared if len(together) >= max(_FEWEST_SHARED, _LEAST_SHARE * len(since)) else []


def _are_close(one: float | None, other: float | None) -> bool:
    return one is None or other is None or abs(one - other) <= _MOST_SECONDS_APART


def requirements(package: str, name: str, shared: list[Version]) -> Iterator[ImpliedRequirement]:
    """Yield, for all releases of one part, which releases of the other go with it."""

    def need(versions: str, specifier: str) -> ImpliedRequirement:
        return ImpliedRequirement(
            package=package,
            versions=versions,
            name=name,
            specifier=specifier,
            source="sibling",
            evidence=phrase("same-product"),
            strength=Strength.LIKELY,
        )

    yield need(f"<{shared[0]}", f"<{shared[0]}")
    for version, following in pairwise(shared):
        # A release that has no counterpart goes with the one before it.
        between = f">={version},<{following}"
        yield need(between, between)
    yield need(f">={shared[-1]}", f">={shared[-1]}")
