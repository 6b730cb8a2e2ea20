"""links.json holds the link facts of the frameworks and of NVIDIA's libraries.

A file that many packages hold is stored once. Each library has one list of symbol names, which
only grows, and files name their symbols by position in it: "0-41 57".
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path

import msgspec

from cudalock.linking import parts
from cudalock.linking.facts import LinkFacts, Needs
from cudalock.linking.spans import SymbolTables
from cudalock.manifests import store
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.link_names import component_of, stem
from cudalock.manifests.schema import HASH_DIGITS, SCHEMA, Row
from cudalock.model import Ecosystem

FILE_NAME = "links.json"


class FileRow(msgspec.Struct, frozen=True, omit_defaults=True):
    # Only of CUDA libraries.
    soname: str = ""
    needed: tuple[str, ...] = ()
    # By the soname that must supply them.
    imports: dict[str, str] = {}
    exports: str = ""


class PackageRow(Row, frozen=True):
    ecosystem: Ecosystem
    package: str
    version: str
    platform: str
    # Of conda packages with several builds: a CUDA major, or "cuda126" for a framework.
    variant: str
    # The first digits of the sha256 of each artifact that the row describes.
    hashes: str
    # Path -> key in `files`. Binaries that have nothing to do with CUDA are left out.
    files: dict[str, str]

    @property
    def key(self) -> tuple[str, str, str, str, str]:
        return self.ecosystem, self.package, self.version, self.platform, self.variant


class LinkManifest(Row, frozen=True):
    schema: int
    date: str
    sources: tuple[str, ...]
    symbols: dict[str, str]
    files: dict[str, FileRow]
    rows: tuple[PackageRow, ...]


class Links:
    def __init__(self, manifest: LinkManifest) -> None:
        self.manifest = manifest
        self.rows = {row.key: row for row in manifest.rows}
        self._tables = SymbolTables(manifest.symbols)
        self._facts: dict[object, LinkFacts] = {}

    def facts(self, row: PackageRow) -> LinkFacts:
        if row.key not in self._facts:
            needs, exports = [], {}
            for path, key in row.files.items():
                file = self.manifest.files[key]
                sonames = tuple(filter(component_of, file.needed))
                imports = {name: self._names(name, spans) for name, spans in file.imports.items()}
                needs.append(Needs(path, sonames=sonames, imports=imports, files=(path,)))
                if file.soname:
                    exports[file.soname] = self._names(file.soname, file.exports)
            found = parts.of_single_binaries(needs)
            self._facts[row.key] = LinkFacts(found, exports=exports, is_of_the_stack=True)
        return self._facts[row.key]

    def of_file(self, package: str, sha256: str) -> LinkFacts | None:
        for row in self._by_package[package]:
            if sha256[:HASH_DIGITS] in row.hashes.split():
                return self.facts(row)
        return None

    def releases(
        self, package: str, platform: str, ecosystem: Ecosystem = "pypi"
    ) -> Iterator[tuple[str, LinkFacts]]:
        for row in self._by_package[package]:
            if (row.ecosystem, row.platform) == (ecosystem, platform):
                yield row.version, self.facts(row)

    def copies(self, library: str, platform: str) -> Iterator[tuple[PackageRow, FileRow]]:
        """Yield every known copy of a library such as "libcublas", whatever its soname."""
        keys = {key for key, file in self.manifest.files.items() if stem(file.soname) == library}
        for row in self.manifest.rows:
            for key in sorted(keys.intersection(row.files.values())):
                if row.platform == platform:
                    yield row, self.manifest.files[key]

    def libraries_naming(self, symbol: str) -> list[str]:
        tables = self.manifest.symbols
        return [library for library, text in tables.items() if f" {symbol} " in f" {text} "]

    def exports(self, file: FileRow) -> frozenset[str]:
        return frozenset(self._tables.names(stem(file.soname), file.exports))

    @cached_property
    def _by_package(self) -> dict[str, list[PackageRow]]:
        found = defaultdict(list)
        for row in self.manifest.rows:
            found[row.package].append(row)
        return found

    def _names(self, soname: str, spans: str) -> str:
        return " ".join(self._tables.names(stem(soname), spans))


def read_links(own_folder: Path | None) -> Links:
    empty = LinkManifest(SCHEMA, "", (), {}, {}, ())
    return Links(store.newest(own_folder, FILE_NAME, LinkManifest) or empty)


@lru_cache(maxsize=2)
def links_of(catalog: Catalog) -> Links:
    return read_links(catalog.own_folder)


def encode(manifest: LinkManifest) -> bytes:
    """Write one entry a line, so that a refresh reads well as a diff."""

    def text(value: object) -> bytes:
        return msgspec.json.encode(value, order="deterministic")

    def entries(table: dict[str, str] | dict[str, FileRow]) -> bytes:
        return b",\n".join(text(key) + b":" + text(table[key]) for key in sorted(table))

    head = {"schema": manifest.schema, "date": manifest.date, "sources": manifest.sources}
    return b'%s,"symbols":{\n%s\n},"files":{\n%s\n},"rows":[\n%s\n]}\n' % (
        msgspec.json.encode(head).removesuffix(b"}"),
        entries(manifest.symbols),
        entries(manifest.files),
        b",\n".join(map(text, manifest.rows)),
    )
