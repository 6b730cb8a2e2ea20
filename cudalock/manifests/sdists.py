"""sdists.jsonl holds the requirements of much-used sdists that state them only in code."""

from functools import cache

from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import Row
from cudalock.manifests.store import RowTable


class MeasuredSdist(Row, frozen=True):
    file: str
    sha256: str
    requires: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    build_requires: tuple[str, ...] = ()


SDISTS = RowTable("sdists", MeasuredSdist, lambda row: (row.file,))


@cache
def measured_sdists() -> dict[str, MeasuredSdist]:
    """Return them by sha256, since another index may have other code under the same name."""
    return {row.sha256: row for row in Catalog().store.rows(SDISTS)}
