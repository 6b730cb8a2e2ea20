"""This module tells whether a local package's folder has changed since it was built."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from cudalock.files import fingerprint_of
from cudalock.lockfile import LOCK_NAME

# An editable package is built again only if one of these changes.
_BUILD_INPUT = re.compile(
    r"setup\.(py|cfg)|pyproject\.toml|MANIFEST\.in|CMakeLists\.txt|meson\.build|Cargo\.(toml|lock)"
    r"|.*\.(c|cc|cpp|cxx|cuh?|h|hpp|pyx|pxd|rs|cmake)"
)
_NEVER_SOURCE = (".git", ".hg", "__pycache__")
# A folder with one of these is an environment, a lock or a tool's cache.
_MARKS_OF_OTHER_FOLDERS = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", LOCK_NAME}


def fingerprint(tree: Path, *, is_editable: bool) -> str:
    """Return a hash that changes with every edit that would change the installed files."""
    digest = hashlib.sha256(os.fsencode(tree))
    for folder, name in _files(tree):
        if not is_editable or _BUILD_INPUT.fullmatch(name):
            state = fingerprint_of(Path(folder, name))
        elif _is_top_level_module(tree, folder, name):
            # An editable install may list the modules that it leads to.
            state = ""
        else:
            continue
        digest.update(os.fsencode(f"{folder}/{name}\0{state}\0"))
    return digest.hexdigest()


def _is_top_level_module(tree: Path, folder: str, name: str) -> bool:
    return name == "__init__.py" and Path(folder).parent == tree


def _files(tree: Path) -> Iterator[tuple[str, str]]:
    """Yield each file's folder and name. Links are followed, as build back ends follow them."""
    visited = set()
    for folder, folders, names in os.walk(tree, followlinks=True):
        is_other = folder != str(tree) and not _MARKS_OF_OTHER_FOLDERS.isdisjoint(names + folders)
        real_folder = os.path.realpath(folder)
        if is_other or real_folder in visited:
            folders.clear()
            continue
        visited.add(real_folder)
        folders[:] = sorted(name for name in folders if name not in _NEVER_SOURCE)
        for name in sorted(names):
            yield folder, name
