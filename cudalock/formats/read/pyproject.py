"""This module reads pyproject.toml with uv's, Poetry's and PDM's tables, one variant at a time."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from msgspec import to_builtins
from packaging.dependency_groups import resolve_dependency_groups
from packaging.utils import canonicalize_name

from cudalock.findings import Code, note, warning
from cudalock.formats.read import entries, origins, pixi_toml
from cudalock.formats.read.documents import Document
from cudalock.formats.read.listing import Entry, Listing, Sources, all_of
from cudalock.formats.read.poetry_versions import to_specifier
from cudalock.formats.read.requirements import PipInstall
from cudalock.spec.pyproject_tables import Dependencies, Files, Pyproject, Source, UvIndex


def read(document: Document, table: dict[str, Any]) -> list[Listing]:
    file = document.shaped(table, Pyproject, "pyproject.toml")
    listings = _Reader(document, file).listings()
    pixi = table.get("tool", {}).get("pixi")
    return pixi_toml.read(document, pixi, listings) if pixi else listings


class _Reader:
    def __init__(self, document: Document, file: Pyproject) -> None:
        self._document, self._file = document, file
        self._uv, self._poetry = file.tool.uv, file.tool.poetry
        self._indexes = [*self._uv.index] + [
            UvIndex(each.url, each.name, explicit=each.priority == "explicit")
            for each in (*self._poetry.source, *file.tool.pdm.source)
        ]
        python = self._poetry.dependencies.get("python")
        self._base = Listing(
            document.name,
            sources=self._shared_sources(),
            requires_python=file.project.requires_python
            or (to_specifier(python) if isinstance(python, str) else ""),
        )

    def listings(self) -> list[Listing]:
        file, poetry = self._file, self._poetry
        extras = [*file.project.optional_dependencies, *poetry.extras]
        groups = [
            *file.dependency_groups,
            *poetry.group,
            *(["dev"] * bool(self._uv.dev_dependencies)),
        ]
        choices = [("", ""), *(("extra", n) for n in extras), *(("group", n) for n in groups)]
        self._base.entries += self._dynamic()
        return [self._variant(kind, name) for kind, name in dict.fromkeys(choices)]

    def _variant(self, kind: str, name: str) -> Listing:
        extra, group = (name if kind == wanted else "" for wanted in ("extra", "group"))
        texts = [(text, "dependencies") for text in self._file.project.dependencies]
        members = self._group(group) if group else self._extra(extra)
        texts += self._with_own_extras(members, {extra})
        found = [*self._base.entries, *self._requirements(texts)]
        wanted = [canonicalize_name(text) for text in self._poetry.extras.get(extra, ())]
        found += self._from_poetry(self._poetry.dependencies, wanted)
        if group in self._poetry.group:
            found += self._from_poetry(self._poetry.group[group].dependencies, wanted)
        found = [placed for entry in found for placed in self._with_origins(entry, extra, group)]
        limits = [(text, "constraint-dependencies") for text in self._uv.constraint_dependencies]
        found += [replace(entry, is_constraint=True) for entry in self._requirements(limits)]
        texts = [(text, "override-dependencies") for text in self._uv.override_dependencies]
        overrides = [
            placed
            for entry in self._requirements(texts)
            for placed in self._with_origins(entry, extra, group)
        ]
        for override in overrides:
            found = [
                replace(override, marker=all_of([e.marker, override.marker]), sources=e.sources)
                if e.name == override.name
                else e
                for e in found
            ]
        active = [canonicalize_name(extra)]
        found = [replace(e, marker=entries.with_extras(e.marker, active)) for e in found]
        # A source also holds for a name that only a member of the workspace depends on.
        named = {entry.name for entry in (*found, *overrides)}
        for other in self._uv.sources if any(entry.is_local for entry in found) else ():
            entry = Entry("pypi", canonicalize_name(other), self._document.find(r"uv\.sources"))
            if entry.name not in named:
                overrides += [e for e in self._with_origins(entry, extra, group) if e.url]
        variant = f"{kind} {name}".strip()
        return replace(self._base, entries=found, variant=variant, overrides=tuple(overrides))

    def _extra(self, name: str) -> list[tuple[str, str]]:
        """Return an extra's requirements, each with the key that it is under."""
        return [(text, name) for text in self._file.project.optional_dependencies.get(name, ())]

    def _group(self, name: str) -> list[tuple[str, str]]:
        groups = self._file.dependency_groups
        texts = [(item, key) for key in groups for item in groups[key] if isinstance(item, str)]
        # packaging respells a requirement, whose line could then not be found, so it gets numbers.
        numbered = {
            key: [
                str(texts.index((item, key))) if isinstance(item, str) else to_builtins(item)
                for item in items
            ]
            for key, items in groups.items()
        }
        found = [(text, name) for text in self._uv.dev_dependencies if name == "dev"]
        try:
            members = resolve_dependency_groups(numbered, name) if name in groups else ()
        except ExceptionGroup as errors:
            place = self._document.find(r"^\[dependency-groups")
            self._base.skip(
                place, warning(Code.UNCHECKED, "unread-group", name=name, why=errors.exceptions[0])
            )
            return found
        return [*(texts[int(number)] for number in members), *found]

    def _with_own_extras(
        self, texts: list[tuple[str, str]], seen: set[str]
    ) -> Iterator[tuple[str, str]]:
        """Replace each requirement on the project itself with those of the extras that it names."""
        for text, key in texts:
            own = re.fullmatch(r"([\w.-]+)\s*\[(.*)\]", text)
            if not own or canonicalize_name(own[1]) != canonicalize_name(self._file.project.name):
                yield text, key
                continue
            for extra in map(str.strip, own[2].split(",")):
                if extra not in seen:
                    seen.add(extra)
                    yield from self._with_own_extras(self._extra(extra), seen)

    def _requirements(self, texts: list[tuple[str, str]]) -> Iterator[Entry]:
        for text, key in texts:
            start = self._document.find(rf"""^\s*["']?{re.escape(key)}["']?\s*=""").line
            # Quotes inside a marker may be escaped in the file.
            place = self._document.find(rf"""["']{re.escape(text.partition(";")[0])}["';]""", start)
            try:
                entry = entries.requirement(text, place)
                yield origins.located(entry, entry.url, self._document.path.parent)
            except ValueError:
                self._base.skip(
                    place, warning(Code.UNCHECKED, "not-a-requirement", found=text, why="")
                )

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
                markers += [f"sys_platform == '{origin.platform}'"] if origin.platform else []
                marker = all_of([origin.markers, *markers])
                yield replace(entry, marker=marker, sources=self._named(origin.source))

    def _with_origins(self, entry: Entry, extra: str, group: str) -> Iterator[Entry]:
        """Yield one entry for each of uv's sources that may apply, and one for where none does."""
        rest: list[Entry] = [entry]
        for name, value in self._uv.sources.items():
            for origin in _origins(value) if canonicalize_name(name) == entry.name else ():
                if origin.extra not in ("", extra) or origin.group not in ("", group):
                    continue
                base = origins.with_source(entry, origin, self._document.path.parent)
                marker = all_of([entry.marker, origin.marker])
                yield replace(base, marker=marker, sources=self._named(origin.index))
                rest = rest if origin.marker else []
        yield from rest

    def _named(self, name: str) -> Sources | None:
        urls = (index.url for index in self._indexes if name and index.name == name)
        return next((Sources(index=url) for url in urls), None)

    def _shared_sources(self) -> Sources:
        uv = self._uv
        shared = [i for i in self._indexes if i.url and not i.explicit]
        extra = (*uv.extra_index_url, *(index.url for index in shared if not index.default))
        default = next((index.url for index in shared if index.default), uv.index_url)
        return Sources(default, extra, tuple(uv.find_links))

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
