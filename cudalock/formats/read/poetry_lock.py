"""This module reads poetry.lock. Each extra and group is one variant."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from msgspec import Struct
from packaging.utils import canonicalize_name

from cudalock.findings import Place
from cudalock.formats.read import entries, origins, universal
from cudalock.formats.read.documents import Document
from cudalock.formats.read.listing import Entry, Listing, Sources
from cudalock.formats.read.poetry_versions import to_specifier

_MAIN = "main"


class _Source(Struct):
    type: str = ""
    url: str = ""
    reference: str = ""
    resolved_reference: str = ""
    subdirectory: str = ""


class _File(Struct):
    file: str


class _Package(Struct):
    name: str
    version: str
    # Formats before 2.1 have neither groups nor markers.
    groups: list[str] = []
    markers: str | dict[str, str] = ""
    files: list[_File] = []
    source: _Source | None = None
    develop: bool = False
    dependencies: dict[str, Any] = {}


class _Metadata(Struct, rename="kebab"):
    python_versions: str = ""
    lock_version: str = ""


class _Lock(Struct):
    metadata: _Metadata
    package: list[_Package] = []
    extras: dict[str, list[str]] = {}


def read(document: Document, table: dict[str, Any]) -> list[Listing]:
    lock = document.shaped(table, _Lock, "poetry.lock")
    groups = sorted({group for package in lock.package for group in package.groups} - {_MAIN})
    choices = [("", "", _MAIN), *((f"extra {name}", name, _MAIN) for name in lock.extras)]
    choices += [(f"group {name}", "", name) for name in groups]
    places = document.table_places("package", len(lock.package))
    locked = [
        (package, _entry(document, package, place))
        for package, place in zip(lock.package, places, strict=True)
    ]
    python = to_specifier(lock.metadata.python_versions)
    return [
        replace(listing, entries=list(_chosen(lock, locked, extra, group, listing.platform)))
        for name, extra, group in choices
        for listing in universal.by_platform(
            [Listing(document.name, variant=name, requires_python=python, is_lock=True)]
        )
        # Without markers, what is installed on the other platforms cannot be told.
        if not listing.is_incidental or any(package.groups for package in lock.package)
    ]


def _entry(document: Document, package: _Package, place: Place) -> Entry:
    source, needs = package.source or _Source(), package.dependencies.items()
    always = (name for name, need in needs if not (isinstance(need, dict) and need.get("optional")))
    entry = entries.pinned(package.name, package.version, place)
    entry = replace(entry, depends=entries.dependency_names(always))
    if source.type == "git":
        revision = source.resolved_reference or source.reference
        return replace(entry, url=origins.git_address(source.url, revision, source.subdirectory))
    if source.type in ("directory", "file", "url"):
        return origins.located(entry, source.url, document.path.parent, is_editable=package.develop)
    return replace(entry, sources=Sources(index=source.url))


def _chosen(
    lock: _Lock, locked: list[tuple[_Package, Entry]], extra: str, group: str, platform: str
) -> Iterator[Entry]:
    named_by = {
        name: {canonicalize_name(text.split()[0]) for text in texts if text.strip()}
        for name, texts in lock.extras.items()
    }
    unwanted = set().union(*named_by.values()) - named_by.get(extra, set())
    for package, entry in locked:
        within = [name for name in package.groups or [_MAIN] if name in (_MAIN, group)]
        files = [row.file for row in package.files]
        if not within or platform not in entries.installable_on(files):
            continue
        if entry.name in unwanted and not package.groups:
            continue
        markers = package.markers
        marker = markers if isinstance(markers, str) else markers.get(within[0], "")
        yield replace(entry, marker=entries.with_extras(marker, [canonicalize_name(extra)]))
