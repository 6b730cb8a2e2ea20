"""This module keeps large sets of exported symbols as hashes.

A framework exports tens of thousands of long names, and its releases share most of them. So a table
is a sorted array in which each entry has a hash above the number of a group. A group is a set of
releases.
"""

import array
import hashlib
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

from cudalock.manifests.schema import Row

# libstdc++ names its newer std::string so, in every symbol that takes or returns one.
CXX11_ABI = "cxx11"
_GROUP_BITS = 16


class ExportingRelease(Row, frozen=True):
    version: str
    platform: str
    # These are the first digits of the sha256 of each wheel that it stands for.
    hashes: str
    has_cxx11_abi: bool = False


class ExportTable(Row, frozen=True, dict=True):
    """This answers for the releases of one package that were read together."""

    releases: tuple[ExportingRelease, ...]
    # Each is a hexadecimal mask, with one bit for each of the releases.
    groups: tuple[str, ...]
    entries: bytes

    def by_mask(self, symbols: str) -> dict[int, list[str]]:
        """Sort the symbols of a text by the mask of the releases that export them."""
        if symbols not in self._sorted:
            found = defaultdict(list)
            for symbol in symbols.split():
                if symbol not in self._masks:
                    self._masks[symbol] = self._look_up(symbol)
                found[self._masks[symbol]].append(symbol)
            self._sorted[symbols] = dict(found)
        return self._sorted[symbols]

    @cached_property
    def _masks(self) -> dict[str, int]:
        return {}

    @cached_property
    def _sorted(self) -> dict[str, dict[int, list[str]]]:
        """Most releases of an extension import what the one before did."""
        return {}

    @cached_property
    def _array(self) -> "array.array[int]":
        return _little_endian(array.array("Q", self.entries))

    def _look_up(self, symbol: str) -> int:
        wanted = _hash(symbol)
        at = bisect_left(self._array, wanted << _GROUP_BITS)
        if at == len(self._array):
            return 0
        found, group = divmod(self._array[at], 1 << _GROUP_BITS)
        return int(self.groups[group], 16) if found == wanted else 0


class HashedSymbols(Row, frozen=True):
    """These are the exports of one release in a table."""

    table: ExportTable
    position: int = 0

    @property
    def release(self) -> ExportingRelease:
        return self.table.releases[self.position]

    def lacking(self, symbols: str) -> list[str]:
        """Return those of a text's symbols that the release does not export."""
        found = []
        for mask, names in self.table.by_mask(symbols).items():
            if not mask >> self.position & 1:
                found += names
        return found

    def has(self, symbol: str) -> bool:
        return not self.lacking(symbol)


def hashed(symbols: set[str], version: str, platform: str) -> HashedSymbols:
    """Return a table of one release."""
    has_cxx11_abi = any(CXX11_ABI in symbol for symbol in symbols)
    release = ExportingRelease(version.partition("+")[0], platform, "", has_cxx11_abi)
    return HashedSymbols(packed({release: symbols}))


def packed(exports: Mapping[ExportingRelease, Iterable[str]]) -> ExportTable:
    masks: dict[int, int] = defaultdict(int)
    for position, names in enumerate(exports.values()):
        for name in names:
            masks[_hash(name)] |= 1 << position
    groups = {mask: number for number, mask in enumerate(sorted(set(masks.values())))}
    assert len(groups) < 1 << _GROUP_BITS
    entries = array.array("Q", sorted(h << _GROUP_BITS | groups[m] for h, m in masks.items()))
    hexadecimal = tuple(f"{mask:x}" for mask in groups)
    return ExportTable(tuple(exports), hexadecimal, _little_endian(entries).tobytes())


def _hash(symbol: str) -> int:
    return int.from_bytes(hashlib.blake2b(symbol.encode(), digest_size=6).digest())


def _little_endian(entries: "array.array[int]") -> "array.array[int]":
    if sys.byteorder == "big":
        entries.byteswap()
    return entries
