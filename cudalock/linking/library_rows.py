"""links/ holds the link facts of the frameworks and of NVIDIA's libraries."""

from collections.abc import Iterator
from functools import lru_cache

from cudalock.linking import parts
from cudalock.linking.facts import LinkFacts, Needs, names_in
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.link_names import component_of, stem
from cudalock.manifests.schema import HASH_DIGITS, Row
from cudalock.manifests.store import RowTable
from cudalock.model import Ecosystem, numbers


class FileRow(Row, frozen=True):
    # Only a CUDA library has this.
    soname: str = ""
    needed: tuple[str, ...] = ()
    # These are lists of symbols, by the soname that must supply them.
    imports: dict[str, str] = {}
    exports: str = ""
    # A refresh does not record these. The rows that have them would cost a download to read again.
    rpath: str | None = None
    runpath: str | None = None


class PackageRow(Row, frozen=True):
    ecosystem: Ecosystem
    package: str
    version: str
    platform: str
    # Of conda packages with several builds: a CUDA major, or "cuda126" for a framework.
    variant: str
    # The first digits of the sha256 of each artifact that the row describes.
    hashes: str
    # By path. Binaries that have nothing to do with CUDA are left out.
    files: dict[str, FileRow]

    @property
    def key(self) -> tuple[str, str, str, str, str]:
        return self.ecosystem, self.package, self.version, self.platform, self.variant


LINKS = RowTable(
    "links",
    PackageRow,
    lambda row: (row.package, row.ecosystem, numbers(row.version), row.key),
    is_split=True,
)


class Links:
    def __init__(self, catalog: Catalog) -> None:
        self._store, self._symbols = catalog.store, catalog.symbols
        self._rows: dict[tuple[str, str], list[PackageRow]] = {}
        self._facts: dict[object, LinkFacts] = {}

    def facts(self, row: PackageRow) -> LinkFacts:
        if (row.key, row.hashes) not in self._facts:
            needs, exports = [], {}
            for path, file in row.files.items():
                sonames = tuple(filter(component_of, file.needed))
                imports = {name: self._names(name, ids) for name, ids in file.imports.items()}
                needs.append(Needs(path, sonames=sonames, imports=imports, files=(path,)))
                if file.soname:
                    exports[file.soname] = self._names(file.soname, file.exports)
            found = parts.of_single_binaries(needs)
            facts = LinkFacts(found, exports=exports, is_of_the_stack=True)
            self._facts[row.key, row.hashes] = facts
        return self._facts[row.key, row.hashes]

    def of_file(self, package: str, sha256: str) -> LinkFacts | None:
        digits = sha256[:HASH_DIGITS]
        for row in self._containing(package, digits):
            if digits in row.hashes.split():
                return self.facts(row)
        return None

    def of_release(
        self, ecosystem: Ecosystem, package: str, version: str, platform: str, variant: str
    ) -> LinkFacts | None:
        for row in self._containing(package, f'"{version}"'):
            if row.key == (ecosystem, package, version, platform, variant):
                return self.facts(row)
        return None

    def releases(
        self, package: str, platform: str, ecosystem: Ecosystem = "pypi"
    ) -> Iterator[tuple[str, LinkFacts]]:
        seen = set()
        for row in self._containing(package, f'"{platform}"'):
            if (row.ecosystem, row.platform) == (ecosystem, platform) and row.key not in seen:
                seen.add(row.key)
                yield row.version, self.facts(row)

    def copies(self, library: str, platform: str) -> Iterator[tuple[PackageRow, FileRow]]:
        """Yield every known copy of a library such as "libcublas", whatever its soname."""
        for row in self._store.all_rows(LINKS, containing=f"{library}.so"):
            for file in row.files.values():
                if row.platform == platform and stem(file.soname) == library:
                    yield row, file

    def libraries_naming(self, symbol: str) -> list[str]:
        return list(filter(component_of, self._symbols.libraries_naming(symbol)))

    def exports(self, file: FileRow) -> frozenset[str]:
        return names_in(self._names(file.soname, file.exports))

    def _containing(self, package: str, text: str) -> list[PackageRow]:
        if (package, text) not in self._rows:
            self._rows[package, text] = self._store.rows(LINKS, package, containing=text)
        return self._rows[package, text]

    def _names(self, soname: str, ids: str) -> str:
        return self._symbols.names(stem(soname), ids)


@lru_cache(maxsize=2)
def links_of(catalog: Catalog) -> Links:
    return Links(catalog)
