"""links.json says what each package's binaries need from CUDA libraries, and what they offer.

A file that many packages hold is stored once. Each library has one list of symbol names, which
only grows, and files name their symbols by position in it: "0-41 57".
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import msgspec

from cudalock.manifests import store
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.link_names import stem
from cudalock.manifests.schema import HASH_DIGITS, SCHEMA, Row
from cudalock.manifests.spans import SymbolTables
from cudalock.model import Ecosystem

FILE_NAME = "links.json"


class FileRow(msgspec.Struct, frozen=True, omit_defaults=True):
    # Only of CUDA libraries.
    soname: str = ""
    needed: tuple[str, ...] = ()
    rpath: str | None = None
    runpath: str | None = None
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


@dataclass(frozen=True)
class Library:
    """This is one binary, as far as CUDA goes."""

    path: str
    soname: str
    needed: tuple[str, ...]
    imports: dict[str, frozenset[str]]
    exports: frozenset[str]
    rpath: str | None = None
    runpath: str | None = None


class Links:
    def __init__(self, manifest: LinkManifest) -> None:
        self.manifest = manifest
        self.rows = {row.key: row for row in manifest.rows}
        self._tables = SymbolTables(manifest.symbols)
        self._libraries: dict[object, list[Library]] = {}

    def libraries(self, row: PackageRow) -> list[Library]:
        if row.key not in self._libraries:
            self._libraries[row.key] = [self._library(*entry) for entry in row.files.items()]
        return self._libraries[row.key]

    def of_artifact(self, package: str, version: str, sha256: str) -> PackageRow | None:
        rows = (row for row in self._by_package[package] if row.version == version)
        return next((row for row in rows if sha256[:HASH_DIGITS] in row.hashes.split()), None)

    def copies(self, library: str, platform: str) -> Iterator[tuple[PackageRow, FileRow]]:
        """Yield every known copy of a library such as "libcublas", whatever its soname."""
        keys = {key for key, file in self.manifest.files.items() if stem(file.soname) == library}
        for row in self.manifest.rows:
            for key in sorted(keys.intersection(row.files.values())):
                if row.platform == platform:
                    yield row, self.manifest.files[key]

    def rows_named(self, package: str) -> list[PackageRow]:
        return self._by_package[package]

    def libraries_naming(self, symbol: str) -> list[str]:
        return [
            name for name, text in self.manifest.symbols.items() if f" {symbol} " in f" {text} "
        ]

    def exports(self, file: FileRow) -> frozenset[str]:
        return self._symbols(file.soname, file.exports)

    @cached_property
    def _by_package(self) -> dict[str, list[PackageRow]]:
        found = defaultdict(list)
        for row in self.manifest.rows:
            found[row.package].append(row)
        return found

    def _library(self, path: str, key: str) -> Library:
        file = self.manifest.files[key]
        imports = {soname: self._symbols(soname, spans) for soname, spans in file.imports.items()}
        return Library(
            path, file.soname, file.needed, imports, self.exports(file), file.rpath, file.runpath
        )

    def _symbols(self, soname: str, positions: str) -> frozenset[str]:
        return frozenset(self._tables.names(stem(soname), positions))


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
        *(entries(manifest.symbols), entries(manifest.files)),
        b",\n".join(map(text, manifest.rows)),
    )
