"""This module tells which entries of a lock the user asked for, and in which words."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from cudalock.errors import BadInput
from cudalock.formats import read
from cudalock.formats.read.listing import Entry, Listing
from cudalock.inventory.files.builder import may_be
from cudalock.inventory.files.environments import FileEnvironment

# These are the files that a lock is made from. A first `resolve` prefers such a lock's versions.
_MANIFESTS = {
    "poetry.lock": ("pyproject.toml",),
    "pixi.lock": ("pixi.toml", "pyproject.toml"),
}


def manifest_of(environment: FileEnvironment) -> Listing | None:
    """Return the same variant of the file that lies beside the lock and was its input."""
    lock = environment.listings[0]
    for name in _MANIFESTS.get(Path(lock.file).name, ()):
        try:
            listings = read.read(Path(lock.file).with_name(name))[0]
        except BadInput:
            continue
        for listing in listings:
            if listing.variant == lock.variant and listing.platform in ("", lock.platform):
                return listing if listing.entries else None
    return None


def as_requested(locked: Sequence[Entry], requested: Sequence[Entry]) -> dict[Entry, Entry]:
    """Map each direct entry to the requirement on it. It keeps the lock's address or commit."""
    if not requested:
        return {entry: entry for entry in _roots(locked)}
    found = {}
    for entry in locked:
        own = [r for r in requested if (r.ecosystem, r.name) == (entry.ecosystem, entry.name)]
        fitting = [r for r in own if entry.ecosystem == "conda" or may_be(entry, r.specifier)]
        # An override can take a package out of the range that was asked for.
        for asked in (fitting or own)[:1]:
            is_editable = entry.is_editable or asked.is_editable
            found[entry] = replace(
                asked, place=entry.place, url=entry.url, is_editable=is_editable, marker=""
            )
    return found


def _roots(locked: Sequence[Entry]) -> list[Entry]:
    """Return those that nothing depends on, and one of each cycle that they do not reach."""
    by_name = {canonicalize_name(entry.name): entry for entry in locked}
    needed = {name for entry in locked for name in entry.depends}
    roots: list[Entry] = []
    reached: set[str] = set()
    for entry in sorted(locked, key=lambda entry: canonicalize_name(entry.name) in needed):
        if canonicalize_name(entry.name) not in reached:
            roots.append(entry)
            names = [*entry.depends]
            for name in names:
                if name not in reached and name in by_name:
                    reached.add(name)
                    names += by_name[canonicalize_name(name)].depends
    return roots
