"""This module reads uv.lock, a graph whose edges have markers, for each extra and group."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from msgspec import Struct

from cudalock.formats.read import entries, universal
from cudalock.formats.read.documents import Document
from cudalock.formats.read.listing import Entry, Listing, Sources, holds
from cudalock.model import Target


class _Edge(Struct):
    name: str
    version: str = ""
    source: dict[str, str] = {}
    marker: str = ""
    extra: list[str] = []


class _Package(Struct, rename="kebab"):
    name: str
    version: str = ""
    source: dict[str, str] = {}
    resolution_markers: list[str] = []
    dependencies: list[_Edge] = []
    optional_dependencies: dict[str, list[_Edge]] = {}
    dev_dependencies: dict[str, list[_Edge]] = {}


class _Manifest(Struct):
    members: list[str] = []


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
            sources=Sources(index=source.get("registry") or source.get("url", "")),
            url=source.get("git", ""),
        )
        nodes[package.name].append((package, entry))
    base = _Variant(document.name, nodes=nodes, requires_python=lock.requires_python)
    variants = [
        replace(base, variant=name, roots=roots, active=active)
        for name, roots, active in _variants(lock)
    ]
    return universal.by_platform(variants, [*lock.supported_markers, *lock.required_markers])


def _variants(lock: _Lock) -> Iterator[tuple[str, list[_Edge], tuple[str, ...]]]:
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
        yield "", roots, ()
    for project in projects:
        own = f"{project.name} " if len(projects) > 1 else ""
        yield own.strip(), project.dependencies, ()
        kinds = {"extra": project.optional_dependencies, "group": project.dev_dependencies}
        for kind, choices in kinds.items():
            for name, edges in choices.items():
                token = f"{kind}-{len(project.name)}-{project.name}-{name}"
                yield f"{own}{kind} {name}", [*project.dependencies, *edges], (token,)
