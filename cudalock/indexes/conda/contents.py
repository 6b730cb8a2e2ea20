"""This module reads what is inside a conda package without downloading all of it."""

import re
import tarfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import msgspec
import zstandard
from packaging.utils import canonicalize_name

from cudalock.errors import NetworkError
from cudalock.indexes.cache import Cache
from cudalock.indexes.conda.records import Record
from cudalock.indexes.http import Http
from cudalock.indexes.remote_zip import MEMBER_LIMIT, open_member, remote_zip

# How much of a package's payload is unpacked in search of one file.
SEARCH_LIMIT = 256 << 20
# The name and the version end up in constraints.txt, so nothing else is let in.
_DISTRIBUTION = re.compile(
    r"(?:(?:lib/python[\d.t]+|[Ll]ib)/)?site-packages/"
    r"([A-Za-z0-9](?:[\w.]*[A-Za-z0-9])?)-([\w.+!]+?)(?:-py[\d.]+[\w.-]*)?"
    r"\.(?:dist-info/METADATA|egg-info(?:/PKG-INFO)?|egg/EGG-INFO/PKG-INFO)",
    re.ASCII,
)


class PathEntry(msgspec.Struct):
    """This is one file, as info/paths.json describes it."""

    path: str = msgspec.field(name="_path")
    sha256: str | None = None
    size_in_bytes: int | None = None


class _Paths(msgspec.Struct):
    paths: list[PathEntry]


def path_entries(http: Http, url: str) -> list[PathEntry]:
    found = _find(http, url, "info", [("info/paths.json", "info/files")])
    if not found:
        raise NetworkError(f"{url} has no list of its files")
    if "info/files" in found:
        return list(map(PathEntry, found["info/files"].decode(errors="replace").splitlines()))
    try:
        return msgspec.json.decode(found["info/paths.json"], type=_Paths).paths
    except msgspec.DecodeError as error:
        raise NetworkError(f"{url} has a damaged list of its files: {error}") from None


class _Index(msgspec.Struct):
    depends: list[str] = []


def own_depends(http: Http, url: str) -> list[str]:
    """Return the dependencies that the package itself states. A channel may patch its own list."""
    found = _find(http, url, "info", [["info/index.json"]])
    try:
        return msgspec.json.decode(found.get("info/index.json", b"{}"), type=_Index).depends
    except msgspec.DecodeError as error:
        raise NetworkError(f"{url} has a damaged description of itself: {error}") from None


def paths(http: Http, cache: Cache, record: Record) -> list[str]:
    def read() -> list[str]:
        return [entry.path for entry in path_entries(http, record.url)]

    return cache.remember("conda-paths", record.sha256 or record.url, list[str], read)


def distributions(files: list[str]) -> Iterator[tuple[str, str, str]]:
    """Yield the name, version and metadata path of each Python distribution in these files."""
    for match in filter(None, map(_DISTRIBUTION.fullmatch, files)):
        yield canonicalize_name(match[1]), match[2], match[0]


def payload_file(http: Http, cache: Cache, record: Record, path: str) -> bytes:
    """Return the file's content, which is empty if the file lies beyond SEARCH_LIMIT."""

    def read() -> bytes:
        return _find(http, record.url, "pkg", [[path]]).get(path, b"")

    return cache.remember(*_file_key(record, path), bytes, read)


def one_payload_file(
    http: Http, cache: Cache, record: Record, choices: Collection[str]
) -> dict[str, bytes]:
    """Return the first of these files that is no link. The same pass caches Python's metadata."""
    metadata = [path for _, _, path in distributions(paths(http, cache, record))]
    found = _find(http, record.url, "pkg", [choices, *([path] for path in metadata)])
    for path in metadata:
        cache.put(*_file_key(record, path), found.pop(path, b""))
    return found


def _file_key(record: Record, path: str) -> tuple[str, str]:
    return "conda-files", f"{record.sha256 or record.url} {path}"


def _find(http: Http, url: str, section: str, wanted: list[Collection[str]]) -> dict[str, bytes]:
    """Read one file out of each group of paths."""

    def search() -> dict[str, bytes]:
        found, due = {}, wanted
        with open_section(http, url, section) as tar:
            for member in tar:
                http.deadline.check(url)
                is_small_file = member.isfile() and member.size < 4 * MEMBER_LIMIT
                rest = [group for group in due if member.name not in group]
                if rest != due and is_small_file and (content := tar.extractfile(member)):
                    found[member.name], due = content.read(), rest
                is_far = section == "pkg" and member.offset_data + member.size > SEARCH_LIMIT
                if is_far or not due:
                    break
        return found

    return http.deadline.run(url, search)


@contextmanager
def open_section(http: Http, url: str, section: str) -> Iterator[tarfile.TarFile]:
    """Open a stream of the "info" or the "pkg" files. A .tar.bz2 has both in one."""
    import urllib3

    try:
        with _section(http, url, section) as tar:
            yield tar
    except (tarfile.TarError, zstandard.ZstdError, urllib3.exceptions.HTTPError) as error:
        raise NetworkError(f"{url} is not a sound conda package: {error}") from None


@contextmanager
def _section(http: Http, url: str, section: str) -> Iterator[tarfile.TarFile]:
    with ExitStack() as stack:
        local: IO[bytes] | None = None
        if path := http.local_path(url):
            local = stack.enter_context(path.open("rb"))
        if url.endswith(".tar.bz2"):
            stream: Any = local or stack.enter_context(http.stream(url)).raw
            yield stack.enter_context(tarfile.open(fileobj=stream, mode="r|*"))
        else:
            archive = stack.enter_context(remote_zip(http, url))
            names = [name for name in archive.namelist() if name.startswith(f"{section}-")]
            if not names:
                raise tarfile.ReadError(f"it has no {section} section")
            member = stack.enter_context(open_member(archive, names[0]))
            stream = zstandard.ZstdDecompressor().stream_reader(member)
            # This stream can seek forward, which skips a member without copying it.
            yield stack.enter_context(tarfile.open(fileobj=stream, mode="r:"))
