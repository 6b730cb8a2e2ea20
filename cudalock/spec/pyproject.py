"""This module reads what a pyproject.toml says of its dependencies, and finds its workspace."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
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
    WorkspaceTable,
)


class ProjectFile:
    """This is the pyproject.toml of a folder. Where there is none, it says nothing."""

    def __init__(self, path: Path, table: dict[str, Any] | None = None) -> None:
        self.path, self.folder = path, absolute(path.parent)
        if table is None:
            table = parse_toml(read_text(path), str(path)) if path.is_file() else {}
        self.table = table
        try:
            self._document = msgspec.convert(table, Pyproject)
        except msgspec.ValidationError as error:
            raise self.error(str(error).replace("`$.", "`"), "Correct that value.") from None
        self.project, self.tool = self._document.project, self._document.tool
        self.uv = self.tool.uv
        self.name: str = canonicalize_name(self.project.name or self.tool.poetry.name)
        for name in filter(None, (self.name, *self.uv.sources)):
            if not is_normalized_name(canonicalize_name(name)):
                raise self.error(
                    f"{name!r} cannot name a package", "Use letters, digits and dashes."
                )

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

    def groups(self) -> dict[str, list[tuple[str, str]]]:
        """Return each group's requirements, and with each the group that it is written in."""
        for name in self._document.dependency_groups:
            # It becomes part of a file's name.
            if not re.fullmatch(r"[^\W_]([\w.-]*[^\W_])?", name, re.ASCII):
                raise self.error(f"{name!r} cannot name a group", "Use letters, digits and dashes.")
        written: dict[str, list[str | Included]] = {
            canonicalize_name(name): entries
            for name, entries in self._document.dependency_groups.items()
        }
        if self.uv.dev_dependencies:
            written[DEV] = [*written.get(DEV, ()), *self.uv.dev_dependencies]

        def flattened(name: str) -> Iterator[tuple[str, str]]:
            for group in (reached := [name]):
                for entry in written[group]:
                    if isinstance(entry, str):
                        yield entry, group
                    elif (included := canonicalize_name(entry.include_group)) not in written:
                        raise self.error(f"the group {group} includes {included}, which is absent")
                    elif included not in reached:
                        reached.append(included)

        return {name: list(flattened(name)) for name in written}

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

    @property
    def indexes(self) -> list[UvIndex]:
        """These are in the order in which they are searched."""
        return [
            *self.uv.index,
            *map(UvIndex, self.uv.extra_index_url),
            *([UvIndex(self.uv.index_url, default=True)] if self.uv.index_url else []),
            *(
                UvIndex(each.url, each.name, explicit=each.priority != "primary")
                for each in self.tool.poetry.source
            ),
        ]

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
