"""This module hashes files, and writes them so that a reader never sees half of one."""

import hashlib
import os
import shutil
import sys
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

STAGING_SUFFIX = ".cudalock-tmp"
_ABANDONED_AFTER_SECONDS = 600
_OWN_TURNS: ContextVar[tuple[Path, ...]] = ContextVar("own turns", default=())
# A larger file is data, and its times stand for its content.
_LARGEST_READ = 1 << 20


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint_of(path: Path) -> str:
    """Return a value that changes when the file does, and is empty if it cannot be read."""
    try:
        status = path.stat()
        if path.is_file() and status.st_size <= _LARGEST_READ:
            return f"{sha256_of(path)} {status.st_mode}"
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def write_atomically(contents: Mapping[Path, bytes], *, durable: bool = True) -> None:
    """Stage every file before replacing any, so that a full disk changes nothing."""
    staged = {
        path: path.with_name(f".{path.name}.{uuid.uuid4().hex}{STAGING_SUFFIX}")
        for path in contents
    }
    try:
        for path, temporary in staged.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with temporary.open("xb") as file:
                # A file that holds a password must not become readable by others.
                with suppress(FileNotFoundError):
                    shutil.copymode(path, temporary)
                file.write(contents[path])
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
        for path, temporary in staged.items():
            temporary.replace(path)
    finally:
        for temporary in staged.values():
            temporary.unlink(missing_ok=True)


@contextmanager
def taking_turns(folder: Path) -> Iterator[bool]:
    """Wait for other writers of the folder, and yield whether they are now kept out.

    Windows and some network file systems cannot lock a folder.
    """
    folder.mkdir(parents=True, exist_ok=True)
    # A second lock on the folder would wait for the caller's own.
    if folder.resolve() in _OWN_TURNS.get():
        yield True
        return
    with ExitStack() as stack:
        is_alone = False
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                is_alone = True
                token = _OWN_TURNS.set((*_OWN_TURNS.get(), folder.resolve()))
                stack.callback(_OWN_TURNS.reset, token)
        yield is_alone


def remove_leftovers(folder: Path, *, is_alone: bool) -> None:
    """Remove what a killed run staged. If others may be at work, remove only old files."""
    for path in folder.glob(f".*{STAGING_SUFFIX}"):
        with suppress(FileNotFoundError):
            if is_alone or time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                path.unlink()
