"""This module reads the manifests: the shipped rows, a team's and the user's, merged by row.

A table is a file of JSON lines, or a folder with one such file for each package. A row is a fact
about the files whose hashes it lists, so no folder can take away or change another's rows.
"""

import codecs
import datetime
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import tomli

from cudalock.manifests.folders import read_index, unreadable
from cudalock.manifests.schema import CuratedBuilds
from cudalock.manifests.team import team_folder

T = TypeVar("T")

_PACKAGE = Path(__file__).parent.parent
# The wheel holds data/ inside the package; a checkout has it beside the package.
SHIPPED = (_PACKAGE if (_PACKAGE / "data").is_dir() else _PACKAGE.parent) / "data" / "manifests"
SUFFIX = ".jsonl"
# Two curated rows that both begin with one of these keys, and agree in it, are one row.
_NAMING_KEYS = ("name", "cuda")


@dataclass(frozen=True)
class RowTable(Generic[T]):
    name: str
    row: type[T]
    # This says which release a row is about. Rows are kept in its order.
    subject: Callable[[T], tuple[Any, ...]]
    # If so, the first item of the subject names the row's file, and only that file is loaded.
    is_split: bool = False

    def path(self, folder: Path, part: str = "") -> Path:
        if self.is_split:
            return folder / self.name / f"{part}{SUFFIX}"
        return folder / f"{self.name}{SUFFIX}"


class RowStore:
    """These are the rows of some folders. Where two describe the same files, the first counts."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self.folders = tuple(dict.fromkeys(folder.absolute() for folder in folders))
        self._holders: dict[str, dict[str, list[Path]]] = {}

    def parts(self, table: RowTable[Any]) -> list[str]:
        """Name the packages that a split table has rows for."""
        return sorted(self._files(table))

    def paths(self, table: RowTable[Any], part: str = "") -> list[Path]:
        return [table.path(folder, part) for folder in self._files(table).get(part, [])]

    def rows(self, table: RowTable[T], part: str = "", *, containing: str = "") -> list[T]:
        """Return a file's rows in order. Of several about one release, the first stands for it.

        Only lines with the text `containing` are decoded, which is what keeps a look-up quick.
        """
        found = [read_rows(path, table.row, containing) for path in self.paths(table, part)]
        if len(found) == 1:
            return found[0]
        return merged(table, (row for rows in found for row in rows))

    def all_rows(self, table: RowTable[T], *, containing: str = "") -> Iterator[T]:
        for part in self.parts(table):
            yield from self.rows(table, part, containing=containing)

    @cached_property
    def date(self) -> datetime.date | None:
        """This is the day up to which the manifests know what was released."""
        return max(filter(None, (read_index(each).date for each in self.folders)), default=None)

    def edition(self) -> str:
        """Return a value that changes whenever a manifest does, for the key of what is derived."""
        stamps = []
        for folder in self.folders:
            for parent, children, names in os.walk(folder):
                # A team's folder may be a checkout.
                children[:] = [name for name in children if not name.startswith(".")]
                for name in names:
                    # A refresh at work keeps its unfinished files under such names.
                    if not name.startswith("."):
                        status = os.stat(f"{parent}/{name}")  # noqa: PTH116
                        stamps.append((name, status.st_size, status.st_mtime_ns))
        return hashlib.sha256(repr(sorted(stamps)).encode()).hexdigest()

    def _files(self, table: RowTable[Any]) -> dict[str, list[Path]]:
        """Return the folders that have each of the table's files."""
        if table.name not in self._holders:
            found: dict[str, list[Path]] = {}
            for folder in self.folders:
                if table.is_split and (folder / table.name).is_dir():
                    for name in os.listdir(folder / table.name):  # noqa: PTH208 (it is quicker)
                        if name.endswith(SUFFIX) and not name.startswith("."):
                            found.setdefault(name.removesuffix(SUFFIX), []).append(folder)
                elif not table.is_split and table.path(folder).is_file():
                    found.setdefault("", []).append(folder)
            self._holders[table.name] = found
        return self._holders[table.name]


def hashes_in(row: object) -> frozenset[str]:
    """Return the hashes of the files that a row describes. Some kinds of row have none."""
    return frozenset((getattr(row, "hashes", "") or getattr(row, "sha256", "")).split())


def merged(table: RowTable[T], rows: Iterable[T]) -> list[T]:
    """Sort the rows, and leave out each whose files another row of its release describes too."""
    found: list[T] = []
    for _, alike in groupby(sorted(rows, key=table.subject), table.subject):
        by_hashes: dict[frozenset[str], T] = {}
        for row in alike:
            by_hashes.setdefault(hashes_in(row), row)
        for hashes, row in by_hashes.items():
            if not any(hashes < others for others in by_hashes):
                found.append(row)
    return found


def read_rows(path: Path, row: type[T], containing: str = "") -> list[T]:
    content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    if containing:
        content = b"\n".join(_lines_with(content, containing.encode(errors="replace")))
    kind: Any = row
    try:
        rows: list[T] = _decoder(kind).decode_lines(content)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise unreadable(path, error) from None
    return rows


@cache
def _decoder(row: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(row)


def _lines_with(content: bytes, text: bytes) -> Iterator[bytes]:
    end = 0
    while (found := content.find(text, end)) >= 0:
        end = content.find(b"\n", found) + 1 or len(content)
        yield content[content.rfind(b"\n", 0, found) + 1 : end]


def read_curated(name: str, kind: type[T]) -> T:
    """Return a curated file, with whatever the team's file of that name adds to it."""
    return _curated(f"{name}.toml", kind, tomli.loads)


def read_curated_builds() -> CuratedBuilds:
    return _curated("builds.json", CuratedBuilds, msgspec.json.decode)


def curated_digest(*names: str) -> str:
    """Return a hash of some curated files, for the key of what is worked out with their help."""
    return _digest(tuple(path for name in names for path in _curated_paths(f"{name}.toml")))


@cache
def _digest(paths: tuple[Path, ...]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _curated_paths(file_name: str) -> list[Path]:
    paths = (
        folder.absolute() / "curated" / file_name for folder in (SHIPPED, team_folder()) if folder
    )
    return [path for path in paths if path.is_file()]


def _curated(file_name: str, kind: type[T], parse: Callable[[str], Any]) -> T:
    shipped, *more = _curated_paths(file_name)
    content = _shipped_content(shipped, parse)
    try:
        for path in more:
            content = _with_additions(content, parse(path.read_text("utf-8-sig")))
        return msgspec.convert(content, kind)
    except (ValueError, msgspec.DecodeError) as error:
        raise unreadable([shipped, *more][-1], error) from None


@cache
def _shipped_content(path: Path, parse: Callable[[str], Any]) -> Any:
    return parse(path.read_text("utf-8"))


def _with_additions(shipped: Any, more: Any) -> Any:
    """Add keys to tables and items to lists. A value that is shipped stays as it is."""
    if isinstance(shipped, dict) and isinstance(more, dict):
        return more | {key: _with_additions(shipped[key], more.get(key)) for key in shipped}
    if isinstance(shipped, list) and isinstance(more, list):
        items = list(shipped)
        for item in more:
            names = list(map(_name_of, items))
            if _name_of(item) in names:
                at = names.index(_name_of(item))
                items[at] = _with_additions(items[at], item)
            else:
                items.append(item)
        return items
    return shipped


def _name_of(item: Any) -> Any:
    if isinstance(item, dict) and (key := next(iter(item), "")) in _NAMING_KEYS:
        return key, item[key]
    return item
