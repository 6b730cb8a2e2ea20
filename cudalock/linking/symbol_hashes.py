"""This module keeps large sets of exported symbols as hashes.

A framework exports tens of thousands of long names, and its releases share most of them. So a table
holds, for each release, only the hashes in which it differs from the release before.
"""

import array
import hashlib
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from cudalock.manifests.schema import Row

# libstdc++ names its newer std::string so, in every symbol that takes or returns one.
CXX11_ABI = "cxx11"
HASH_BYTES = 6


class ExportingRelease(Row, frozen=True):
    version: str
    platform: str
    # These are the first digits of the sha256 of each wheel that it stands for.
    hashes: str
    has_cxx11_abi: bool = False


class ExportTable(Row, frozen=True, dict=True):
    """This answers for some releases of one package."""

    releases: tuple[ExportingRelease, ...]
    # Each is packed, and holds what just one of its release and the release before exports.
    changes: tuple[bytes, ...]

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

    def packed_changes(self) -> Iterable[bytes]:
        return self.changes

    @cached_property
    def _masks(self) -> dict[str, int]:
        return {}

    @cached_property
    def _sorted(self) -> dict[str, dict[int, list[str]]]:
        """Most releases of an extension import what the one before did."""
        return {}

    @cached_property
    def _flips(self) -> list[tuple[Sequence[int], int]]:
        """Each pairs a release's changes with the mask of that release and all later ones."""
        everything = (1 << len(self.releases)) - 1
        return [
            (unpacked(changes), everything >> position << position)
            for position, changes in enumerate(self.packed_changes())
            if changes
        ]

    def _look_up(self, symbol: str) -> int:
        wanted, mask = hash_of(symbol), 0
        for changes, from_here_on in self._flips:
            # The search leaves out the last place, so that it always ends on an item.
            if changes[bisect_left(changes, wanted, 0, len(changes) - 1)] == wanted:
                mask ^= from_here_on
        return mask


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
    return HashedSymbols(ExportTable((release,), (packed(set(map(hash_of, symbols))),)))


def hash_of(symbol: str) -> int:
    return int.from_bytes(hashlib.blake2b(symbol.encode(), digest_size=HASH_BYTES).digest())


def packed(hashes: Iterable[int]) -> bytes:
    return b"".join(each.to_bytes(HASH_BYTES) for each in sorted(hashes))


def unpacked(content: bytes) -> Sequence[int]:
    """Widen each hash to eight bytes, a column at a time, since a loop over them all is slow."""
    wide = bytearray(len(content) // HASH_BYTES * 8)
    for column in range(HASH_BYTES):
        wide[HASH_BYTES - 1 - column :: 8] = content[column::HASH_BYTES]
    hashes = array.array("Q", wide)
    if sys.byteorder == "big":
        hashes.byteswap()
    return hashes
