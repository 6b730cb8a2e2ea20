"""This module reads parts of a remote wheel or .conda file by Range request."""

import io
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from cudalock.errors import NetworkError
from cudalock.indexes.http import Http

MEMBER_LIMIT = 16 << 20
_FIRST_READ = 64 << 10
_LARGEST_READ = 8 << 20


class _RangeFile(io.RawIOBase):
    def __init__(self, http: Http, url: str, size: int, tail: bytes) -> None:
        self._http, self._url, self._size = http, url, size
        self._position = 0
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
        ahead = 4 * len(data) if self._position == start + len(data) else _FIRST_READ
        end = min(self._position + min(max(length, ahead), _LARGEST_READ), self._tail[0])
        reply = self._http.get(self._url, _range(f"{self._position}-{end - 1}"))
        if reply.status != 206 or len(reply.body) != end - self._position:
            raise NetworkError(f"{self._url} answered a Range request with other bytes")
        self._window = (self._position, reply.body)
        return self._position, memoryview(reply.body)


def _range(span: str) -> dict[str, str]:
    return {"Range": f"bytes={span}", "Accept-Encoding": "identity"}


def _open(http: Http, url: str, spool: IO[bytes]) -> IO[bytes] | _RangeFile:
    try:
        reply = http.save(url, spool, _range(f"-{_FIRST_READ}"))
    except NetworkError as error:
        if error.status not in (400, 405, 416, 501):
            raise
        reply = http.save(url, spool)
    if reply.status != 206:
        return spool
    total = re.search(r"/(\d+)$", reply.headers.get("Content-Range", ""))
    if total is None:
        http.save(url, spool)
        return spool
    spool.seek(0)
    return _RangeFile(http, url, int(total[1]), spool.read())


@contextmanager
def remote_zip(http: Http, url: str) -> Iterator[zipfile.ZipFile]:
    """Open the archive. A server without Range support sends all of it, once."""
    with tempfile.SpooledTemporaryFile(MEMBER_LIMIT) as spool:
        try:
            with zipfile.ZipFile(_open(http, url, spool)) as archive:
                yield archive
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise NetworkError(f"{url} is not a sound zip archive: {error}") from None


def read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    if archive.getinfo(name).file_size > MEMBER_LIMIT:
        raise NetworkError(f"{name} is larger than the limit of {MEMBER_LIMIT >> 20} MiB")
    return archive.read(name)
