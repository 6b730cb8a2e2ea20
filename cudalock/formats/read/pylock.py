"""This module reads pylock.toml. Each extra and dependency group is one variant."""

from dataclasses import replace
from typing import Any

from packaging.pylock import Package, Pylock, PylockValidationError

from cudalock.findings import Place
from cudalock.formats.read import entries, origins, universal
from cudalock.formats.read.documents import Document, bad_file
from cudalock.formats.read.listing import Entry, Listing, Sources


def read(document: Document, table: dict[str, Any]) -> list[Listing]:
    try:
        lock = Pylock.from_dict(table)
    except PylockValidationError as error:
        problem = f"not a valid pylock.toml: {error}"
        raise bad_file(
            document.at(), problem, "Write it again with the tool that made it."
        ) from None
    places = document.table_places("packages", len(lock.packages))
    found = [_entry(document, *pair) for pair in zip(lock.packages, places, strict=True)]
    choices = {"": ""} | {f"extra {name}": name for name in lock.extras or ()}
    choices |= {f"group {name}": name for name in lock.dependency_groups or ()}
    variants = [
        Listing(
            document.name,
            [
                replace(
                    e, marker=entries.with_extras(e.marker, [name, *(lock.default_groups or ())])
                )
                for e in found
            ],
            variant,
            requires_python=str(lock.requires_python or ""),
            is_lock=True,
        )
        for variant, name in choices.items()
    ]
    listings = universal.by_platform(variants, [str(marker) for marker in lock.environments or ()])
    # `pip lock` writes no markers; the wheels then show which platform it ran on.
    everywhere = [
        entries.installable_on([entries.file_name(w.name or w.url or w.path or "") for w in wheels])
        for package in lock.packages
        if (wheels := package.wheels) and not (package.marker or package.sdist)
    ]
    usable = [
        it for it in listings if all(it.platform in found for found in everywhere)
    ] or listings
    if all(listing.is_incidental for listing in usable):
        return [replace(listing, is_incidental=False) for listing in usable]
    return usable


def _entry(document: Document, package: Package, place: Place) -> Entry:
    address = next((file.url for file in package.wheels or () if file.url), "")
    names = (str(other.get("name", "")) for other in package.dependencies or ())
    entry = replace(
        entries.pinned(package.name, str(package.version or ""), place),
        marker=str(package.marker or ""),
        sources=Sources(index=package.index or address),
        depends=entries.dependency_names(names),
    )
    folder = document.path.parent
    if vcs := package.vcs:
        url = vcs.url or (folder / (vcs.path or "")).resolve().as_uri()
        address = origins.git_address(url, vcs.commit_id, vcs.subdirectory or "")
        return replace(entry, url=vcs.type + address.removeprefix("git"))
    if tree := package.directory:
        return origins.located(entry, tree.path, folder, is_editable=bool(tree.editable))
    archive = package.archive
    return origins.located(entry, (archive.url or archive.path or "") if archive else "", folder)
