"""This module adds rows to a folder of manifests. The same rows always give the same bytes."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import TypeVar

import msgspec

from cudalock.errors import BadInput
from cudalock.files import sha256_of, taking_turns, write_atomically
from cudalock.manifests import store
from cudalock.manifests.folders import (
    INDEX_FILE,
    MANIFEST_FILE,
    ROW_FORMAT,
    FolderIndex,
    read_index,
)
from cudalock.manifests.store import RowTable

T = TypeVar("T")


def add_rows(
    folder: Path, table: RowTable[T], rows: Iterable[T], *, replacing: bool = False
) -> int:
    """Return how many rows are new to the folder.

    With `replacing`, a row takes the place of one about the same files.
    """
    by_path = defaultdict(list)
    for row in rows:
        path = table.path(folder, str(table.subject(row)[0]))
        if not MANIFEST_FILE.fullmatch(path.relative_to(folder).as_posix()):
            raise BadInput(f"{table.subject(row)[0]!r} is not the name of a package")
        by_path[path].append(row)
    count = 0
    for path, new in by_path.items():
        with taking_turns(folder):
            old = store.read_rows(path, table.row) if path.exists() else []
            kept = in_order(table, new + old if replacing else old + new)
            if kept != old:
                write_atomically({path: encode_rows(kept)})
                count += len(set(map(_line, kept)) - set(map(_line, old)))
    return count


def in_order(table: RowTable[T], rows: Iterable[T]) -> list[T]:
    """Merge the rows. Of several about one release, that with the most files comes first."""

    def place(row: T) -> tuple[object, ...]:
        hashes = store.hashes_in(row)
        return table.subject(row), -len(hashes), sorted(hashes)

    return sorted(store.merged(table, rows), key=place)


def encode_rows(rows: Iterable[object]) -> bytes:
    return b"".join(map(_line, rows))


def _line(row: object) -> bytes:
    return msgspec.json.encode(row, order="deterministic") + b"\n"


def write_index(folder: Path, day: date | None = None) -> None:
    """Record the folder's date, which never goes back, and list its files for those who fetch it.

    The shipped folder is never fetched, and a list would go stale at each edit of curated/.
    """
    with taking_turns(folder):
        files = {}
        if folder.resolve() != store.SHIPPED.resolve():
            names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.*"))
            files = {n: sha256_of(folder / n) for n in names if MANIFEST_FILE.fullmatch(n)}
        latest = max(filter(None, (day, read_index(folder).date)), default=None)
        index = FolderIndex(ROW_FORMAT, latest, files)
        content = msgspec.json.format(msgspec.json.encode(index), indent=1) + b"\n"
        write_atomically({folder / INDEX_FILE: content})
