"""This module finds a team's own manifests, in the folder or at the URL that a variable names."""

import hashlib
import logging
import os
import time
from pathlib import Path

import msgspec

from cudalock.errors import BadInput, NetworkError
from cudalock.files import sha256_of, taking_turns, write_atomically
from cudalock.indexes.cache import cache_folder
from cudalock.manifests.folders import (
    INDEX_FILE,
    MANIFEST_FILE,
    ROW_FORMAT,
    FolderIndex,
    read_index,
)

VARIABLE = "CUDALOCK_MANIFESTS"
_FRESH_SECONDS = 3600
_MOST_BYTES = 256 << 20
_log = logging.getLogger(__name__)


def team_folder() -> Path | None:
    """Return the team's folder, or the place of the copy of its URL. This fetches nothing."""
    location = os.environ.get(VARIABLE, "").strip()
    if not location:
        return None
    if "://" in location:
        key = hashlib.sha256(os.fsencode(location.rstrip("/"))).hexdigest()
        return cache_folder() / "team-manifests" / key
    folder = Path(os.path.expanduser(location))  # noqa: PTH111 (Path raises for an unknown user)
    if not ((folder / INDEX_FILE).is_file() or (folder / "curated").is_dir()):
        fix = "Name a folder that `cudalock manifests update -o` wrote, or that has curated/."
        raise BadInput(f"{VARIABLE}: {folder} is not a folder of manifests", fix)
    return folder


def fetch_team_manifests(*, offline: bool = False, refresh: bool = False) -> None:
    """Bring the copy of the team's URL up to date. If the URL fails, an earlier copy serves."""
    url, folder = os.environ.get(VARIABLE, "").strip(), team_folder()
    if folder is None or "://" not in url:
        return
    index = folder / INDEX_FILE
    has_copy = index.is_file()
    is_fresh = has_copy and not refresh and time.time() - index.stat().st_mtime < _FRESH_SECONDS
    if is_fresh or (has_copy and offline):
        return
    try:
        _fetch(url, folder, offline=offline)
    except NetworkError as error:
        if not has_copy:
            raise NetworkError(f"{VARIABLE}: {error}", error.findings[0].fix) from None
        _log.warning("%s: %s. The copy from an earlier run is used.", VARIABLE, error)


def _fetch(url: str, folder: Path, *, offline: bool) -> None:
    from cudalock.indexes.http import Http

    http = Http(offline=offline)
    try:
        address = http.register(url).rstrip("/").removesuffix(f"/{INDEX_FILE}")
        listing = http.get(f"{address}/{INDEX_FILE}").body
        files = _listed_files(address, listing)
        contents, room = {}, _MOST_BYTES
        for name, sha256 in files.items():
            if (folder / name).is_file() and sha256_of(folder / name) == sha256:
                continue
            body = http.get(f"{address}/{name}", limit=room).body
            if hashlib.sha256(body).hexdigest() != sha256:
                fix = "After an edit by hand, run `cudalock manifests index` on the folder."
                raise NetworkError(f"{address}/{name} is not the file that {INDEX_FILE} lists", fix)
            contents[folder / name] = body
            room -= len(body)
    finally:
        http.close()
    with taking_turns(folder):
        withdrawn = read_index(folder).files.keys() - files.keys()
        write_atomically(contents | {folder / INDEX_FILE: listing}, durable=False)
        for name in withdrawn:
            (folder / name).unlink(missing_ok=True)


def _listed_files(address: str, listing: bytes) -> dict[str, str]:
    try:
        index = msgspec.json.decode(listing, type=FolderIndex)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise NetworkError(f"{address}/{INDEX_FILE} is not a list of manifests: {error}") from None
    if index.schema != ROW_FORMAT:
        raise NetworkError(f"{address} has manifests of schema {index.schema}, not {ROW_FORMAT}")
    if not index.files:
        fix = "Run `cudalock manifests index` on the folder."
        raise NetworkError(f"{address}/{INDEX_FILE} lists no files", fix)
    for name in index.files:
        if not MANIFEST_FILE.fullmatch(name):
            raise NetworkError(f"{address}/{INDEX_FILE} lists {name!r}, which is no manifest")
    return index.files
