"""A row names a list of symbols by the hashes of its pieces, and symbols/ holds each piece once.

A sorted list is cut after certain names, which depend on nothing but the name. So a list is the
same pieces whatever else is stored, and two releases of a library share most of theirs.
"""

import hashlib
import mmap
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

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
        self._files: dict[str, list[_PieceFile]] = {}
        self._pieces: dict[tuple[str, str], str] = {}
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
        if (library, key) not in self._pieces:
            self._pieces[library, key] = self._read_piece(library, key)
        return self._pieces[library, key]

    def _read_piece(self, library: str, key: str) -> str:
        if library not in self._files:
            self._files[library] = list(map(_PieceFile, self._store.paths(SYMBOLS, library)))
        for file in self._files[library]:
            if piece := file.search(key):
                return piece.names
        # A merge by hand may have left the lines in another order.
        for piece in self._store.rows(SYMBOLS, library, containing=key):
            if piece.id == key:
                return piece.names
        path = SYMBOLS.path(self._store.folders[-1], library)
        raise unreadable(path, f"a row names the symbols {key}, and no folder has them")


class _PieceFile:
    """This finds a piece by bisection, so that a lock reads only those that it needs."""

    def __init__(self, path: Path) -> None:
        self._content: bytes | mmap.mmap = b""
        if path.stat().st_size:
            with path.open("rb") as file:
                self._content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def search(self, key: str) -> Piece | None:
        content, wanted = self._content, f'{{"id":"{key}"'.encode()
        low, high = 0, len(content)
        while low < high:
            middle = (low + high) // 2
            start = content.rfind(b"\n", 0, middle) + 1
            end = content.find(b"\n", middle) + 1 or len(content)
            head = content[start : start + len(wanted)]
            if head == wanted:
                with suppress(msgspec.DecodeError, UnicodeDecodeError):
                    return msgspec.json.decode(content[start:end], type=Piece)
                return None
            if head < wanted:
                low = end
            else:
                high = start
        return None
