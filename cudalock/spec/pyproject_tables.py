"""These are the parts of pyproject.toml that say what is installed."""

from typing import Any

from msgspec import Struct, field

DEV = "dev"


class _Table(Struct, frozen=True, rename="kebab"):
    """Another tool's table may have keys that cudalock does not know."""


class UvIndex(_Table, frozen=True):
    url: str
    name: str = ""
    explicit: bool = False
    default: bool = False
    format: str = "simple"
    exclude_newer: Any = None
    # No file has these three. A path in `url` starts from the folder.
    folder: str = field(default="", name="_folder")
    is_find_links: bool = field(default=False, name="_is-find-links")
    # Its tool would merge its files with those of the other indexes.
    is_unordered: bool = field(default=False, name="_is-unordered")

    @property
    def is_flat(self) -> bool:
        return self.is_find_links or self.format == "flat"


class Source(_Table, frozen=True):
    """This is an entry of [tool.uv.sources]. Poetry and pixi use nearly the same keys."""

    path: str = ""
    # Text is the path of another workspace.
    workspace: bool | str = False
    editable: bool | None = None
    package: bool | None = None
    url: str = ""
    git: str = ""
    rev: str = ""
    tag: str = ""
    branch: str = ""
    subdirectory: str = ""
    index: str = ""
    # These say when it applies.
    marker: str = ""
    extra: str = ""
    group: str = ""
    # These are Poetry's words for `editable`, `index` and `marker`.
    develop: bool = False
    source: str = ""
    markers: str = ""
    # Poetry and pixi state the rest of the requirement here too.
    version: str = ""
    extras: tuple[str, ...] = ()
    python: str = ""
    platform: str = ""
    optional: bool = False


class WorkspaceTable(_Table, frozen=True):
    members: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


class _StatedMetadata(_Table, frozen=True):
    name: str
    version: str = ""
    requires_dist: tuple[str, ...] = ()


class _BuildRequirement(_Table, frozen=True):
    requirement: str


class _Release(_Table, frozen=True):
    name: str
    version: str = ""


class ForPackage(_Table, frozen=True):
    """This is an override or an exclusion that holds for one package's dependencies."""

    package: _Release
    dependencies: tuple[str, ...]


class _GroupSettings(_Table, frozen=True):
    requires_python: str = ""


class UvSettings(_Table, frozen=True):
    sources: dict[str, Source | list[Source]] = {}
    index: tuple[UvIndex, ...] = ()
    index_url: str = ""
    extra_index_url: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    workspace: WorkspaceTable | None = None
    package: bool | None = None
    dev_dependencies: tuple[str, ...] = ()
    default_groups: str | tuple[str, ...] = (DEV,)
    constraint_dependencies: tuple[str, ...] = ()
    override_dependencies: tuple[str | ForPackage, ...] = ()
    exclude_dependencies: tuple[str | ForPackage, ...] = ()
    dependency_metadata: tuple[_StatedMetadata, ...] = ()
    extra_build_dependencies: dict[str, list[str | _BuildRequirement]] = {}
    extra_build_variables: dict[str, dict[str, str]] = {}
    conflicts: tuple[tuple[dict[str, str], ...], ...] = ()
    exclude_newer: Any = None
    exclude_newer_package: dict[str, Any] = {}
    dependency_groups: dict[str, _GroupSettings] = {}
    index_strategy: str = "first-index"
    no_index: bool = False
    no_sources: bool = False
    no_sources_package: tuple[str, ...] = ()


Dependencies = dict[str, str | Source | list[Source]]


class _NamedIndex(_Table, frozen=True):
    name: str = ""
    url: str = ""
    priority: str = "primary"
    type: str = "index"


class _Needs(_Table, frozen=True):
    dependencies: Dependencies = {}


class _Poetry(_Needs, frozen=True):
    name: str = ""
    group: dict[str, _Needs] = {}
    source: tuple[_NamedIndex, ...] = ()
    extras: dict[str, tuple[str, ...]] = {}
    package_mode: bool = True


class _Pdm(_Table, frozen=True):
    source: tuple[_NamedIndex, ...] = ()


class _Links(_Table, frozen=True):
    url: str = ""
    path: str = ""


class PypiOptions(_Table, frozen=True):
    """This is pixi's table of that name."""

    index_url: str = ""
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[_Links, ...] = ()
    dependency_overrides: dict[str, str | Source] = {}


class _PixiWorkspace(_Table, frozen=True):
    pypi_options: PypiOptions = PypiOptions()


class _Pixi(_PixiWorkspace, frozen=True):
    workspace: _PixiWorkspace = _PixiWorkspace()
    pypi_dependencies: Dependencies = {}


class Files(_Table, frozen=True):
    file: str | tuple[str, ...] = ()


class _Dynamic(_Table, frozen=True):
    dependencies: Files | None = None
    optional_dependencies: dict[str, Files] | None = None


class _Setuptools(_Table, frozen=True):
    dynamic: _Dynamic = _Dynamic()


class _Tools(_Table, frozen=True):
    uv: UvSettings = UvSettings()
    poetry: _Poetry = _Poetry()
    pdm: _Pdm = _Pdm()
    pixi: _Pixi = _Pixi()
    setuptools: _Setuptools = _Setuptools()


class _ProjectTable(_Table, frozen=True):
    name: str = ""
    version: str = ""
    requires_python: str = ""
    dependencies: tuple[str, ...] = ()
    optional_dependencies: dict[str, tuple[str, ...]] = {}
    dynamic: tuple[str, ...] = ()


class Included(_Table, frozen=True):
    include_group: str


class _BuildSystem(_Table, frozen=True):
    build_backend: str = ""


class Pyproject(_Table, frozen=True):
    build_system: _BuildSystem = _BuildSystem()
    project: _ProjectTable = _ProjectTable()
    dependency_groups: dict[str, list[str | Included]] = {}
    tool: _Tools = field(default_factory=_Tools)
