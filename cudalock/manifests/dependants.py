"""dependants/ says which frameworks and extensions each release of some packages requires."""

from packaging.version import Version

from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import Row
from cudalock.manifests.store import RowTable


class Dependant(Row, frozen=True):
    package: str
    version: str
    # It has these on linux-64.
    requires: tuple[str, ...]
    # This is the oldest Python that it installs on.
    python: str = ""


DEPENDANTS = RowTable(
    "dependants", Dependant, lambda row: (row.package, Version(row.version)), is_split=True
)


def releases_of(catalog: Catalog, package: str) -> dict[str, Dependant]:
    return {row.version: row for row in catalog.store.rows(DEPENDANTS, package)}
