"""This module adds packages to a link manifest."""

import hashlib

import msgspec
from msgspec.structs import replace

from cudalock.linking.facts import LinkFacts, Needs
from cudalock.linking.library_rows import FileRow, LinkManifest, PackageRow
from cudalock.linking.spans import SymbolTables
from cudalock.manifests.link_names import stem
from cudalock.manifests.schema import SCHEMA
from cudalock.model import numbers

_KEY_DIGITS = 10


class LinkRows:
    def __init__(self, old: LinkManifest) -> None:
        self.rows = {row.key: row for row in old.rows}
        self._files = dict(old.files)
        self._tables = SymbolTables(old.symbols)

    def add(self, row: PackageRow, facts: LinkFacts) -> None:
        """Store the binaries that are or link a CUDA library, with only their CUDA symbols."""
        files = {}
        for needs in facts.all_needs():
            name = needs.path.rpartition("/")[2]
            soname = next((each for each in facts.exports if stem(each) == stem(name)), "")
            if soname or needs.cuda_sonames:
                files[needs.path] = self._stored(needs, soname, facts.exports.get(soname, ""))
        self.rows[row.key] = replace(row, files=files)

    def manifest(self, date: str) -> LinkManifest:
        rows = sorted(
            self.rows.values(), key=lambda r: (r.ecosystem, r.package, numbers(r.version), r.key)
        )
        sources = {f"{'PyPI' if r.ecosystem == 'pypi' else 'conda'} {r.package}" for r in rows}
        symbols = self._tables.stored()
        files = {key: self._files[key] for row in rows for key in row.files.values()}
        return LinkManifest(SCHEMA, date, tuple(sorted(sources)), symbols, files, tuple(rows))

    def _stored(self, needs: Needs, soname: str, exports: str) -> str:
        needed = tuple(needs.cuda_sonames)
        imports = {
            name: self._spans(name, needs.imports[name]) for name in needed if name in needs.imports
        }
        file = FileRow(soname, needed, imports, self._spans(soname, exports))
        encoded = msgspec.json.encode(file, order="deterministic")
        key = hashlib.sha256(encoded).hexdigest()[:_KEY_DIGITS]
        self._files[key] = file
        return key

    def _spans(self, soname: str, names: str) -> str:
        return self._tables.spans(stem(soname), names.split())
