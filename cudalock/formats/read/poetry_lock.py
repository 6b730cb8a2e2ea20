"""This module reads poetry.lock. Each extra and group is one variant."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from msgspec import Struct
from packaging.utils import canonicalize_name

from cudalock.formats.read import entries, universal
from cudalock.formats.read.documents import Document
from cudalock.formats.read.listing import Entry, Listing, Sources
from cudalock.formats.read.poetry_versions import to_specifier

_MAIN = "main"


class _Source(Struct):
    type: str = ""
    url: str = ""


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
        (package, entries.pinned(package.name, package.version, place))
        for package, place in zip(lock.package, places, strict=True)
    ]
    python = to_specifier(lock.metadata.python_versions)
    return [
        replace(listing, entries=list(_chosen(lock, locked, extra, group, listing.platform)))
        for name, extra, group in choices
        for listing in universal.by_platform(
            [Listing(document.name, variant=name, requires_python=python)]
        )
        # Without markers, what is installed on the other platforms cannot be told.
        if not listing.is_incidental or any(package.groups for package in lock.package)
    ]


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
        source = package.source or _Source()
        yield replace(
            entry,
            marker=entries.with_extras(marker, [canonicalize_name(extra)]),
            sources=Sources(index=source.url),
            url=source.url if source.type == "git" else "",
        )
