"""bounds.json lists releases whose import was seen to fail on a version of a framework."""

import textwrap
from collections import defaultdict
from functools import lru_cache

from packaging.version import InvalidVersion, Version

from cudalock.manifests import store
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import Row


class MeasuredBound(Row, frozen=True):
    package: str
    framework: str
    framework_version: str
    # `newest` imports on that version of the framework, and the next release, `fails`, does not.
    newest: str
    fails: str
    error: str


@lru_cache(maxsize=2)
def measured_bounds(catalog: Catalog) -> dict[str, list[MeasuredBound]]:
    found = defaultdict(list)
    for row in store.newest_scraped(catalog.own_folder, "bounds", MeasuredBound).rows:
        found[row.package].append(row)
    return dict(found)


def failures_of(catalog: Catalog, package: str, version: str) -> list[MeasuredBound]:
    """Return the rows that the release falls under, with the newest framework first."""
    try:
        rows = measured_bounds(catalog).get(package, ())
        rows = [row for row in rows if Version(version) >= Version(row.fails)]
    except InvalidVersion:
        return []
    return sorted(rows, key=lambda row: Version(row.framework_version), reverse=True)


def error_line(row: MeasuredBound) -> str:
    return textwrap.shorten(row.error, 120, placeholder=" ...")
