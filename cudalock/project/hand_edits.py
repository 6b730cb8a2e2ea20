"""This module keeps a copy of a generated file that someone has edited, before it is replaced."""

from collections.abc import Mapping
from itertools import count
from pathlib import Path

from cudalock import lockfile
from cudalock.errors import BadInput
from cudalock.files import write_atomically
from cudalock.findings import Code, Finding, warning
from cudalock.formats.write import expected_digests
from cudalock.lockfile import LOCK_NAME
from cudalock.project import merging


def keep_edited_files(folder: Path, texts: Mapping[str, str]) -> list[Finding]:
    """Copy the edited files that `texts` would replace or drop, and return a warning for each."""
    findings = []
    for name, digests in _unedited_digests(folder).items():
        path = folder / name
        if not path.is_file():
            continue
        content = path.read_bytes()
        if name in texts:
            digests.add(lockfile.digest(texts[name].encode()))
        # git still has both sides of a file that it could not merge.
        if lockfile.digest(content) in digests or b"<<<<<<< " in content:
            continue
        copy = _free_name(path, content)
        write_atomically({copy: content})
        findings.append(warning(Code.EDITED_OUTPUT, "kept", path=path, found=copy))
    return findings


def _unedited_digests(folder: Path) -> dict[str, set[str]]:
    """Return the hashes that each file may have, for the files of which the old lock can tell."""
    try:
        locks = merging.conflicted_sides(folder)
        found: dict[str, set[str]] = {}
        if not locks:
            lock, is_sealed = lockfile.read_with_seal(folder)
            if is_sealed:
                return {name: {digest} for name, digest in expected_digests(lock).items()}
            locks, found = [lock], {LOCK_NAME: set()}
    except BadInput:
        return {}
    # The pins in such a lock say nothing of how its lists of pins were rendered.
    for lock in locks:
        for name, digest in lock.rendered.items():
            if digest:
                found.setdefault(name, set()).add(digest)
    return found


def _free_name(path: Path, content: bytes) -> Path:
    numbers = (f".{number}" if number > 1 else "" for number in count(1))
    copies = (path.with_name(f"{path.name}.edited{number}") for number in numbers)
    return next(copy for copy in copies if not copy.exists() or copy.read_bytes() == content)
