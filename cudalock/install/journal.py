"""This module adds and removes a prefix's files so that a run can be cut short anywhere.

Before a step, the journal lists every file that the step may touch. If it is still there when the
next run starts, those files are removed, and the packages that then lack them are installed anew.
"""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from cudalock.files import remove_leftovers, write_atomically
from cudalock.prefixes.state import OWN_FOLDER

# Files are made in this folder of the prefix, from which a rename puts them in place.
STAGING = ".cudalock-staging"
_JOURNAL = OWN_FOLDER / "unfinished.json"


@contextmanager
def touching(prefix: Path, paths: Iterable[str]) -> Iterator[None]:
    """Have the next run remove these files, unless the block reaches its end."""
    within = [path.removeprefix(f"{prefix}{os.sep}") for path in paths]
    # It must be on the disk before anything that it speaks of.
    write_atomically({prefix / _JOURNAL: msgspec.json.encode(within)})
    yield
    (prefix / _JOURNAL).unlink()


def unfinished_files(prefix: Path) -> list[str]:
    """Return the files that a step which was cut short may have left half done."""
    try:
        within = msgspec.json.decode((prefix / _JOURNAL).read_bytes(), type=list[str])
    except FileNotFoundError:
        return []
    return [os.path.normpath(prefix / path) for path in within]


def recover(prefix: Path) -> None:
    """Remove all that an interrupted run left half done."""
    remove_files(prefix, unfinished_files(prefix))
    (prefix / _JOURNAL).unlink(missing_ok=True)
    clear_staging(prefix)
    remove_leftovers(prefix / OWN_FOLDER, is_alone=True)


def clear_staging(prefix: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(prefix / STAGING)


def remove_files(prefix: Path, paths: Collection[str]) -> None:
    """Remove the files with their bytecode, and then the folders that this has emptied."""
    by_folder: dict[Path, set[str]] = {}
    for path in paths:
        parent, name = os.path.split(path)
        by_folder.setdefault(Path(parent), set()).add(name)
    # A record is only text, and may name any file on the computer.
    folders = sorted(folder for folder in by_folder if folder.is_relative_to(prefix))
    for folder in folders:
        unlink_borrowed_folder(prefix, folder)
        for name in by_folder[folder]:
            _remove(folder / name)
        _remove_bytecode(folder, by_folder[folder])
    for folder in reversed(folders):
        _remove_if_empty(prefix, folder)


def unlink_borrowed_folder(prefix: Path, folder: Path) -> None:
    """Remove a link that stands in for a package's folder, and leave what it leads to.

    People link site-packages/NAME to a checkout of their own, whose files have the same names.
    """
    if "site-packages" not in folder.relative_to(prefix).parts[:-1]:
        return
    for each in (folder, *folder.parents):
        if each.name == "site-packages":
            return
        if each.is_symlink() and not each.resolve().is_relative_to(prefix):
            each.unlink()


def _remove(path: Path) -> None:
    # A record may list a folder, which goes only once it is empty.
    if path.is_dir() and not path.is_symlink():
        with suppress(OSError):
            path.rmdir()
        return
    with suppress(FileNotFoundError, NotADirectoryError):
        path.unlink()


def _remove_bytecode(folder: Path, names: set[str]) -> None:
    modules = {name.removesuffix(".py") for name in names if name.endswith(".py")}
    cache = folder / "__pycache__"
    if not modules or not cache.is_dir():
        return
    for path in cache.iterdir():
        if path.name.rpartition(".cpython-")[0] in modules and path.is_file():
            path.unlink()
    with suppress(OSError):
        cache.rmdir()


def _remove_if_empty(prefix: Path, folder: Path) -> None:
    for each in (folder, *folder.parents):
        if each == prefix:
            return
        try:
            each.rmdir()
        except FileNotFoundError:
            continue
        except OSError:
            return
