"""extensions.json holds the link facts of much-used packages beside the frameworks.

Each package's rows stay encoded until they are asked for.
"""

from collections.abc import Iterator
from functools import cached_property, lru_cache

import msgspec
from msgspec.structs import replace

from cudalock.linking.facts import LinkFacts, Needs
from cudalock.linking.spans import SymbolTables
from cudalock.manifests import link_names, store
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.extensions import conventions
from cudalock.manifests.schema import HASH_DIGITS, SCHEMA, Row
from cudalock.model import Ecosystem

FILE_NAME = "extensions.json"


class ExtensionRow(Row, frozen=True):
    version: str
    platform: str
    # These are the first digits of the sha256 of each file that the row describes.
    hashes: str
    extension: LinkFacts
    # Only a conda package has this.
    build: str = ""


class ExtensionManifest(Row, frozen=True):
    schema: int
    date: str
    sources: tuple[str, ...]
    symbols: dict[str, str]
    # Each holds a list of rows, oldest first. A conda package's name has "conda " before it.
    packages: dict[str, msgspec.Raw]


class Extensions:
    def __init__(self, manifest: ExtensionManifest) -> None:
        self.manifest = manifest
        self._tables = SymbolTables(manifest.symbols)
        self._rows: dict[str, list[ExtensionRow]] = {}
        self._expanded: dict[int, LinkFacts] = {}
        # By library and spans. Most releases import what the one before them did.
        self._names: dict[tuple[str, str], str] = {}

    def rows(self, package: str, ecosystem: Ecosystem = "pypi") -> list[ExtensionRow]:
        """Return the rows as they are stored. `expanded` gives their symbols' names."""
        key = package if ecosystem == "pypi" else f"conda {package}"
        if key not in self._rows:
            encoded = self.manifest.packages.get(key, b"[]")
            self._rows[key] = msgspec.json.decode(encoded, type=list[ExtensionRow])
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
        for row in reversed(self.rows(package)):
            if row.platform == platform:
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
        imports = {}
        for library, spans in needs.imports.items():
            if (library, spans) not in self._names:
                names = self._tables.names(link_names.stem(library), spans)
                self._names[library, spans] = " ".join(sorted(names))
            imports[library] = self._names[library, spans]
        return replace(needs, imports=imports)

    @cached_property
    def wheel_names(self) -> list[str]:
        """These are the extensions on PyPI. The plain wheels have rows too, and are left out."""
        plain = {*conventions().plain, *conventions().every_release}
        return [n for n in self.manifest.packages if not n.startswith("conda ") and n not in plain]


@lru_cache(maxsize=2)
def extensions_of(catalog: Catalog) -> Extensions:
    empty = ExtensionManifest(SCHEMA, "", (), {}, {})
    return Extensions(store.newest(catalog.own_folder, FILE_NAME, ExtensionManifest) or empty)
