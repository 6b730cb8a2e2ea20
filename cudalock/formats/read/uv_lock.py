"""This module reads uv.lock, a graph whose edges have markers, for each extra and group."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import msgspec
from msgspec import Struct

from cudalock.formats.read import entries, origins, universal
from cudalock.formats.read.documents import Document
from cudalock.formats.read.listing import Entry, Listing, Sources, holds
from cudalock.model import Target


class _Edge(Struct):
    name: str
    version: str = ""
    source: dict[str, str] = {}
    marker: str = ""
    extra: list[str] = []


class _Requirement(Struct):
    name: str
    specifier: str = ""
    marker: str = ""
    extras: list[str] = []
    index: str = ""
    git: str = ""
    url: str = ""
    path: str = ""
    directory: str = ""
    editable: str = ""


class _Metadata(Struct, rename="kebab"):
    requires_dist: list[_Requirement] = []
    requires_dev: dict[str, list[_Requirement]] = {}


class _Package(Struct, rename="kebab"):
    name: str
    version: str = ""
    source: dict[str, str] = {}
    resolution_markers: list[str] = []
    dependencies: list[_Edge] = []
    optional_dependencies: dict[str, list[_Edge]] = {}
    dev_dependencies: dict[str, list[_Edge]] = {}
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


class _Manifest(Struct):
    members: list[str] = []
    overrides: list[_Requirement] = []


class _Lock(Struct, rename="kebab"):
    package: list[_Package] = []
    requires_python: str = ""
    supported_markers: list[str] = []
    required_markers: list[str] = []
    manifest: _Manifest | None = None


@dataclass
class _Variant(Listing):
    nodes: dict[str, list[tuple[_Package, Entry]]] = field(default_factory=dict)
    roots: list[_Edge] = field(default_factory=list)
    # As markers spell them, such as extra-4-demo-gpu.
    active: tuple[str, ...] = ()

    def markers(self) -> set[str]:
        edges = list(self.roots)
        for package, _ in chain(*self.nodes.values()):
            edges += chain(package.dependencies, *package.optional_dependencies.values())
        return {edge.marker for edge in edges}

    def entries_for(self, target: Target) -> Iterator[Entry]:
        reached: dict[Entry, set[str]] = {}
        edges = list(self.roots)
        for edge in edges:
            if edge.marker and not holds(entries.with_extras(edge.marker, self.active), target):
                continue
            for package, entry in self.nodes.get(edge.name, ()):
                if edge.version in ("", package.version) and edge.source in ({}, package.source):
                    if entry not in reached:
                        edges += package.dependencies
                    extras = reached.setdefault(entry, set())
                    for extra in set(edge.extra) - extras:
                        edges += package.optional_dependencies.get(extra, ())
                    extras.update(edge.extra)
        found = (
            replace(e, extras=frozenset(extras)) if extras else e for e, extras in reached.items()
        )
        return iter(sorted(found, key=lambda entry: entry.place.line))


def read(document: Document, table: dict[str, Any]) -> list[Listing]:
    lock = document.shaped(table, _Lock, "uv.lock")
    nodes = defaultdict(list)
    places = document.table_places("package", len(lock.package))
    for package, place in zip(lock.package, places, strict=True):
        source = package.source
        entry = replace(
            entries.pinned(package.name, package.version, place),
            sources=Sources(index=source.get("registry", "")),
        )
        nodes[package.name].append((package, _with_source(document, entry, source)))
    overrides = lock.manifest.overrides if lock.manifest else []
    base = _Variant(
        document.name,
        nodes=nodes,
        requires_python=lock.requires_python,
        overrides=tuple(_requested(document, row) for row in overrides),
        is_lock=True,
    )
    variants = []
    for name, roots, active, metadata in _variants(lock):
        rows = [*metadata.requires_dist, *chain(*metadata.requires_dev.values())]
        # The edges say what this variant asks for, and the metadata in which words.
        asked = (
            replace(_requested(document, row), extras=frozenset(edge.extra), marker="")
            for edge in roots
            for row in [r for r in rows if r.name == edge.name] or [_Requirement(edge.name)]
        )
        variants.append(
            replace(base, variant=name, roots=roots, active=active, requested=tuple(asked))
        )
    return universal.by_platform(variants, [*lock.supported_markers, *lock.required_markers])


def _with_source(document: Document, entry: Entry, source: dict[str, str]) -> Entry:
    if git := source.get("git"):
        return replace(entry, url=origins.locked_git_address(git))
    addresses = map(source.get, ("url", "path", "directory", "editable", "virtual"))
    address, is_editable = next(filter(None, addresses), ""), bool(source.get("editable"))
    return origins.located(entry, address, document.path.parent, is_editable=is_editable)


def _requested(document: Document, row: _Requirement) -> Entry:
    entry = entries.requirement(f"{row.name}[{','.join(row.extras)}]{row.specifier}", document.at())
    entry = replace(entry, marker=row.marker, sources=Sources(row.index) if row.index else None)
    return _with_source(document, entry, msgspec.structs.asdict(row))


def _variants(lock: _Lock) -> Iterator[tuple[str, list[_Edge], tuple[str, ...], _Metadata]]:
    members = lock.manifest.members if lock.manifest else []
    projects = [
        package
        for package in lock.package
        if package.name in members or "." in map(package.source.get, ("virtual", "editable"))
    ]
    if not projects:
        # A script's lock has no project. Its roots are what nothing else depends on.
        needed = {edge.name for package in lock.package for edge in package.dependencies}
        roots = [
            _Edge(p.name, p.version, p.source, " or ".join(f"({m})" for m in p.resolution_markers))
            for p in lock.package
            if p.name not in needed
        ]
        yield "", roots, (), _Metadata()
    # The workspace's root comes first, as it is the one that `uv sync` installs.
    for project in sorted(projects, key=lambda project: "." not in project.source.values()):
        own = f"{project.name} " if len(projects) > 1 else ""
        yield own.strip(), project.dependencies, (), project.metadata
        kinds = {"extra": project.optional_dependencies, "group": project.dev_dependencies}
        for kind, choices in kinds.items():
            for name, edges in choices.items():
                token = f"{kind}-{len(project.name)}-{project.name}-{name}"
                roots = [*project.dependencies, *edges]
                yield f"{own}{kind} {name}", roots, (token,), project.metadata
