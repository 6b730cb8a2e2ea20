"""This module reads where a package comes from, when that is a path, a URL or a git repository."""

import re
import tomllib
from dataclasses import replace
from os.path import normpath
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

from packaging.utils import canonicalize_name

from cudalock.errors import BadInput
from cudalock.formats.read.documents import load
from cudalock.formats.read.entries import requirement
from cudalock.formats.read.listing import LOCAL, Entry
from cudalock.spec.pyproject_tables import Source

# These are PDM's and Hatch's names for the project's folder.
_PROJECT_ROOT = re.compile(r"^(file:/*\$\{PROJECT_ROOT\}|\{root:uri\})")
_STATED_NAME = re.compile(
    r"""(?m)(?:^\s*|setup\(\s*)name\s*=\s*["']?([A-Za-z\d][\w.-]*)["']?\s*(?:,|$)"""
)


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
    elif source.workspace and not (address := workspace_member(entry.name, folder)):
        return replace(entry, url=LOCAL)
    if not address:
        return entry
    # The address outranks a range, and a wheel's name gives the version.
    named = requirement(f"{entry.name} @ {address.replace(' ', '%20')}", entry.place)
    entry = replace(entry, version=named.version, specifier=named.specifier)
    is_editable = source.editable or source.develop or source.workspace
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


def _text(path: Path) -> str:
    try:
        return load(path).text
    except (BadInput, ValueError):
        return ""


def _table(folder: Path, *keys: str) -> dict[str, Any]:
    """Return a table of the folder's pyproject.toml, which is empty if it cannot be read."""
    try:
        table: Any = tomllib.loads(_text(folder / "pyproject.toml"))
    except tomllib.TOMLDecodeError:
        return {}
    for key in keys:
        table = table.get(key) if isinstance(table.get(key), dict) else {}
    return dict(table)


def project_name(folder: Path) -> str:
    """Return the name that the project in a folder states, without running it, or else ""."""
    names = [_table(folder, *keys).get("name") for keys in (["project"], ["tool", "poetry"])]
    names += _STATED_NAME.findall(_text(folder / "setup.cfg"))[:1]
    script = _text(folder / "setup.py").rpartition("setup(")[2]
    names += re.findall(r"""^[^(]*?\bname\s*=\s*["']([\w.-]+)["']""", script)
    return next((canonicalize_name(name) for name in names if isinstance(name, str)), "")


def workspace_member(name: str, folder: Path) -> str:
    """Return the path, from the folder, of a member of its uv workspace, or else ""."""
    for depth in range(len(folder.resolve().parents) + 1):
        up = Path(*[".."] * depth)
        if workspace := _table(folder / up, "tool", "uv", "workspace"):
            root = folder / up
            patterns = [p for p in workspace.get("members", ()) if str(p).strip("./")]
            relative = (p for p in patterns if isinstance(p, str) and not p.startswith("/"))
            members = [root, *(path for pattern in relative for path in sorted(root.glob(pattern)))]
            found = (up / path.relative_to(root) for path in members if project_name(path) == name)
            return next(map(Path.as_posix, found), "")
    return ""
