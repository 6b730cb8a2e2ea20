"""These are the parts of pyproject.toml that say what is installed."""

from typing import Any

from msgspec import Struct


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
    # uv's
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
