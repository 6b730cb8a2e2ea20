"""This module follows requirements to their sources: folders, URLs, git and named indexes.

A requirement on a name that has a source is rewritten as `name @ SOURCE`, so that no index can
supply a stranger's package of that name.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from cudalock.indexes.pypi.interpreter import Interpreter
from cudalock.spec import local, values
from cudalock.spec.entries import UNNAMED, PackageEntry, package_entry
from cudalock.spec.location import PYPROJECT
from cudalock.spec.model import LocalPackage, path_url
from cudalock.spec.overrides import under_extra
from cudalock.spec.pyproject import ProjectFile, absolute
from cudalock.spec.pyproject_tables import Source, UvIndex
from cudalock.spec.table import Invalid


@dataclass
class _Local:
    path: Path
    file: ProjectFile
    declared: local.Declaration
    is_editable: bool
    is_virtual: bool
    # These are the extras that have been followed, with "" for the package's own dependencies.
    followed: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class _Scope:
    """This is where a requirement is written, which decides the sources that apply to it."""

    file: ProjectFile | None
    extra: str = ""
    # These are the group that it is written in, and the one that includes that.
    groups: tuple[str, ...] = ()
    # Only a requirement that is sure to be installed may choose an index, or fail for its path.
    is_used: bool = True


class SourceTracker:
    """It gathers the sources of one environment. `project` is None for a spec.toml."""

    def __init__(self, folder: Path, interpreter: Interpreter, project: ProjectFile | None) -> None:
        self._folder, self._interpreter, self._project = absolute(folder), interpreter, project
        self._local: dict[str, _Local] = {}
        self._urls: dict[str, str] = {}
        self.indexes: dict[str, UvIndex] = {}
        # These are the extras that requirements ask of the project itself.
        self.own_extras: set[str] = set()
        if project and project.name:
            stated = local.Declaration(project.name, project.project.version, dependencies=())
            self._local[project.name] = _Local(
                project.folder, project, stated, project.is_package, not project.is_package
            )

    def follow(self, text: str, extra: str = "", groups: tuple[str, ...] = ()) -> Requirement:
        """Return an entry of the spec or of its project, with the source in it."""
        return self._lowered(package_entry(text), _Scope(self._project, extra, groups))

    def limit(self, text: str) -> Requirement:
        """Do the same for a constraint or an override, which installs nothing by itself."""
        return self._lowered(package_entry(text), _Scope(self._project, is_used=False))

    def finish(self) -> tuple[dict[str, LocalPackage], tuple[str, ...]]:
        """Return the local packages, and constraints that hold every name to its source."""
        if project := self._project:
            workspace = project.workspace
            for name in sorted({*workspace.members, *workspace.root.sources, *project.sources}):
                is_new = name not in self._urls and name not in self.indexes
                self._lowered(PackageEntry(Requirement(name)), _Scope(project, is_used=False))
                # An index that holds whatever the extras also serves a dependency's dependency.
                source, owner = self._source(name, _Scope(project))
                if is_new and owner and (source.index or source.source):
                    self._choose_index(name, source.index or source.source, owner)
        packages: dict[str, LocalPackage] = {}
        while pending := sorted(self._local.keys() - packages.keys()):
            packages |= {name: self._described(self._local[name]) for name in pending}
        return packages, tuple(f"{name} @ {url}" for name, url in sorted(self._urls.items()))

    def _lowered(self, entry: PackageEntry, scope: _Scope) -> Requirement:
        requirement = entry.requirement
        name, applies = requirement.name, self._interpreter.applies(requirement, scope.extra)
        scope = _Scope(scope.file, scope.extra, scope.groups, scope.is_used and applies)
        source, owner = self._source(name, scope)
        if entry.path:
            source, owner = Source(path=entry.path, editable=entry.is_editable), scope.file
        elif self._project and name == self._project.name:
            source, owner = Source(path="."), self._project
        if source.path or source.workspace:
            path = self._path(name, source, owner)
            requirement.url = path_url(self._relative(path))
            if applies:
                requirement.name = name = self._register(name, path, source, scope)
        elif source.git or source.url:
            requirement.url = _address(name, source)
        elif owner and scope.is_used and not requirement.url:
            self._choose_index(name, source.index or source.source, owner)
        if requirement.url:
            requirement.specifier = SpecifierSet()
            if applies and (name in self._local or (owner and not entry.path)):
                self._urls.setdefault(name, requirement.url)
        if scope.is_used and requirement.url and name in self._local:
            self._follow_into(self._local[name], requirement.extras)
        return requirement

    def _source(self, name: str, scope: _Scope) -> tuple[Source, ProjectFile | None]:
        """Return the source that applies, and the file that gives it."""
        if scope.file is None:
            return Source(), None
        for source, owner in scope.file.sources_of(name, scope.extra, scope.groups):
            if self._holds(source.marker or source.markers, scope, owner):
                return source, owner
        if name in scope.file.workspace.members:
            return Source(workspace=True), scope.file
        return Source(), None

    def _holds(self, marker: str, scope: _Scope, owner: ProjectFile) -> bool:
        probe = Requirement(UNNAMED)
        try:
            probe.marker = Marker(marker) if marker else None
        except InvalidMarker:
            raise owner.error(f"{marker!r} is not a marker", "Correct that source.") from None
        return self._interpreter.applies(probe, scope.extra)

    def _path(self, name: str, source: Source, owner: ProjectFile | None) -> Path:
        if owner and source.workspace:
            return owner.member(name, source.workspace).folder
        # The parser of entries refuses an absolute path, and mends one from Windows.
        relative = package_entry(f"{UNNAMED} @ {source.path}").path or source.path
        return absolute((owner.folder if owner else self._folder) / relative)

    def _relative(self, path: Path) -> str:
        return Path(os.path.relpath(path, self._folder)).as_posix()

    def _register(self, name: str, path: Path, source: Source, scope: _Scope) -> str:
        """Read the package at the path, and return its name."""
        shown, known = self._relative(path), self._local.get(name)
        if known and (known.path == path or not scope.is_used):
            known.is_editable |= bool(source.editable) and scope.is_used
            return name
        if not local.is_package(path):
            if not scope.is_used and name != UNNAMED:
                return name
            fix = "Give a folder with a pyproject.toml or a setup.py, or a wheel or an sdist."
            problem = "is not a Python package" if path.exists() else "does not exist"
            raise Invalid(f"{shown} {problem}", fix)
        is_editable = bool(source.workspace) if source.editable is None else source.editable
        is_editable = (is_editable or source.develop) and path.is_dir()
        file = ProjectFile(path / PYPROJECT)
        declared = local.declaration(file) if path.is_dir() else local.archive_declaration(path)
        if name == UNNAMED and not (name := declared.name):
            fix = f'Write it as "{"-e " * is_editable}NAME @ {path_url(shown)}".'
            raise Invalid(f"only the code in {shown} tells its name", fix)
        if declared.name not in ("", name):
            raise Invalid(f"{shown} holds {declared.name}, not {name}", "Correct the name or path.")
        is_virtual = (file.uv.package if source.package is None else source.package) is False
        known = self._local.setdefault(name, _Local(path, file, declared, is_editable, is_virtual))
        if known.path != path:
            raise Invalid(
                f"{name} is at both {self._relative(known.path)} and {shown}", "Keep one."
            )
        known.is_editable |= is_editable
        return name

    def _follow_into(self, package: _Local, extras: set[str]) -> None:
        if package.file is self._project:
            self.own_extras |= extras
            return
        fresh = {"", *extras} - package.followed
        package.followed |= fresh
        for extra in sorted(fresh):
            list(self._requirements(package, extra, is_used=True))

    def _requirements(self, package: _Local, extra: str, *, is_used: bool) -> Iterator[Requirement]:
        declared, scope = package.declared, _Scope(package.file, extra, is_used=is_used)
        for text in declared.extras.get(extra, ()) if extra else declared.dependencies or ():
            try:
                entry = package_entry(text)
                if entry.requirement.name == declared.name:
                    entry = entry._replace(path="." if package.path.is_dir() else "")
                yield self._lowered(entry, scope)
            except Invalid as problem:
                where = self._relative(package.path)
                raise Invalid(f"in {where}, {problem}", problem.fix) from None

    def _described(self, package: _Local) -> LocalPackage:
        declared, requires = package.declared, []
        for extra in ("", *declared.extras):
            for each in self._requirements(package, extra, is_used=False):
                requires.append(under_extra(each, extra) if extra else str(each))
        return LocalPackage(
            self._relative(package.path),
            values.version(declared.version) if declared.version else "",
            None if declared.dependencies is None else tuple(sorted(requires)),
            declared.requires_python,
            declared.sha256,
            is_editable=package.is_editable,
            is_project=package.file is self._project,
            is_virtual=package.is_virtual,
        )

    def _choose_index(self, name: str, label: str, owner: ProjectFile) -> None:
        index = owner.index_named(label)
        if index is None:
            fix = "Declare it under [[tool.uv.index]]."
            raise owner.error(
                f"{name} is to come from the index {label}, which is not declared", fix
            )
        if self.indexes.setdefault(name, index).url != index.url:
            other = self.indexes[name].name or self.indexes[name].url
            fix = "Choose `extras` and `groups` that agree, or give each an environment."
            raise owner.error(f"{name} is to come from both {other} and {label}", fix)


def _address(name: str, source: Source) -> str:
    url = source.url
    if source.git:
        revision = source.rev or source.tag or source.branch
        url = f"git+{source.git.removeprefix('git+')}" + (f"@{revision}" if revision else "")
    if source.subdirectory:
        url += f"#subdirectory={source.subdirectory}"
    return str(Requirement(values.requirement(f"{name} @ {url}")).url)
