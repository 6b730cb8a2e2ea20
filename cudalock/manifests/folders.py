"""This module says what a folder of manifests holds, and reads its index.json."""

import datetime
import re
from pathlib import Path

import msgspec

from cudalock.errors import BadInput

INDEX_FILE = "index.json"
# Raise this when a row's key changes its meaning.
ROW_FORMAT = 3
# None of these can lie outside the folder.
MANIFEST_FILE = re.compile(
    r"(?:[a-z-]+/)?\w[\w.+-]*\.jsonl|curated/[a-z-]+\.(?:toml|json)|exports/\w[\w.-]*/\w+\.txt",
    re.ASCII,
)


class FolderIndex(msgspec.Struct, frozen=True, omit_defaults=True):
    schema: int
    # A whole refresh left nothing unread, and the newest file that it saw was from this day.
    date: datetime.date | None = None
    # This gives the sha256 of each of the folder's files.
    files: dict[str, str] = {}


def read_index(folder: Path) -> FolderIndex:
    path = folder / INDEX_FILE
    if not path.is_file():
        return FolderIndex(ROW_FORMAT)
    try:
        index = msgspec.json.decode(path.read_text("utf-8-sig"), type=FolderIndex)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise unreadable(path, error) from None
    if index.schema != ROW_FORMAT:
        raise unreadable(path, f"its schema is {index.schema}, not {ROW_FORMAT}")
    return index


def unreadable(path: Path, why: object) -> BadInput:
    fix = "Restore it, or upgrade cudalock if a later one wrote it. The cache is safe to delete."
    return BadInput(f"{path} is not a manifest that this cudalock reads: {why}", fix)
