"""extensions/ and conda-extensions/ hold the link facts of much-used packages."""

from collections.abc import Iterator
from functools import cached_property, lru_cache

from msgspec.structs import replace
from packaging.version import Version

from cudalock.linking.facts import LinkFacts, Needs
from cudalock.manifests import link_names
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.extensions import conventions
from cudalock.manifests.schema import HASH_DIGITS, Row
from cudalock.manifests.store import RowTable
from cudalock.model import Ecosystem, numbers


class ExtensionRow(Row, frozen=True):
    package: str
    version: str
    platform: str
    # These are the first digits of the sha256 of each file that the row describes.
    hashes: str
    extension: LinkFacts
    # Only a conda package has this.
    build: str = ""


EXTENSIONS = RowTable(
    "extensions",
    ExtensionRow,
    lambda row: (row.package, Version(row.version), row.platform),
    is_split=True,
)
CONDA_EXTENSIONS = RowTable(
    "conda-extensions",
    ExtensionRow,
    lambda row: (row.package, numbers(row.version), row.version, row.platform, row.build),
    is_split=True,
)


class Extensions:
    def __init__(self, catalog: Catalog) -> None:
        self._store, self._symbols = catalog.store, catalog.symbols
        self._rows: dict[tuple[Ecosystem, str], list[ExtensionRow]] = {}
        self._expanded: dict[int, LinkFacts] = {}

    def rows(self, package: str, ecosystem: Ecosystem = "pypi") -> list[ExtensionRow]:
        """Return the rows as they are stored. `expanded` gives their symbols' names."""
        key = ecosystem, package
        if key not in self._rows:
            table = EXTENSIONS if ecosystem == "pypi" else CONDA_EXTENSIONS
            # Threads that ask at once must all get the same rows, which `expanded` knows by id.
            self._rows.setdefault(key, self._store.rows(table, package))
        return self._rows[key]

    def of_file(self, ecosystem: Ecosystem, package: str, sha256: str) -> LinkFacts | None:
        for row in self.rows(package, ecosystem):
            if sha256[:HASH_DIGITS] in row.hashes.split():
                return self.expanded(row)
        return None

    def of_release(self, package: str, version: str, platform: str) -> LinkFacts | None:
        """Where no hash is at hand, PyPI's wheel of that version is taken to be meant."""
        spellings = (version, f"{version}.0", f"{version}.0.0")
        for row in self.rows(package):
            if row.version in spellings and row.platform == platform:
                return self.expanded(row)
        return None

    def of_conda_build(
        self, package: str, version: str, build: str, platform: str
    ) -> LinkFacts | None:
        for row in self.rows(package, "conda"):
            if (row.version, row.build, row.platform) == (version, build, platform):
                return self.expanded(row)
        return None

    def newest_first(self, package: str, platform: str) -> Iterator[tuple[str, LinkFacts]]:
        by_version: dict[str, ExtensionRow] = {}
        for row in self.rows(package):
            if row.platform == platform:
                by_version.setdefault(row.version, row)
        for row in reversed(by_version.values()):
            yield row.version, self.expanded(row)

    def has_needs(self, package: str) -> bool:
        """Tell whether any known release links something beside the C runtime."""
        known = (needs for row in self.rows(package) for needs in row.extension.all_needs())
        return any(needs.sonames or needs.uses_cuda for needs in known)

    def expanded(self, row: ExtensionRow) -> LinkFacts:
        if id(row) not in self._expanded:
            parts = tuple(
                replace(part, alternatives=tuple(map(self._with_names, part.alternatives)))
                for part in row.extension.parts
            )
            self._expanded[id(row)] = replace(row.extension, parts=parts)
        return self._expanded[id(row)]

    def _with_names(self, needs: Needs) -> Needs:
        imports = {
            library: self._symbols.names(link_names.stem(library), ids)
            for library, ids in needs.imports.items()
        }
        return replace(needs, imports=imports)

    @cached_property
    def wheel_names(self) -> list[str]:
        """These are the extensions on PyPI. The plain wheels have rows too, and are left out."""
        plain = {*conventions().plain, *conventions().every_release}
        return [name for name in self._store.parts(EXTENSIONS) if name not in plain]


@lru_cache(maxsize=2)
def extensions_of(catalog: Catalog) -> Extensions:
    return Extensions(catalog)
