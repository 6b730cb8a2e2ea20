"""exports.json says which symbols each release of a framework, and of the driver, exports."""

from collections.abc import Iterable
from functools import lru_cache

from cudalock.linking.symbol_hashes import ExportTable, HashedSymbols
from cudalock.manifests import store
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import HASH_DIGITS, SCHEMA, Row

FILE_NAME = "exports.json"


class ExportManifest(Row, frozen=True):
    schema: int
    date: str
    sources: tuple[str, ...]
    frameworks: dict[str, ExportTable]
    # For each library of the driver: the symbols that each CUDA series added, after the oldest.
    driver: dict[str, dict[str, str]]


class KnownExports:
    def __init__(self, manifest: ExportManifest) -> None:
        self.manifest = manifest
        self._releases: dict[tuple[str, str], dict[str, HashedSymbols]] = {}
        self._since: dict[str, dict[str, str]] = {}
        # These are the versions that `learn` has added.
        self.learned: set[str] = set()
        # It rises whenever something is learned.
        self.edition = 0

    def releases(self, framework: str, platform: str) -> dict[str, HashedSymbols]:
        """Return the exports of each known version, which has no local part."""
        key = framework, platform
        if key not in self._releases:
            self._releases[key] = {}
            table = self.manifest.frameworks.get(framework)
            for position, release in enumerate(table.releases if table else ()):
                if table and release.platform == platform:
                    self._releases[key][release.version] = HashedSymbols(table, position)
        return self._releases[key]

    def find(self, framework: str, version: str, platform: str) -> HashedSymbols | None:
        """Another build of the same release exports the same, unless its C++ ABI differs."""
        return self.releases(framework, platform).get(version.partition("+")[0])

    def describes(self, framework: str, sha256: str) -> bool:
        table = self.manifest.frameworks.get(framework)
        digits = sha256[:HASH_DIGITS]
        return table is not None and any(digits in each.hashes.split() for each in table.releases)

    def learn(self, framework: str, symbols: HashedSymbols) -> None:
        """Add, for this run, a release that has been read."""
        release = symbols.release
        self.releases(framework, release.platform)[release.version] = symbols
        self.learned.add(release.version)
        self.edition += 1

    def in_no_release(self, framework: str, symbols: Iterable[str]) -> set[str]:
        """Return the symbols that no known release of the framework exports."""
        left = set(symbols)
        if table := self.manifest.frameworks.get(framework):
            left = set(table.by_mask(" ".join(sorted(left))).get(0, ()))
        for (name, _), releases in self._releases.items():
            for version in self.learned & releases.keys():
                if name == framework:
                    left = set(releases[version].lacking(" ".join(left)))
        return left

    def driver_series(self, library: str) -> dict[str, str]:
        """Return, for each symbol that a late driver added, the CUDA series of that driver."""
        if library not in self._since:
            added = self.manifest.driver.get(library, {})
            self._since[library] = {n: series for series in added for n in added[series].split()}
        return self._since[library]


@lru_cache(maxsize=2)
def exports_of(catalog: Catalog) -> KnownExports:
    empty = ExportManifest(SCHEMA, "", (), {}, {})
    return KnownExports(store.newest(catalog.own_folder, FILE_NAME, ExportManifest) or empty)
