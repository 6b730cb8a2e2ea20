"""A row names a list of symbols by the hashes of its pieces, and symbols/ holds each piece once.

A sorted list is cut after certain names, which depend on nothing but the name. So a list is the
same pieces whatever else is stored, and two releases of a library share most of theirs.
"""

import hashlib
import zlib
from collections.abc import Iterable, Iterator

from cudalock.manifests import store
from cudalock.manifests.folders import unreadable
from cudalock.manifests.schema import Row
from cudalock.manifests.store import RowStore, RowTable

_USUAL_LENGTH = 32
_ID_DIGITS = 12


class Piece(Row, frozen=True):
    id: str
    library: str
    names: str


SYMBOLS = RowTable("symbols", Piece, lambda piece: (piece.library, piece.id), is_split=True)


def pieces_of(library: str, names: Iterable[str]) -> Iterator[Piece]:
    ordered, start = sorted(set(names)), 0
    for end, name in enumerate(ordered, 1):
        if end == len(ordered) or zlib.crc32(name.encode()) % _USUAL_LENGTH == 0:
            text = " ".join(ordered[start:end])
            yield Piece(hashlib.sha256(text.encode()).hexdigest()[:_ID_DIGITS], library, text)
            start = end


class NewPieces:
    """This collects the pieces that some rows name, which are to be saved before those rows."""

    def __init__(self) -> None:
        self.pieces: list[Piece] = []

    def ids(self, library: str, names: Iterable[str]) -> str:
        pieces = list(pieces_of(library, names))
        self.pieces += pieces
        return " ".join(piece.id for piece in pieces)


class SymbolLists:
    def __init__(self, rows: RowStore) -> None:
        self._store = rows
        self._pieces: dict[str, dict[str, str]] = {}
        # Most releases import what the one before them did.
        self._lists: dict[tuple[str, str], str] = {}

    def names(self, library: str, ids: str) -> str:
        """Return the symbols, sorted, with spaces between them."""
        if (library, ids) not in self._lists:
            self._lists[library, ids] = " ".join(self._piece(library, each) for each in ids.split())
        return self._lists[library, ids]

    def libraries_naming(self, symbol: str) -> list[str]:
        pieces = self._store.all_rows(SYMBOLS, containing=symbol)
        return sorted({piece.library for piece in pieces if symbol in piece.names.split()})

    def _piece(self, library: str, key: str) -> str:
        if library not in self._pieces:
            paths = self._store.paths(SYMBOLS, library)
            pieces = (piece for path in paths for piece in store.read_rows(path, Piece))
            self._pieces[library] = {piece.id: piece.names for piece in pieces}
        if key not in self._pieces[library]:
            path = SYMBOLS.path(self._store.folders[-1], library)
            raise unreadable(path, f"a row names the symbols {key}, and no folder has them")
        return self._pieces[library][key]
