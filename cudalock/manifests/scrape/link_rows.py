"""This module adds packages to a link manifest."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby

import msgspec
from msgspec.structs import replace

from cudalock.manifests.link_names import stem
from cudalock.manifests.links import FileRow, Library, LinkManifest, PackageRow
from cudalock.manifests.schema import SCHEMA
from cudalock.model import numbers

_KEY_DIGITS = 10


class LinkRows:
    def __init__(self, old: LinkManifest) -> None:
        self.rows = {row.key: row for row in old.rows}
        self._files = dict(old.files)
        self._positions: dict[str, dict[str, int]] = defaultdict(dict)
        for library, names in old.symbols.items():
            self._positions[library] = {name: at for at, name in enumerate(names.split())}

    def add(self, row: PackageRow, libraries: Iterable[Library]) -> None:
        files = {library.path: self._stored(library) for library in libraries}
        self.rows[row.key] = replace(row, files=files)

    def manifest(self, date: str) -> LinkManifest:
        rows = sorted(
            self.rows.values(), key=lambda r: (r.ecosystem, r.package, numbers(r.version), r.key)
        )
        sources = {f"{'PyPI' if r.ecosystem == 'pypi' else 'conda'} {r.package}" for r in rows}
        symbols = {library: " ".join(names) for library, names in self._positions.items() if names}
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
        table = self._positions[stem(soname)]
        positions = sorted(table.setdefault(name, len(table)) for name in sorted(names))
        runs = (
            [position for _, position in run]
            for _, run in groupby(enumerate(positions), lambda pair: pair[1] - pair[0])
        )
        return " ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
