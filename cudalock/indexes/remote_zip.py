"""This module reads parts of a remote wheel or .conda file by Range request."""

import io
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from cudalock.errors import NetworkError, TooLarge
from cudalock.indexes.http import Http, Reply

MEMBER_LIMIT = 16 << 20
_FIRST_READ = 64 << 10
_LARGEST_READ = 8 << 20
# Mirrors answer a Range that they do not support with any of these.
_NO_RANGE = (400, 405, 416, 501)
_NO_SUFFIX_RANGE = (*_NO_RANGE, 404, 500, 502)
_END_OF_DIRECTORY = b"PK\x05\x06"


class _RangeFile(io.RawIOBase):
    def __init__(self, http: Http, url: str, size: int, tail: bytes) -> None:
        self._http, self._url, self._size = http, url, size
        self._position, self.least_read = 0, _FIRST_READ
        self._tail = self._window = (size - len(tail), tail)

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = (0, self._position, self._size)[whence] + offset
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        wanted = max(0, min(len(buffer), self._size - self._position))
        done = 0
        while done < wanted:
            start, data = self._window_for(wanted - done)
            part = data[self._position - start :][: wanted - done]
            buffer[done : done + len(part)] = part
            done += len(part)
            self._position += len(part)
        return done

    def _window_for(self, length: int) -> tuple[int, memoryview]:
        for start, data in (self._tail, self._window):
            if start <= self._position < start + len(data):
                return start, memoryview(data)
        # Reading on from the last window suggests a large member, so the window grows.
        ahead = 4 * len(data) if self._position == start + len(data) else 0
        length = min(max(length, ahead, self.least_read), _LARGEST_READ)
        end = min(self._position + length, self._tail[0])
        self._window = self._position, _read(self._http, self._url, self._position, end, self._size)
        return self._position, memoryview(self._window[1])


def _range(span: str) -> dict[str, str]:
    return {"Range": f"bytes={span}", "Accept-Encoding": "identity"}


def _span(reply: Reply) -> tuple[int, int, int] | None:
    """Return where a partial reply starts and ends, and the size of the whole file."""
    match = re.search(r"(\d+)-(\d+)/(\d+)$", reply.headers.get("Content-Range", ""))
    if reply.status != 206 or match is None:
        return None
    return int(match[1]), int(match[2]) + 1, int(match[3])


def _read(http: Http, url: str, start: int, end: int, size: int) -> bytes:
    reply = http.get(url, _range(f"{start}-{end - 1}"))
    if _span(reply) != (start, end, size) or len(reply.body) != end - start:
        raise NetworkError(f"{url} answered a Range request with other bytes")
    return reply.body


def _by_suffix(http: Http, url: str) -> IO[bytes] | _RangeFile | None:
    """Open the file with one request for its end, or return None if the host cannot do that."""
    try:
        reply = http.get(url, _range(f"-{_FIRST_READ}"), limit=1 << 20)
    except NetworkError as error:
        if isinstance(error, TooLarge) or error.status in _NO_SUFFIX_RANGE:
            return None
        raise
    tail, span = reply.body, _span(reply)
    if _END_OF_DIRECTORY not in tail[-_FIRST_READ:]:
        return None
    if span and span[1] == span[2] == span[0] + len(tail):
        return _RangeFile(http, url, span[2], tail)
    return io.BytesIO(tail) if reply.status == 200 and len(tail) != _FIRST_READ else None


def _by_offsets(http: Http, url: str, spool: IO[bytes]) -> IO[bytes] | _RangeFile:
    # Unlike HEAD, this also gives the size where a link is signed for GET alone.
    try:
        reply = http.save(url, spool, _range("0-0"))
    except NetworkError as error:
        if error.status not in _NO_RANGE:
            raise
    else:
        if span := _span(reply):
            size = span[2]
            tail = _read(http, url, max(0, size - _FIRST_READ), size, size)
            return _RangeFile(http, url, size, tail)
        if reply.status == 200 and spool.tell() > 1:
            return spool
    http.save(url, spool)
    return spool


def _open(http: Http, url: str, spool: IO[bytes]) -> IO[bytes] | _RangeFile:
    host = "/".join(url.split("/")[:3])
    if host not in http.without_suffix_ranges and (opened := _by_suffix(http, url)):
        return opened
    opened = _by_offsets(http, url, spool)
    http.without_suffix_ranges.add(host)
    return opened


@contextmanager
def remote_zip(http: Http, url: str) -> Iterator[zipfile.ZipFile]:
    """Open the archive. A server without Range support sends all of it, once."""
    with tempfile.SpooledTemporaryFile(MEMBER_LIMIT) as spool:
        try:
            with zipfile.ZipFile(http.local_path(url) or _open(http, url, spool)) as archive:
                yield archive
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
            raise NetworkError(f"{url} is not a sound zip archive: {error}") from None


def open_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    """Open a member of which most will be read, so that it comes in few requests."""
    if isinstance(archive.fp, _RangeFile):
        archive.fp.least_read = archive.getinfo(name).compress_size + _FIRST_READ
    return archive.open(name)


def read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    if archive.getinfo(name).file_size > MEMBER_LIMIT:
        raise NetworkError(f"{name} is larger than the limit of {MEMBER_LIMIT >> 20} MiB")
    return archive.read(name)
