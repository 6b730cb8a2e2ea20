"""These are the parts of pyproject.toml that say what is installed."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import Struct

from cudalock.formats.read import entries, origins
from cudalock.formats.read.listing import LOCAL, Entry


class _Table(Struct, frozen=True, rename="kebab"):
    pass


class Index(_Table, frozen=True):
    name: str = ""
    url: str = ""
    explicit: bool = False
    default: bool = False
    priority: str = ""


class Origin(_Table, frozen=True):
    """An origin is one of uv's sources, or one of Poetry's dependencies."""

    url: str = ""
    git: str = ""
    path: str = ""
    rev: str = ""
    tag: str = ""
    branch: str = ""
    subdirectory: str = ""
    # uv's and pixi's
    editable: bool = False
    workspace: bool = False
    index: str = ""
    marker: str = ""
    extra: str = ""
    group: str = ""
    # Poetry's
    version: str = ""
    source: str = ""
    markers: str = ""
    platform: str = ""
    python: str = ""
    extras: list[str] = []
    optional: bool = False
    develop: bool = False

    def applied_to(self, entry: Entry, folder: Path) -> Entry:
        """Return the entry with this origin's address, if it has one."""
        address = self.url or self.path
        if self.git:
            revision = self.rev or self.tag or self.branch
            address = origins.git_address(self.git, revision, self.subdirectory)
        elif self.workspace and not (address := origins.workspace_member(entry.name, folder)):
            return replace(entry, url=LOCAL)
        if not address:
            return entry
        # The address outranks a range, and a wheel's name gives the version.
        named = entries.requirement(f"{entry.name} @ {address.replace(' ', '%20')}", entry.place)
        entry = replace(entry, version=named.version, specifier=named.specifier)
        is_editable = self.editable or self.develop or self.workspace
        return origins.located(entry, address, folder, is_editable=is_editable)


PoetryNeeds = dict[str, str | Origin | list[Origin]]


class _Uv(_Table, frozen=True):
    sources: dict[str, Origin | list[Origin]] = {}
    index: list[Index] = []
    index_url: str = ""
    extra_index_url: list[str] = []
    find_links: list[str] = []
    dev_dependencies: list[str] = []
    constraint_dependencies: list[str] = []
    override_dependencies: list[str] = []


class _PoetryGroup(_Table, frozen=True):
    dependencies: PoetryNeeds = {}


class _Poetry(_Table, frozen=True):
    dependencies: PoetryNeeds = {}
    group: dict[str, _PoetryGroup] = {}
    extras: dict[str, list[str]] = {}
    source: list[Index] = []


class _Pdm(_Table, frozen=True):
    source: list[Index] = []


class _Files(_Table, frozen=True):
    file: str | list[str] = []


class _Dynamic(_Table, frozen=True):
    dependencies: _Files = _Files()


class _Setuptools(_Table, frozen=True):
    dynamic: _Dynamic = _Dynamic()


class _Tool(_Table, frozen=True):
    uv: _Uv = _Uv()
    poetry: _Poetry = _Poetry()
    pdm: _Pdm = _Pdm()
    setuptools: _Setuptools = _Setuptools()
    pixi: dict[str, Any] = {}


class _Project(_Table, frozen=True):
    name: str = ""
    requires_python: str = ""
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}
    dynamic: list[str] = []


class Pyproject(_Table, frozen=True):
    project: _Project = _Project()
    dependency_groups: dict[str, list[str | dict[str, str]]] = {}
    tool: _Tool = _Tool()
