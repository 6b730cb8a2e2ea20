"""This module pins a git requirement to a commit, and reads its metadata."""

import os
import re
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import parse_qs, quote

from cudalock.errors import BadInput, NetworkError
from cudalock.indexes.addresses import Address, Login
from cudalock.indexes.http import Http
from cudalock.indexes.pypi.metadata import Metadata
from cudalock.indexes.redaction import split_login

_TIMEOUT_SECONDS = 300


def split_revision(url: str) -> tuple[str, str, str]:
    """Split `git+URL@REVISION#FRAGMENT` into those three parts."""
    text = url.removeprefix("git+")
    # The login is set aside first, since a password may hold # and @.
    rest = split_login(text.partition("://")[2])[1] or text
    location, _, fragment = rest.partition("#")
    address = text.removesuffix(rest) + location
    revision = location.partition("@")[2]
    return address.removesuffix(f"@{revision}"), revision, fragment


def at_revision(url: str, revision: str) -> str:
    address, _, fragment = split_revision(url)
    return f"git+{address}@{revision}" + (f"#{fragment}" if fragment else "")


def is_commit(revision: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40}", revision))


def _remote(http: Http, address: str, login: Login | None) -> str:
    """Return the address as git needs it, with its secrets."""
    private = http.addresses.reveal(f"git+{address}")[0].removeprefix("git+")
    if login and private.startswith("http"):
        user, password = (quote(part, "") for part in login)
        return private.replace("://", f"://{user}{password and ':'}{password}@", 1)
    return private


def pin(http: Http, project: str, source: Address, *, may_build: bool) -> tuple[str, Metadata]:
    """Return the public URL with its commit, and the metadata at that commit."""
    from cudalock.indexes.pypi.source_trees import tree_metadata

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        commit = checkout(http, project, source, Path(folder))
        tree = subdirectory(project, source.public, Path(folder))
        return at_revision(source.public, commit), tree_metadata(project, tree, may_build=may_build)


def subdirectory(project: str, url: str, folder: Path) -> Path:
    tree = (folder / parse_qs(split_revision(url)[2]).get("subdirectory", [""])[0]).resolve()
    if not tree.is_relative_to(folder.resolve()):
        raise BadInput(f"the subdirectory of {project} lies outside its repository")
    return tree


def checkout(
    http: Http, project: str, source: Address, folder: Path, *, whole: bool = False
) -> str:
    """Fill the folder and return the commit. A build needs it `whole`: with tags and submodules."""
    public, named, _ = split_revision(source.public)
    address, revision = _remote(http, public, source.login), os.path.expandvars(named)

    def git(*arguments: str) -> str:
        return http.deadline.run(public, lambda: run(*arguments))

    def run(*arguments: str) -> str:
        try:
            return subprocess.run(
                ["git", "-C", str(folder), *arguments],
                env=os.environ | {"GIT_TERMINAL_PROMPT": "0"},
                capture_output=True,
                text=True,
                check=True,
                timeout=None if whole else min(_TIMEOUT_SECONDS, http.deadline.left),
            ).stdout.strip()
        except FileNotFoundError:
            raise BadInput(f"{project} is a git requirement, and git is not installed") from None
        except subprocess.SubprocessError:
            http.deadline.check(public)
            message = f"git could not get {named or 'HEAD'} of {public}"
            raise NetworkError(message, "Check the address and the revision.") from None

    git("init", "--quiet")
    if re.fullmatch(r"[0-9a-f]{4,39}", revision):
        # A server cannot be asked for an abbreviated commit.
        git("fetch", "--quiet", "--tags", "--", address, "+refs/heads/*:refs/remotes/all/*")
        git("checkout", "--quiet", revision)
    else:
        git(
            "fetch",
            "--quiet",
            "--tags" if whole else "--depth=1",
            "--",
            address,
            revision or "HEAD",
        )
        git("checkout", "--quiet", "FETCH_HEAD")
    if whole:
        git("-c", f"remote.origin.url={address}", "submodule", "update", "--init", "--recursive")
        # These hold the addresses, logins included.
        for record in (folder / ".git").rglob("FETCH_HEAD"):
            record.unlink()
    return git("rev-parse", "HEAD")
