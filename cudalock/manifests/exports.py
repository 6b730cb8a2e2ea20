"""exports.json says which symbols each release of a framework, and of the driver, exports.

A framework exports tens of thousands of long names, so the file holds only their hashes: a sorted
array in which each entry has a hash above the number of a group. A group is a set of releases.
"""

import array
import hashlib
import operator
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cache, lru_cache, reduce

from cudalock.manifests import store
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import SCHEMA, Row

FILE_NAME = "exports.json"
_GROUP_BITS = 16


class ExportingRelease(Row, frozen=True):
    version: str
    platform: str
    # These are the first digits of the sha256 of each wheel that it stands for.
    hashes: str
    has_cxx11_abi: bool = False


class FrameworkExports(Row, frozen=True):
    releases: tuple[ExportingRelease, ...]
    # Each is a hexadecimal mask, with one bit for each of the releases.
    groups: tuple[str, ...]
    entries: bytes


class ExportManifest(Row, frozen=True):
    schema: int
    date: str
    sources: tuple[str, ...]
    frameworks: dict[str, FrameworkExports]
    # For each library of the driver: the symbols that each CUDA series added, after the oldest.
    driver: dict[str, dict[str, str]]


def _hash(symbol: str) -> int:
    return int.from_bytes(hashlib.blake2b(symbol.encode(), digest_size=6).digest())


def _little_endian(entries: "array.array[int]") -> "array.array[int]":
    if sys.byteorder == "big":
        entries.byteswap()
    return entries


def packed(exports: Mapping[ExportingRelease, Iterable[str]]) -> FrameworkExports:
    masks: dict[int, int] = defaultdict(int)
    for position, names in enumerate(exports.values()):
        for name in names:
            masks[_hash(name)] |= 1 << position
    groups = {mask: number for number, mask in enumerate(sorted(set(masks.values())))}
    assert len(groups) < 1 << _GROUP_BITS
    entries = array.array("Q", sorted(h << _GROUP_BITS | groups[m] for h, m in masks.items()))
    hexadecimal = tuple(f"{mask:x}" for mask in groups)
    return FrameworkExports(tuple(exports), hexadecimal, _little_endian(entries).tobytes())


class ExportTable:
    """This answers for the releases of one framework that were read together."""

    def __init__(self, stored: FrameworkExports) -> None:
        self.releases, self._groups = stored.releases, stored.groups
        self._entries = _little_endian(array.array("Q", stored.entries))
        self._mask = cache(self._look_up)

    def lacking(self, release: ExportingRelease, symbols: Collection[str]) -> list[str]:
        bit = 1 << self.releases.index(release)
        return [symbol for symbol in symbols if not self._mask(symbol) & bit]

    def having_all(self, symbols: Collection[str]) -> list[ExportingRelease]:
        shared = reduce(operator.and_, set(map(self._mask, symbols)), -1)
        return [release for at, release in enumerate(self.releases) if shared >> at & 1]

    def exported(self, symbols: Iterable[str]) -> Iterable[str]:
        """Return the symbols that any of the releases exports."""
        return filter(self._mask, symbols)

    def _look_up(self, symbol: str) -> int:
        lowest = _hash(symbol) << _GROUP_BITS
        at = bisect_left(self._entries, lowest)
        group = self._entries[at] - lowest if at < len(self._entries) else 1 << _GROUP_BITS
        return 0 if group >> _GROUP_BITS else int(self._groups[group], 16)


class KnownExports:
    def __init__(self, manifest: ExportManifest) -> None:
        self.manifest = manifest
        self._tables: dict[str, list[ExportTable]] = {}
        self._since: dict[str, dict[str, str]] = {}
        # These are the versions that `learn` has added.
        self.learned: set[str] = set()

    def tables(self, framework: str) -> list[ExportTable]:
        if framework not in self._tables:
            stored = self.manifest.frameworks.get(framework)
            self._tables[framework] = [ExportTable(stored)] if stored else []
        return self._tables[framework]

    def find(
        self, framework: str, version: str, platform: str
    ) -> tuple[ExportTable, ExportingRelease] | None:
        """Another build of the same release exports the same, unless its C++ ABI differs."""
        found = (
            (table, release)
            for table in self.tables(framework)
            for release in table.releases
            if (release.version, release.platform) == (version.partition("+")[0], platform)
        )
        return next(found, None)

    def learn(self, framework: str, stored: FrameworkExports) -> None:
        """Add, for this run, a release that the manifests lack."""
        self.tables(framework).append(ExportTable(stored))
        self.learned.update(release.version for release in stored.releases)

    def first_driver_series(self, library: str, symbol: str) -> str:
        """Return the CUDA series whose driver added the symbol, or "" if no late one did."""
        if library not in self._since:
            added = self.manifest.driver.get(library, {})
            self._since[library] = {n: series for series in added for n in added[series].split()}
        return self._since[library].get(symbol, "")


@lru_cache(maxsize=2)
def exports_of(catalog: Catalog) -> KnownExports:
    empty = ExportManifest(SCHEMA, "", (), {}, {})
    return KnownExports(store.newest(catalog.own_folder, FILE_NAME, ExportManifest) or empty)
