"""source-builds/ says what each release of a recipe's package was seen to compile."""

from packaging.version import Version

from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import Row
from cudalock.manifests.store import RowTable
from cudalock.model import numbers


class Gencode(Row, frozen=True):
    """A setup.py passes these `-gencode` targets when it is asked for every GPU."""

    cubins: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()


class BuildRow(Row, frozen=True):
    package: str
    version: str
    sha256: str
    # Each entry holds from that series of nvcc until the next. With none, the script passes no
    # `-gencode`, and so the framework compiles for the GPUs that it is asked for.
    gencode: dict[str, Gencode] = {}
    # This is the C++ standard that the script insists on, such as "c++17".
    standard: str = ""
    # If one of its files was compiled, this is the newest framework whose headers it took.
    compiles_with: str = ""
    # It did not compile with this series, the next, nor with any later one.
    fails_from: str = ""
    error: str = ""

    def gencode_for(self, series: str) -> Gencode | None:
        """Return None if the build follows the GPUs that it is asked for."""
        if not self.gencode:
            return None
        starts = sorted(self.gencode, key=numbers)
        reached = [start for start in starts if numbers(start) <= numbers(series)]
        return self.gencode[reached[-1] if reached else starts[0]]


SOURCE_BUILDS = RowTable(
    "source-builds", BuildRow, lambda row: (row.package, Version(row.version)), is_split=True
)


def build_rows(catalog: Catalog, package: str) -> list[BuildRow]:
    """Return the package's measured releases, oldest first."""
    key = SOURCE_BUILDS.name, package
    if key not in catalog.derived:
        catalog.derived[key] = catalog.store.rows(SOURCE_BUILDS, package)
    found: list[BuildRow] = catalog.derived[key]
    return found
