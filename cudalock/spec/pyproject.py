"""This module is the one reader of a project's pyproject.toml, for every command."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from packaging.utils import canonicalize_name, is_normalized_name

from cudalock.errors import BadInput
from cudalock.findings import Code
from cudalock.indexes.redaction import without_credentials
from cudalock.spec.location import PYPROJECT, parse_toml, read_text
from cudalock.spec.pyproject_tables import (
    DEV,
    Files,
    Included,
    Pyproject,
    Source,
    UvIndex,
    UvSettings,
    WorkspaceTable,
)

# A uv.toml beside the project gives these in place of [tool.uv]. Its indexes count as settings.
_IN_UV_TOML = (
    *("exclude-newer", "exclude-newer-package", "dependency-metadata", "index-strategy"),
    *("extra-build-dependencies", "extra-build-variables", "no-sources", "no-sources-package"),
    *("resolution", "prerelease", "no-build", "no-binary"),
)


class Written(NamedTuple):
    """This is a requirement of the project, with the extra or the group that it is written in."""

    text: str
    extra: str = ""
    group: str = ""
    # Each group that leads to it may ask for a Python of its own.
    requires_python: str = ""


class ProjectFile:
    """This is the pyproject.toml of a folder. Where there is none, it says nothing."""

    def __init__(self, path: Path, table: dict[str, Any] | None = None) -> None:
        self.path, self.folder = path, absolute(path.parent)
        if table is None:
            table = parse_toml(read_text(path), str(path)) if path.is_file() else {}
        self.table = table
        try:
            self._document = msgspec.convert(table, Pyproject)
            self.uv_table = self._with_uv_toml(table.get("tool", {}).get("uv", {}))
            self.uv = msgspec.convert(self.uv_table, UvSettings)
        except msgspec.ValidationError as error:
            raise self.error(str(error).replace("`$.", "`"), "Correct that value.") from None
        self.project, self.tool = self._document.project, self._document.tool
        self.build_backend = self._document.build_system.build_backend
        self.name: str = canonicalize_name(self.project.name or self.tool.poetry.name)
        for name in filter(None, (self.name, *self.uv.sources)):
            if not is_normalized_name(canonicalize_name(name)):
                raise self.error(
                    f"{name!r} cannot name a package", "Use letters, digits and dashes."
                )

    def _with_uv_toml(self, table: dict[str, Any]) -> dict[str, Any]:
        path = self.path.with_name("uv.toml")
        if not path.is_file():
            return table
        beside = parse_toml(read_text(path), str(path))
        kept = {key: value for key, value in table.items() if key not in _IN_UV_TOML}
        return kept | {key: beside[key] for key in _IN_UV_TOML if key in beside}

    def error(self, problem: str, fix: str = "") -> BadInput:
        return BadInput(without_credentials(f"{self.path}: {problem}"), fix, Code.BAD_SPEC)

    @property
    def is_package(self) -> bool:
        """Tell whether the project is itself installed, by uv's rule."""
        if self.uv.package is not None:
            return self.uv.package
        return "build-system" in self.table and self.tool.poetry.package_mode

    def dependencies(self) -> tuple[str, ...] | None:
        """Return None if only the build backend can tell."""
        if "dependencies" in self.project.dynamic:
            return self._listed_in(self.tool.setuptools.dynamic.dependencies)
        is_poetrys = self.tool.poetry.dependencies.keys() - {"python"}
        if not self.project.name or (is_poetrys and not self.project.dependencies):
            return None
        return self.project.dependencies

    def extras(self) -> dict[str, tuple[str, ...]] | None:
        """Return None if only the build backend can tell."""
        if "optional-dependencies" not in self.project.dynamic:
            return {canonicalize_name(n): v for n, v in self.project.optional_dependencies.items()}
        files = self.tool.setuptools.dynamic.optional_dependencies
        if files is None:
            return None
        return {canonicalize_name(name): self._listed_in(files[name]) or () for name in files}

    def _listed_in(self, files: Files | None) -> tuple[str, ...] | None:
        if files is None:
            return None
        names = [files.file] if isinstance(files.file, str) else files.file
        if absent := [name for name in names if not (self.folder / name).is_file()]:
            raise self.error(f"{absent[0]} does not exist", "Correct tool.setuptools.dynamic.")
        text = "\n".join(read_text(self.folder / name).removeprefix("\ufeff") for name in names)
        lines = (re.split(r"\s#", line)[0].strip() for line in text.splitlines())
        return tuple(line for line in lines if line and not line.startswith("#"))

    def with_own_extras(
        self, entries: Iterable[Written], extras: Iterable[str], applies: Callable[[Written], bool]
    ) -> Iterator[Written]:
        """Yield the entries and those of the extras, with an extra's in place of `myproject[gpu]`.

        `applies` decides the marker of such a requirement on the project itself.
        """
        known, queue = self.extras() or {}, list(entries)
        seen: set[str] = set()

        def add(names: Iterable[str]) -> None:
            for extra in sorted(set(map(canonicalize_name, names)) - seen):
                if extra not in known:
                    raise self.error(f"the project states no extra {extra}")
                seen.add(extra)
                queue.extend(Written(text, extra) for text in known[extra])

        add(extras)
        for entry in queue:
            named = re.match(r"\s*([\w.-]+)\s*(?:\[([^\]]*)\])?", entry.text)
            if not (named and canonicalize_name(named[1]) == self.name):
                yield entry
            elif applies(entry):
                add(re.findall(r"[\w.-]+", named[2] or ""))

    @cached_property
    def groups(self) -> dict[str, list[str | Included]]:
        """These are the dependency groups as they are written, by their normal names."""
        groups: dict[str, list[str | Included]] = {}
        for name, entries in self._document.dependency_groups.items():
            # It becomes part of a file's name.
            if not re.fullmatch(r"[^\W_]([\w.-]*[^\W_])?", name, re.ASCII):
                raise self.error(f"{name!r} cannot name a group", "Use letters, digits and dashes.")
            groups[canonicalize_name(name)] = entries
        if self.uv.dev_dependencies:
            groups[DEV] = [*groups.get(DEV, ()), *self.uv.dev_dependencies]
        return groups

    def python_of(self, group: str) -> str:
        """Return the group's own `requires-python`, if it has one."""
        for name, settings in self.uv.dependency_groups.items():
            if canonicalize_name(name) == group:
                return settings.requires_python
        return ""

    def reached_from(self, name: str) -> dict[str, str]:
        """Return the group and all that it includes, each with the Python that it takes."""
        pythons, queue = {name: self.python_of(name)}, [name]
        for group in queue:
            for entry in self.groups[group]:
                if isinstance(entry, str):
                    continue
                included = canonicalize_name(entry.include_group)
                if included not in self.groups:
                    raise self.error(f"the group {group} includes {included}, which is absent")
                if included == name:
                    raise self.error(f"the group {name} includes itself", "Break the circle.")
                if included not in pythons:
                    ranges = pythons[group], self.python_of(included)
                    pythons[included] = ",".join(filter(None, ranges))
                    queue.append(included)
        return pythons

    def group(self, name: str) -> Iterator[Written]:
        """Yield the requirements of the group and of all that it includes."""
        for group, python in self.reached_from(name).items():
            for entry in self.groups[group]:
                if isinstance(entry, str):
                    yield Written(entry, group=group, requires_python=python)

    def sources_of(
        self, name: str, extra: str = "", groups: Collection[str] = ()
    ) -> Iterator[tuple[Source, "ProjectFile"]]:
        """Yield the sources for a requirement of the extra or groups, each with its file.

        Their markers are left to the caller. A member's sources for a name replace the root's.
        """
        root = self.workspace.root
        without = [str(canonicalize_name(each)) for each in root.uv.no_sources_package]
        if root.uv.no_sources or name in without:
            return
        owner = self if name in self.sources else root
        for source in owner.sources.get(name, ()):
            fits_extra = canonicalize_name(source.extra) in ("", canonicalize_name(extra))
            fits_group = canonicalize_name(source.group) in ("", *groups)
            if fits_extra and fits_group:
                yield source, owner

    def member(self, name: str, workspace: bool | str) -> "ProjectFile":
        """Return the member that a source means, of this workspace or of the one at a path."""
        members = self.workspace.members
        if isinstance(workspace, str):
            members = Workspace(ProjectFile(self.folder / workspace / PYPROJECT)).members
        if name not in members:
            fix = "Add its folder to `members` under [tool.uv.workspace]."
            raise self.error(f"{name} is not a member of the workspace", fix)
        return members[name]

    @cached_property
    def sources(self) -> dict[str, list[Source]]:
        for name, own in self.uv.sources.items():
            # A mistyped key must not send the name to the index.
            if not all(map(_leads, own if isinstance(own, list) else [own])):
                fix = "Give it one of path, workspace = true, git, url and index."
                raise self.error(f"the source of {name} leads nowhere", fix)
        poetry, found = self.tool.poetry, dict[str, list[Source]]()
        tables = [self.tool.pixi.pypi_dependencies, poetry.dependencies]
        tables += [group.dependencies for group in poetry.group.values()]
        for table in (*tables, dict[str, str | Source | list[Source]](self.uv.sources)):
            for name, value in table.items():
                given = value if isinstance(value, list) else [value]
                if sources := [each for each in given if isinstance(each, Source) and _leads(each)]:
                    found[canonicalize_name(name)] = sources
        return found

    @cached_property
    def indexes(self) -> list[UvIndex]:
        """These are in the order in which they are searched, with those that are only links."""
        found = [*self._uv_indexes(), *self._other_tools_indexes()]
        return [replace(index, folder=str(self.folder)) for index in found if index.url]

    def _uv_indexes(self) -> Iterator[UvIndex]:
        uv = self.uv
        for index in (*uv.index, *map(UvIndex, uv.extra_index_url)):
            if uv.no_index:
                index = replace(index, explicit=True, default=False)
            yield replace(index, is_unordered=uv.index_strategy != "first-index")
        if not uv.no_index:
            yield UvIndex(uv.index_url, default=True)
        for url in uv.find_links:
            yield UvIndex(url, is_find_links=True)

    def _other_tools_indexes(self) -> Iterator[UvIndex]:
        for each in self.tool.poetry.source:
            is_later = each.priority in ("supplemental", "secondary")
            yield UvIndex(each.url, each.name, each.priority == "explicit", is_unordered=is_later)
        for each in self.tool.pdm.source:
            is_main, is_links = each.name.lower() == "pypi", each.type == "find_links"
            yield UvIndex(
                each.url, each.name, default=is_main, is_find_links=is_links, is_unordered=True
            )
        for options in (self.tool.pixi.pypi_options, self.tool.pixi.workspace.pypi_options):
            yield from map(UvIndex, options.extra_index_urls)
            yield UvIndex(options.index_url, default=True)
            for links in options.find_links:
                yield UvIndex(links.url or links.path, is_find_links=True)

    def index_named(self, label: str) -> UvIndex | None:
        """Return the index that a source names. PyPI, by Poetry's name for it, has no address."""
        for index in (*self.indexes, *self.workspace.root.indexes):
            if index.name == label:
                return index
        # pixi gives the address itself.
        if "://" in label:
            return UvIndex(label)
        return UvIndex("") if label.lower() == "pypi" else None

    def member_folders(self) -> list[Path]:
        def matches(patterns: tuple[str, ...]) -> set[Path]:
            if any(Path(pattern).is_absolute() for pattern in patterns):
                raise self.error("tool.uv.workspace has an absolute path", "Make it relative.")
            globs = (self.folder.glob(f"{pattern.rstrip('/')}/{PYPROJECT}") for pattern in patterns)
            try:
                return {absolute(path.parent) for found in globs for path in found}
            except ValueError as error:
                raise self.error(f"tool.uv.workspace has {', '.join(patterns)}: {error}") from None

        workspace = self.uv.workspace or WorkspaceTable()
        return sorted(matches(workspace.members) - matches(workspace.exclude) - {self.folder})

    @cached_property
    def workspace(self) -> "Workspace":
        above = (folder / PYPROJECT for folder in self.folder.parents)
        path = None if self.uv.workspace else next(filter(os.path.isfile, above), None)
        # The file of an unrelated project need not be sound.
        if path and os.access(path, os.R_OK) and b"workspace" in path.read_bytes():
            parent = ProjectFile(path)
            if self.folder in parent.member_folders():
                return Workspace(parent)
        return Workspace(self)


@dataclass(frozen=True)
class Workspace:
    """A project that belongs to no uv workspace is the root of its own."""

    root: ProjectFile

    @cached_property
    def members(self) -> dict[str, ProjectFile]:
        files = [ProjectFile(folder / PYPROJECT) for folder in self.root.member_folders()]
        return {file.name: file for file in (*files, self.root) if file.name}


def _leads(source: Source) -> bool:
    return any((source.path, source.workspace, source.url, source.git, source.index, source.source))


def absolute(path: Path) -> Path:
    """Leave links as they are, so that relative paths stay as the user wrote them."""
    return Path(os.path.normpath(path.absolute()))
