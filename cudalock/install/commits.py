"""This module saves a git commit in one file, and checks it against its id when it is unpacked."""

import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from cudalock.errors import BadInput
from cudalock.files import sha256_of

# The rest of a repository's folder, such as its settings and logs, may hold a login.
_SAVED = ("HEAD", "objects", "refs", "packed-refs", "shallow", "lfs/objects")


class DamagedCommit(Exception):
    """The file does not hold the commit."""


def pack(tree: Path, archive: Path) -> None:
    """Save the objects of a checked-out repository and of its submodules."""
    with tarfile.open(archive, "w") as tar:
        _add_repository(tar, tree, tree / ".git")


def _add_repository(tar: tarfile.TarFile, tree: Path, repository: Path) -> None:
    for path in (repository / name for name in _SAVED):
        if path.exists():
            tar.add(path, path.relative_to(tree).as_posix())
    for folder, folders, names in os.walk(repository / "modules"):
        if "HEAD" in names:
            folders.clear()
            _add_repository(tar, tree, Path(folder))


def unpack(archive: Path, commit: str, tree: Path) -> None:
    """Check the commit out in a new repository. Only git's objects are taken from the file."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            shutil.unpack_archive(archive, scratch, "tar", filter="data")
        except (tarfile.TarError, shutil.ReadError, EOFError):
            raise DamagedCommit from None
        _check_out(Path(scratch, ".git"), commit, tree)


def _check_out(saved: Path, commit: str, tree: Path) -> None:
    tree.mkdir(parents=True, exist_ok=True)
    _git(tree, "init", "--quiet")
    # Nothing of the file may configure git.
    (saved / "config").unlink(missing_ok=True)
    # A fetch works out the id of each object anew, which a checkout would take on trust.
    _git(tree, "fetch", "--quiet", "--tags", "--update-shallow", "--", str(saved), commit)
    _copy_large_files(saved, tree / ".git")
    _git(tree, "checkout", "--quiet", "--detach", commit)
    for name, path in _submodules(tree).items():
        own_commit = _git(tree, "ls-tree", commit, "--", path).split()[1:3]
        if own_commit[:1] == ["commit"]:
            _check_out(saved / "modules" / name, own_commit[1], tree / path)


def _copy_large_files(saved: Path, repository: Path) -> None:
    """Copy the files of Git LFS, each of which is named by its hash."""
    for path in saved.glob("lfs/objects/*/*/*"):
        if sha256_of(path) != path.name:
            raise DamagedCommit
        (repository / path.parent.relative_to(saved)).mkdir(parents=True, exist_ok=True)
        shutil.move(path, repository / path.relative_to(saved))


def _submodules(tree: Path) -> dict[str, str]:
    """Return the path of each submodule, by its name."""
    if not (tree / ".gitmodules").is_file():
        return {}
    found = {}
    for setting in _git(tree, "config", "--file", ".gitmodules", "--null", "--list").split("\0"):
        key, _, value = setting.partition("\n")
        if key.startswith("submodule.") and key.endswith(".path"):
            found[key.removeprefix("submodule.").removesuffix(".path")] = value
    return found


def _git(tree: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(["git", "-C", tree, *arguments], capture_output=True, text=True)
    except FileNotFoundError:
        raise BadInput("the lock has a git requirement, and git is not installed") from None
    if done.returncode:
        raise DamagedCommit
    return done.stdout
