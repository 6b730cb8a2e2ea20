"""This module reads where a package comes from, when that is a path, a URL or a git repository."""

import re
from dataclasses import replace
from os.path import normpath
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from cudalock.errors import BadInput
from cudalock.formats.read.entries import requirement
from cudalock.formats.read.listing import LOCAL, Entry
from cudalock.spec.local import stated_name
from cudalock.spec.pyproject_tables import Source

# These are PDM's and Hatch's names for the project's folder.
_PROJECT_ROOT = re.compile(r"^(file:/*\$\{PROJECT_ROOT\}|\{root:uri\})")


def is_path(address: str) -> bool:
    return not re.match(r"(?!file:)[a-z][\w+]+:|git[+@]|\$", address)


def located(entry: Entry, address: str, folder: Path, *, is_editable: bool = False) -> Entry:
    """Return the entry as coming from a URL, or from a path that is relative to the folder."""
    if not (address and is_path(address)):
        return replace(entry, url=address)
    path = _PROJECT_ROOT.sub(".", address)
    if path.startswith(LOCAL):
        path = unquote(re.sub(r"^file:(//(localhost)?)?|#.*", "", path))
    path = Path(normpath(folder / path.replace("\\", "/"))).as_posix()
    return replace(entry, url=LOCAL + path, is_editable=is_editable)


def with_source(entry: Entry, source: Source, folder: Path) -> Entry:
    """Return the entry with the address that a source of uv, Poetry or pixi gives, if any."""
    address = source.url or source.path
    if source.git:
        revision = source.rev or source.tag or source.branch
        address = git_address(source.git, revision, source.subdirectory)
    if not address:
        return entry
    # The address outranks a range, and a wheel's name gives the version.
    named = requirement(f"{entry.name} @ {address.replace(' ', '%20')}", entry.place)
    entry = replace(entry, version=named.version, specifier=named.specifier)
    is_editable = source.editable or source.develop or bool(source.workspace)
    return located(entry, address, folder, is_editable=is_editable)


def git_address(url: str, revision: str = "", subdirectory: str = "") -> str:
    """Spell a repository as pip does. The short form git@host:path becomes an ssh address."""
    url = re.sub(r"^([\w.-]+@[\w.-]+):(?!//)", r"ssh://\1/", url.removeprefix("git+"))
    return (
        f"git+{url}{revision and f'@{revision}'}{subdirectory and f'#subdirectory={subdirectory}'}"
    )


def locked_git_address(address: str) -> str:
    """Respell uv's and pixi's form, which is URL?branch=main&subdirectory=x#COMMIT."""
    rest, _, commit = address.partition("#")
    url, _, query = rest.partition("?")
    if "=" in commit or (not query and re.search(r"//[^/]*/.*@", url)):
        return git_address(address if "=" in commit else url)
    options = dict(parse_qsl(query))
    revision = commit or options.get("rev") or options.get("tag") or options.get("branch", "")
    return git_address(url, revision, options.get("subdirectory", ""))


def index_address(address: str, folder: Path) -> str:
    """Return a URL as it is, and a path that is relative to the folder as one from here."""
    if "://" in address or not is_path(address):
        return address
    return Path(normpath(folder / address.removeprefix(LOCAL).replace("\\", "/"))).as_posix()


def project_name(folder: Path) -> str:
    """Return the name that the project in a folder states, without running it, or else ""."""
    try:
        return stated_name(folder)
    except (BadInput, OSError, ValueError):
        return ""
