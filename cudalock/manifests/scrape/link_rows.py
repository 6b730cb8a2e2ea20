"""This module adds packages to a link manifest."""

import hashlib
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from cudalock.manifests.link_names import stem
from cudalock.manifests.links import FileRow, Library, LinkManifest, PackageRow
from cudalock.manifests.schema import SCHEMA
from cudalock.manifests.spans import SymbolTables
from cudalock.model import numbers

_KEY_DIGITS = 10


class LinkRows:
    def __init__(self, old: LinkManifest) -> None:
        self.rows = {row.key: row for row in old.rows}
        self._files = dict(old.files)
        self._tables = SymbolTables(old.symbols)

    def add(self, row: PackageRow, libraries: Iterable[Library]) -> None:
        files = {library.path: self._stored(library) for library in libraries}
        self.rows[row.key] = replace(row, files=files)

    def manifest(self, date: str) -> LinkManifest:
        rows = sorted(
            self.rows.values(), key=lambda r: (r.ecosystem, r.package, numbers(r.version), r.key)
        )
        sources = {f"{'PyPI' if r.ecosystem == 'pypi' else 'conda'} {r.package}" for r in rows}
        symbols = self._tables.stored()
        files = {key: self._files[key] for row in rows for key in row.files.values()}
        return LinkManifest(SCHEMA, date, tuple(sorted(sources)), symbols, files, tuple(rows))

    def _stored(self, library: Library) -> str:
        file = FileRow(
            *(library.soname, library.needed, library.rpath, library.runpath),
            {soname: self._spans(soname, names) for soname, names in library.imports.items()},
            self._spans(library.soname, library.exports),
        )
        encoded = msgspec.json.encode(file, order="deterministic")
        key = hashlib.sha256(encoded).hexdigest()[:_KEY_DIGITS]
        self._files[key] = file
        return key

    def _spans(self, soname: str, names: frozenset[str]) -> str:
        return self._tables.spans(stem(soname), names)
