"""This module pins a git requirement to a commit, and reads its metadata."""

import os
import re
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from cudalock.errors import BadInput, NetworkError
from cudalock.indexes.http import without_credentials
from cudalock.indexes.pypi.metadata import Metadata

_TIMEOUT_SECONDS = 300


def split_revision(url: str) -> tuple[str, str, str]:
    """Split `git+URL@REVISION#FRAGMENT` into those three parts."""
    address, _, fragment = url.removeprefix("git+").partition("#")
    revision = urlsplit(address).path.partition("@")[2]
    return address.removesuffix(f"@{revision}"), revision, fragment


def at_revision(url: str, revision: str) -> str:
    address, _, fragment = split_revision(url)
    return f"git+{address}@{revision}" + (f"#{fragment}" if fragment else "")


def is_commit(revision: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40}", revision))


def pin(project: str, url: str, *, may_build: bool) -> tuple[str, Metadata]:
    """Return the public URL with its commit, and the metadata at that commit."""
    from cudalock.indexes.pypi.source_trees import tree_metadata

    address, revision, fragment = split_revision(url)
    public = without_credentials(address)
    with tempfile.TemporaryDirectory() as folder:

        def git(*arguments: str) -> str:
            try:
                return subprocess.run(
                    ["git", "-C", folder, *arguments],
                    env=os.environ | {"GIT_TERMINAL_PROMPT": "0"},
                    capture_output=True,
                    text=True,
                    check=True,
                    timeout=_TIMEOUT_SECONDS,
                ).stdout.strip()
            except FileNotFoundError:
                raise BadInput(
                    f"{project} is a git requirement, and git is not installed"
                ) from None
            except subprocess.SubprocessError:
                message = f"git could not get {revision or 'HEAD'} of {public}"
                raise NetworkError(message, "Check the address and the revision.") from None

        git("init", "--quiet")
        if re.fullmatch(r"[0-9a-f]{4,39}", revision):
            # A server cannot be asked for an abbreviated commit.
            git("fetch", "--quiet", "--tags", "--", address, "+refs/heads/*:refs/remotes/all/*")
            git("checkout", "--quiet", revision)
        else:
            git("fetch", "--quiet", "--depth=1", "--", address, revision or "HEAD")
            git("checkout", "--quiet", "FETCH_HEAD")
        tree = Path(folder, parse_qs(fragment).get("subdirectory", [""])[0]).resolve()
        if not tree.is_relative_to(Path(folder).resolve()):
            raise BadInput(f"the subdirectory of {project} lies outside its repository")
        pinned = at_revision(without_credentials(url), git("rev-parse", "HEAD"))
        return pinned, tree_metadata(project, tree, may_build=may_build)
