"""This module keeps a disk cache that several runs can share. A damaged entry reads as absent."""

import hashlib
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec
import platformdirs
import zstandard

from cudalock.files import write_atomically

T = TypeVar("T")

_log = logging.getLogger(__name__)


def cache_folder() -> Path:
    return Path(os.environ.get("CUDALOCK_CACHE_DIR") or platformdirs.user_cache_dir("cudalock"))


def own_manifests() -> Path:
    """Return the folder where `manifests update` keeps the user's copy."""
    return cache_folder() / "manifests"


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, bucket: str, key: str) -> Path:
        # Keys come from indexes; hashing keeps them from naming a path.
        return self.folder / bucket / hashlib.sha256(os.fsencode(key)).hexdigest()

    def get(self, bucket: str, key: str, kind: type[T]) -> T | None:
        try:
            stored = self.path(bucket, key).read_bytes()
            value = msgspec.msgpack.decode(zstandard.decompress(stored), type=kind)
        except (OSError, zstandard.ZstdError, msgspec.DecodeError):
            return None
        _log.debug("found in %s: %.200s", bucket, key)
        return value

    def put(self, bucket: str, key: str, value: object) -> None:
        compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
        stored = compressor.compress(msgspec.msgpack.encode(value))
        try:
            write_atomically({self.path(bucket, key): stored}, durable=False)
        except OSError as error:
            # A read-only or full cache costs time, and changes no result.
            _log.debug("cannot write to %s: %s", self.folder, error.strerror)

    def remember(self, bucket: str, key: str, kind: type[T], compute: Callable[[], T]) -> T:
        value = self.get(bucket, key, kind)
        if value is None:
            value = compute()
            self.put(bucket, key, value)
        return value
