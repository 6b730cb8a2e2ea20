"""conda-contents.json holds what `resolve` would read from a framework's conda package."""

from cudalock.manifests import store
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import Row

NAME = "conda-contents"


class CondaContents(Row, frozen=True):
    package: str
    version: str
    build: str
    platform: str
    sha256: str
    libraries: tuple[str, ...] = ()
    # This maps the path of each Python distribution's metadata to the fields that a solver reads.
    metadata: dict[str, str] = {}
    cubins: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()

    @property
    def paths(self) -> list[str]:
        return [*self.libraries, *self.metadata]


def known_contents(catalog: Catalog, sha256: str) -> CondaContents | None:
    if NAME not in catalog.derived:
        rows = store.newest_scraped(catalog.own_folder, NAME, CondaContents).rows
        catalog.derived[NAME] = {row.sha256: row for row in rows}
    found: CondaContents | None = catalog.derived[NAME].get(sha256)
    return found
