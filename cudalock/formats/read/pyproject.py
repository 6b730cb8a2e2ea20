"""This module lists what a pyproject.toml installs, one extra or group at a time."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from packaging.utils import canonicalize_name

from cudalock.errors import BadInput
from cudalock.findings import Code, Place, note, warning
from cudalock.formats.read import entries, origins, pixi_toml
from cudalock.formats.read.documents import Document
from cudalock.formats.read.listing import LOCAL, Entry, Listing, Sources, all_of
from cudalock.formats.read.poetry_versions import to_specifier
from cudalock.formats.read.requirements import PipInstall
from cudalock.spec.overrides import Overrides, name_in
from cudalock.spec.pyproject import ProjectFile, Written
from cudalock.spec.pyproject_tables import Dependencies, Files, Pyproject, Source, UvIndex
from cudalock.spec.uv_settings import scoped


def read(document: Document, table: dict[str, Any]) -> list[Listing]:
    document.shaped(table, Pyproject, "pyproject.toml")
    listings = _Reader(document, ProjectFile(document.path, table)).listings()
    pixi = table.get("tool", {}).get("pixi")
    return pixi_toml.read(document, pixi, listings) if pixi else listings


class _Reader:
    def __init__(self, document: Document, file: ProjectFile) -> None:
        self._document, self._file, self._poetry = document, file, file.tool.poetry
        self._uv = uv = file.workspace.root.uv
        self._general = [each for each in uv.override_dependencies if isinstance(each, str)]
        self._excluded = [name_in(e) for e in uv.exclude_dependencies if isinstance(e, str)]
        scopes = scoped(uv.override_dependencies, str), scoped(uv.exclude_dependencies, name_in)
        self._overrides = Overrides(self._general, *scopes)
        python = self._poetry.dependencies.get("python")
        self._base = Listing(
            document.name,
            sources=self._shared_sources(),
            requires_python=file.project.requires_python
            or (to_specifier(python) if isinstance(python, str) else ""),
            excluded=tuple(self._excluded),
            scoped=tuple(sorted({each.package for scope in scopes for each in scope})),
        )

    def listings(self) -> list[Listing]:
        file, poetry = self._file, self._poetry
        extras = [*file.project.optional_dependencies, *poetry.extras]
        groups = [*file.groups, *poetry.group]
        choices = [("", ""), *(("extra", n) for n in extras), *(("group", n) for n in groups)]
        self._base.entries += self._dynamic()
        return [self._variant(kind, name) for kind, name in dict.fromkeys(choices)]

    def _variant(self, kind: str, name: str) -> Listing:
        extra, group = (name if kind == wanted else "" for wanted in ("extra", "group"))
        found = [*self._base.entries]
        for written in self._written(extra, group):
            found += self._overridden(written, extra, group)
        wanted = [canonicalize_name(text) for text in self._poetry.extras.get(extra, ())]
        found += self._from_poetry(self._poetry.dependencies, wanted)
        if group in self._poetry.group:
            found += self._from_poetry(self._poetry.group[group].dependencies, wanted)
        limits = self._entries(self._uv.constraint_dependencies, "constraint-dependencies")
        found += [replace(entry, is_constraint=True) for entry in limits]
        overrides: list[Entry] = []
        for entry in self._entries(self._general, "override-dependencies"):
            overrides += self._with_origins(entry, [extra], [group])
        active = [canonicalize_name(extra)]
        found = [replace(e, marker=entries.with_extras(e.marker, active)) for e in found]
        # A source also holds for a name that only a member of the workspace depends on.
        named = {entry.name for entry in (*found, *overrides)}
        for other in self._file.uv.sources if any(entry.is_local for entry in found) else ():
            entry = Entry("pypi", canonicalize_name(other), self._document.find(r"uv\.sources"))
            if entry.name not in named:
                overrides += [e for e in self._with_origins(entry, [extra], [group]) if e.url]
        listing = replace(self._base, entries=found, overrides=tuple(overrides))
        listing.variant = f"{kind} {name}".strip()
        if python := self._file.python_of(group):
            listing.requires_python = ",".join(filter(None, (listing.requires_python, python)))
        return listing

    def _written(self, extra: str, group: str) -> list[Written]:
        file = self._file
        found = [Written(text) for text in file.project.dependencies]
        extras = [extra] if extra in file.project.optional_dependencies else []
        try:
            members = list(file.group(group)) if group in file.groups else []
            return list(file.with_own_extras([*found, *members], extras, lambda _: True))
        except BadInput as error:
            about = {"name": group or extra, "why": error}
            place = self._document.find(r"^\[dependency-groups" if group else "optional-dep")
            self._base.skip(place, warning(Code.UNCHECKED, "unread-group", **about))
            return found

    def _overridden(self, written: Written, extra: str, group: str) -> Iterator[Entry]:
        """Yield what is left of a requirement after uv's overrides and exclusions."""
        name, file = name_in(written.text), self._file
        for text in self._overrides.applied([written.text], file.name, file.project.version):
            if name_in(text) != name or name in self._excluded:
                continue
            key = written.extra or written.group or "dependencies"
            if text != written.text:
                key = "override-dependencies"
            for entry in self._entries([text], key):
                yield from self._with_origins(entry, [written.extra, extra], [written.group, group])

    def _entries(self, texts: Iterable[str], key: str) -> Iterator[Entry]:
        for text in texts:
            place = self._place_of(text, key)
            try:
                entry = entries.requirement(text, place)
                yield origins.located(entry, entry.url, self._document.path.parent)
            except ValueError:
                self._base.skip(
                    place, warning(Code.UNCHECKED, "not-a-requirement", found=text, why="")
                )

    def _place_of(self, text: str, key: str) -> Place:
        spellings = "[-_.]+".join(map(re.escape, key.split("-")))
        start = self._document.find(rf"""(?i)^\s*["']?{spellings}["']?\s*=""").line
        # Quotes inside a marker may be escaped in the file.
        return self._document.find(rf"""["']{re.escape(text.partition(";")[0])}["';]""", start)

    def _from_poetry(self, needs: Dependencies, wanted: list[Any]) -> Iterator[Entry]:
        for name, value in needs.items():
            place = self._document.find(rf"""^\s*["']?{re.escape(name)}["']?\s*=""")
            for origin in _origins(value) if name != "python" else ():
                if origin.optional and canonicalize_name(name) not in wanted:
                    continue
                text = f"{name}[{','.join(origin.extras)}]{to_specifier(origin.version)}"
                entry = entries.requirement(text, place)
                entry = origins.with_source(entry, origin, self._document.path.parent)
                pythons = re.findall(r"([<>=!~]+)([^,]+)", to_specifier(origin.python))
                markers = [f"python_version {sign} '{version}'" for sign, version in pythons]
                if origin.platform:
                    markers.append(f"sys_platform == '{origin.platform}'")
                marker = all_of([origin.markers, *markers])
                yield replace(entry, marker=marker, sources=self._named(origin.source))

    def _with_origins(self, entry: Entry, extras: list[str], groups: list[str]) -> Iterator[Entry]:
        """Yield one entry for each source that may apply, and one for where none does."""
        extra = next(filter(None, extras), "")
        for source, owner in self._file.sources_of(entry.name, extra, groups):
            folder = self._shown(owner.folder)
            if source.workspace:
                try:
                    member = owner.member(entry.name, source.workspace)
                except BadInput:
                    yield replace(entry, url=LOCAL)
                    return
                folder = self._shown(member.folder)
                source = msgspec.structs.replace(source, path=".")
            based = origins.with_source(entry, source, folder)
            marker = source.marker or source.markers
            yield replace(
                based,
                marker=all_of([entry.marker, marker]),
                sources=self._named(source.index or source.source),
            )
            if not marker:
                return
        yield entry

    def _shown(self, folder: Path) -> Path:
        """Spell a folder as the file's own path is spelled."""
        return self._document.path.parent / os.path.relpath(folder, self._file.folder)

    def _named(self, label: str) -> Sources | None:
        index = self._file.index_named(label) if label else None
        if index is None or not index.url:
            return None
        if index.is_flat:
            return Sources(links=(self._address(index),))
        return Sources(index=self._address(index))

    def _address(self, index: UvIndex) -> str:
        return origins.index_address(
            index.url, self._shown(Path(index.folder or self._file.folder))
        )

    def _shared_sources(self) -> Sources:
        sources = Sources()
        for file in dict.fromkeys((self._file, self._file.workspace.root)):
            for index in file.indexes:
                if index.explicit and not index.default:
                    continue
                if index.is_flat:
                    sources |= Sources(links=(self._address(index),))
                elif index.default:
                    sources |= Sources(sources.index or self._address(index))
                else:
                    sources |= Sources(extra_indexes=(self._address(index),))
        return sources

    def _dynamic(self) -> list[Entry]:
        if "dependencies" not in self._file.project.dynamic or self._poetry.dependencies:
            return []
        place = self._document.find(r"^\s*dynamic\s*=")
        files = (self._file.tool.setuptools.dynamic.dependencies or Files()).file
        if not files:
            self._base.skip(place, note(Code.UNCHECKED, "dynamic"))
        install = PipInstall(self._base, self._document.path.parent.joinpath)
        for name in [files] if isinstance(files, str) else files:
            install.read_arguments(["-r", name], lambda _: place)
        return install.entries


def _origins(value: str | Source | list[Source]) -> list[Source]:
    if isinstance(value, str):
        return [Source(version=value)]
    return value if isinstance(value, list) else [value]
