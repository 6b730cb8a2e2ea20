"""dependants.json says which frameworks and extensions each release of some packages requires."""

from collections import defaultdict
from functools import lru_cache

from cudalock.manifests import store
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import Row

NAME = "dependants"


class Dependant(Row, frozen=True):
    package: str
    # These releases, with spaces between them, all have these requirements on linux-64.
    versions: str
    requires: tuple[str, ...]
    # This is the oldest Python that they install on.
    python: str = ""


@lru_cache(maxsize=2)
def dependants(catalog: Catalog) -> dict[str, dict[str, Dependant]]:
    """Return the rows by package and version."""
    found: dict[str, dict[str, Dependant]] = defaultdict(dict)
    for row in store.newest_scraped(catalog.own_folder, NAME, Dependant).rows:
        found[row.package] |= dict.fromkeys(row.versions.split(), row)
    return dict(found)
