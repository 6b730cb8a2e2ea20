"""This module puts a lock's files in their folder, and harms nothing else there."""

import re
from collections.abc import Mapping
from pathlib import Path

from cudalock import lockfile
from cudalock.errors import BadInput
from cudalock.files import remove_leftovers, taking_turns, write_atomically
from cudalock.findings import Code, Finding
from cudalock.formats.write import FILE_PATTERNS, recorded_digests, render_all
from cudalock.lockfile import LOCK_NAME, Environment, Lock
from cudalock.project.hand_edits import keep_edited_files

_HEAD_BYTES = 2048
_GITATTRIBUTES = f"# Reviews fold the rendered files, and show {LOCK_NAME}.\n" + "".join(
    f"{pattern} linguist-generated gitlab-generated\n" for pattern in FILE_PATTERNS
)


def is_generated(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES).decode("utf-8-sig", errors="replace")
    # git may have put a conflict marker above the header.
    return re.search(rf"(?m)^# {lockfile.MARK}\.", head) is not None


def refuse_if_in_the_way(folder: Path, name: str) -> None:
    path = folder / name
    blockers = [parent for parent in path.parents if parent.exists() and not parent.is_dir()]
    if (path.exists() or path.is_symlink()) and not is_generated(path):
        blockers.append(path)
    if blockers:
        message = f"{blockers[0]} is in the way, and cudalock did not write it"
        raise BadInput(message, "Move it, or choose another folder with -o.", Code.FILE_IN_THE_WAY)


def render(environments: tuple[Environment, ...]) -> tuple[Lock, dict[str, str]]:
    """Return the lock and the text of every file, by its path within the folder."""
    texts = render_all(environments)
    lock = Lock(lockfile.FORMAT, environments, recorded_digests(texts), lockfile.REVISION)
    # The lock goes last: until it is replaced, --check sees that a run did not finish.
    return lock, texts | {LOCK_NAME: lockfile.dumps(lock)}


def holds(path: Path, text: str) -> bool:
    """Tell whether the file has the text, as a checkout with CRLF line ends does."""
    return path.is_file() and lockfile.digest(path.read_bytes()) == lockfile.digest(text.encode())


def write(folder: Path, texts: Mapping[str, str], earlier: Lock | None) -> list[Finding]:
    """Write the files, and return a warning for each edit by hand that had to make way."""
    for name in texts:
        refuse_if_in_the_way(folder, name)
    with taking_turns(folder) as is_alone:
        findings = keep_edited_files(folder, texts)
        _replace(folder, texts, earlier, is_alone=is_alone)
    return findings


def _replace(
    folder: Path, texts: Mapping[str, str], earlier: Lock | None, *, is_alone: bool
) -> None:
    contents = {folder / name: text.encode() for name, text in texts.items()}
    changed = {path: data for path, data in contents.items() if not holds(path, data.decode())}
    # The user may add to it, so it is written once and is not among the files that are checked.
    if not (folder / ".gitattributes").exists():
        changed = {folder / ".gitattributes": _GITATTRIBUTES.encode()} | changed
    write_atomically(changed)
    homes = {path.parent for path in contents}
    homes |= {
        folder / environment.name for environment in (earlier.environments if earlier else ())
    }
    for home in homes:
        remove_leftovers(home, is_alone=is_alone)
        for path in [found for pattern in FILE_PATTERNS for found in home.glob(pattern)]:
            if path not in contents and is_generated(path):
                path.unlink(missing_ok=True)
        if home != folder and home.is_dir() and not any(home.iterdir()):
            home.rmdir()
