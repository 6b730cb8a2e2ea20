"""sdists.json holds the requirements of much-used sdists that state them only in code."""

from functools import cache

from cudalock.manifests import store
from cudalock.manifests.schema import Row


class MeasuredSdist(Row, frozen=True):
    file: str
    sha256: str
    requires: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    build_requires: tuple[str, ...] = ()


@cache
def measured_sdists() -> dict[str, MeasuredSdist]:
    """Return them by sha256, since another index may have other code under the same name."""
    return {row.sha256: row for row in store.newest_scraped(None, "sdists", MeasuredSdist).rows}
