"""exports/ says which symbols each release of a framework exports, and drivers.jsonl the driver.

A framework's row names a file with the hashes in which it differs from the platform's row before.
"""

import base64
import binascii
import hashlib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from packaging.version import Version

from cudalock.linking.symbol_hashes import ExportingRelease, ExportTable, HashedSymbols
from cudalock.manifests import store
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.folders import unreadable
from cudalock.manifests.schema import HASH_DIGITS, Row
from cudalock.manifests.store import RowTable
from cudalock.model import LINUX, numbers, series_of

_NAME_DIGITS = 16


class ExportRow(Row, frozen=True):
    package: str
    version: str
    platform: str
    hashes: str
    has_cxx11_abi: bool = False
    # It is stored as a difference from this version. The two counts are for the reviewer.
    after: str = ""
    added: int = 0
    removed: int = 0
    # This names the file of the difference, if there is any.
    changes: str = ""


class DriverRow(Row, frozen=True):
    """This is what NVIDIA's stub of one of the driver's libraries exports in a CUDA release."""

    library: str
    version: str
    hashes: str
    exports: str


EXPORTS = RowTable(
    "exports",
    ExportRow,
    lambda row: (row.package, row.platform, Version(row.version)),
    is_split=True,
)
DRIVERS = RowTable("drivers", DriverRow, lambda row: (row.library, numbers(row.version)))


class StoredTable(ExportTable, frozen=True):
    """This reads its changes when the first symbol is looked up, which few locks need."""

    folder: str = ""
    names: tuple[str, ...] = ()

    def packed_changes(self) -> Iterator[bytes]:
        for name in self.names:
            yield read_changes(Path(self.folder), name)


def name_of_changes(packed: bytes) -> str:
    return hashlib.sha256(packed).hexdigest()[:_NAME_DIGITS] if packed else ""


def read_changes(folder: Path, name: str) -> bytes:
    if not name:
        return b""
    path = folder / f"{name}.txt"
    try:
        packed = base64.b64decode(path.read_bytes())
    except (OSError, binascii.Error) as error:
        raise unreadable(folder.with_name(folder.name + store.SUFFIX), error) from None
    if name_of_changes(packed) != name:
        raise unreadable(path, "its content is not what its name says")
    return packed


def rows_in_turn(path: Path, platform: str) -> list[ExportRow]:
    """Return one platform's rows of a file, each of which builds on the one before it."""
    rows = [row for row in store.read_rows(path, ExportRow, platform) if row.platform == platform]
    for before, row in zip(["", *(row.version for row in rows)], rows, strict=False):
        if row.after != before:
            why = f"the row of {row.version} does not follow the one that it was saved after"
            raise unreadable(path, why)
    return rows


class KnownExports:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._tables: dict[tuple[str, str], list[StoredTable]] = {}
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
            found: dict[str, HashedSymbols] = {}
            for table in self._stored(framework, platform):
                for position, release in enumerate(table.releases):
                    found.setdefault(release.version, HashedSymbols(table, position))
            self._releases[key] = found
        return self._releases[key]

    def find(self, framework: str, version: str, platform: str) -> HashedSymbols | None:
        """Another build of the same release exports the same, unless its C++ ABI differs."""
        return self.releases(framework, platform).get(version.partition("+")[0])

    def describes(self, framework: str, sha256: str) -> bool:
        digits = sha256[:HASH_DIGITS]
        rows = self._catalog.store.rows(EXPORTS, framework, containing=digits)
        return any(digits in row.hashes.split() for row in rows)

    def learn(self, framework: str, symbols: HashedSymbols) -> None:
        """Add, for this run, a release that has been read."""
        release = symbols.release
        self.releases(framework, release.platform)[release.version] = symbols
        self.learned.add(release.version)
        self.edition += 1

    def in_no_release(self, framework: str, symbols: Iterable[str]) -> set[str]:
        """Return the symbols that no known release of the framework exports."""
        left = set(symbols)
        for platform in LINUX:
            for table in self._stored(framework, platform):
                left = set(table.by_mask(" ".join(sorted(left))).get(0, ()))
        for (name, _), releases in self._releases.items():
            for version in self.learned & releases.keys():
                if name == framework:
                    left = set(releases[version].lacking(" ".join(left)))
        return left

    def driver_series(self, library: str) -> dict[str, str]:
        """Return, for each symbol that a late driver added, the CUDA series of that driver."""
        if library not in self._since:
            rows = [row for row in self._catalog.store.rows(DRIVERS) if row.library == library]
            since: dict[str, str] = {}
            for row in reversed(rows):
                names = self._catalog.symbols.names(library, row.exports).split()
                since |= dict.fromkeys(names, series_of(row.version))
            # What the oldest stub has may be much older than it.
            self._since[library] = {
                name: series
                for name, series in since.items()
                if series != series_of(rows[0].version)
            }
        return self._since[library]

    def _stored(self, framework: str, platform: str) -> list[StoredTable]:
        """Return a table for each folder of manifests."""
        if (framework, platform) not in self._tables:
            tables = []
            for path in self._catalog.store.paths(EXPORTS, framework):
                rows = rows_in_turn(path, platform)
                releases = tuple(
                    ExportingRelease(row.version, platform, row.hashes, row.has_cxx11_abi)
                    for row in rows
                )
                names = tuple(row.changes for row in rows)
                tables.append(StoredTable(releases, (), str(path.with_suffix("")), names))
            self._tables[framework, platform] = tables
        return self._tables[framework, platform]


@lru_cache(maxsize=2)
def exports_of(catalog: Catalog) -> KnownExports:
    return KnownExports(catalog)
