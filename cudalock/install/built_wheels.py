"""This module caches built wheels, so that no environment gets one that leads into another."""

import hashlib
import io
import os
import re
import zipfile
from pathlib import Path

from cudalock.files import write_atomically
from cudalock.formats.write.build_script import rewrite_binaries
from cudalock.indexes.cache import cache_folder
from cudalock.linking.elf import Elf, Unreadable

_HEADER_SUFFIX = rb"\.(h|hh|hpp|cuh|inl|tcc)\0"


def cached_wheel(identity: str, prefix: Path) -> Path | None:
    for folder in (_folder(identity, None), _folder(identity, prefix)):
        for wheel in folder.glob("*.whl"):
            return wheel
    return None


def keep_wheel(wheel: Path, identity: str, prefix: Path) -> Path:
    """Cache the wheel. If it needs the prefix that it was built in, only that one will find it."""
    rewrite_binaries(wheel, lambda binary: _without_header_paths(binary, prefix))
    with zipfile.ZipFile(wheel) as archive:
        names_prefix = any(os.fsencode(prefix) in archive.read(m) for m in archive.infolist())
    kept = _folder(identity, prefix if names_prefix else None) / wheel.name
    write_atomically({kept: wheel.read_bytes()})
    return kept


def _folder(identity: str, prefix: Path | None) -> Path:
    owner = hashlib.sha256(os.fsencode(prefix)).hexdigest()[:16] if prefix else "any"
    return cache_folder() / "built-wheels" / identity / owner


def _without_header_paths(binary: bytes, prefix: Path) -> bytes:
    """Blank the prefix where it only says which headers were compiled, in messages and debug data.

    Otherwise a build of hours, against a framework's headers, could serve only one environment.
    """
    folder = os.fsencode(prefix)
    blank = b"/" + b"_" * (len(folder) - 1)
    header = re.compile(re.escape(folder) + rb"(?=/[^\0:]*" + _HEADER_SUFFIX + b")")
    data = bytearray(header.sub(blank, binary))
    try:
        spans = Elf(io.BytesIO(binary)).debug_spans()
    except Unreadable:
        spans = []
    for span in spans:
        data[span] = data[span].replace(folder, blank)
    return bytes(data)
