"""conda-contents.jsonl holds what `resolve` would read from a framework's conda package."""

from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import Row
from cudalock.manifests.store import RowTable
from cudalock.model import numbers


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


CONDA_CONTENTS = RowTable(
    "conda-contents",
    CondaContents,
    lambda row: (row.package, numbers(row.version), row.version, row.build, row.platform),
)


def known_contents(catalog: Catalog, sha256: str) -> CondaContents | None:
    if CONDA_CONTENTS not in catalog.derived:
        rows = catalog.store.rows(CONDA_CONTENTS)
        catalog.derived[CONDA_CONTENTS] = {row.sha256: row for row in rows}
    found: CondaContents | None = catalog.derived[CONDA_CONTENTS].get(sha256)
    return found
