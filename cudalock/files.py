"""This module writes files so that a reader never sees half of one."""

import os
import uuid
from collections.abc import Mapping
from pathlib import Path

STAGING_SUFFIX = ".cudalock-tmp"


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
                file.write(contents[path])
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
        for path, temporary in staged.items():
            temporary.replace(path)
    finally:
        for temporary in staged.values():
            temporary.unlink(missing_ok=True)
