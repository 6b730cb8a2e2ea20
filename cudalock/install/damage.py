"""This module tells whether an installed package still has the files that its record lists."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from cudalock.files import sha256_of
from cudalock.inventory.prefix.installed import Installed
from cudalock.inventory.records import RecordEntry


def written_at(package: Installed) -> int:
    """Return when the package's record was written, or 0 if it has none."""
    try:
        return package.record.stat().st_mtime_ns
    except FileNotFoundError:
        return 0


def shared_files(packages: Iterable[Installed]) -> set[str]:
    """Return the files that several packages list. Only one version of each can be there."""
    owners = Counter(path for package in packages for path in package.files)
    return {path for path, count in owners.items() if count > 1}


def is_damaged(package: Installed, shared: set[str]) -> bool:
    """Tell whether a file is missing or was edited. Only those newer than the record are read."""
    installed_at = written_at(package)
    if not installed_at:
        return True
    for path, entry in package.files.items():
        if path.endswith(".pyc"):
            continue
        try:
            status = os.lstat(path)
        except OSError:
            return True
        if path in shared:
            continue
        if status.st_mtime_ns > installed_at and not has_hash(path, entry):
            return True
        # conda's scripts may change a package's files before its record is written.
        if package.ecosystem == "pypi" and entry.size not in (None, status.st_size):
            return True
    return False


def has_hash(path: str, entry: RecordEntry) -> bool:
    """Tell whether the file is as its record says. With no hash there, only the size can tell."""
    if not Path(path).is_file():
        return not entry.digest
    if entry.algorithm != "sha256":
        return entry.size in (None, Path(path).stat().st_size)
    return sha256_of(Path(path)) == entry.hexadecimal
