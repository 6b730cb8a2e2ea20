"""This module reads explicit files, conda-lock.yml and pixi.lock."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import Struct

from cudalock.findings import Code, Place, warning
from cudalock.formats.read import entries, origins
from cudalock.formats.read.documents import Document
from cudalock.formats.read.listing import Entry, Listing, Sources
from cudalock.formats.read.reports import stated_platform


def _add_conda(listing: Listing, url: str, place: Place, depends: Iterable[str] = ()) -> None:
    try:
        entry = entries.conda_url(url, place)
        listing.entries.append(replace(entry, depends=entries.dependency_names(depends)))
    except ValueError as error:
        listing.skip(
            place, warning(Code.UNCHECKED, "not-an-address", found=entries.excerpt(url), why=error)
        )


def _wheel(name: str, version: str, url: str, place: Place, indexes: Iterable[str] = ()) -> Entry:
    entry = entries.pinned(name, version, place)
    if entries.file_name(url).endswith(".whl"):
        # The file's name has the local version, which the lock's own field can lack.
        entry = entries.pinned(name, entries.file_name(url).partition("-")[2].split("-")[0], place)
    if url.startswith("git+"):
        return replace(entry, url=origins.locked_git_address(url))
    # These locks give a wheel that was asked for by URL in the same way as one from an index.
    is_from_an_index = url.startswith(tuple(indexes)) or "/packages/" in url
    if url.startswith("direct+") or origins.is_path(url) or not is_from_an_index:
        return origins.located(entry, url.removeprefix("direct+"), Path(place.file).parent)
    return replace(entry, sources=Sources(index=url))


def read_explicit(document: Document) -> list[Listing]:
    listing = Listing(document.name, platform=stated_platform(document))
    for number, line in enumerate(map(str.strip, document.lines), 1):
        # conda-lock renders its wheels as comments.
        if line.startswith("# pip ") and " @ " in line:
            name, _, url = line.removeprefix("# pip ").partition(" @ ")
            listing.entries.append(_wheel(name, "", url, document.at(number)))
        elif line and not line.startswith(("#", "@")):
            _add_conda(listing, line, document.at(number))
            subdir = line.split("/")[-2:][0]
            if subdir.startswith(("linux-", "win-", "osx-")) and "/" in line:
                listing.platform = listing.platform or subdir
    return [listing]


class _Locked(Struct):
    name: str
    version: str
    manager: str
    platform: str
    url: str = ""
    category: str = "main"
    dependencies: dict[str, str] | str = ""


class _CondaLock(Struct):
    package: list[_Locked]


def read_conda_lock(document: Document, value: Any) -> list[Listing]:
    groups: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for row in document.shaped(value, _CondaLock, "conda-lock file").package:
        place = document.place_of(row.name)
        if row.manager != "conda":
            entry = _wheel(row.name, row.version, row.url, place)
        else:
            try:
                entry = entries.conda_url(row.url, place)
            except ValueError:
                entry = entries.conda_package(row.name, row.version, "", "", place)
        entry = replace(entry, depends=entries.dependency_names(row.dependencies))
        groups[str(row.platform), row.category].append(entry)
    return [
        Listing(
            document.name,
            found if category == "main" else [*groups.get((platform, "main"), ()), *found],
            variant="" if category == "main" else f"category {category}",
            platform=platform,
            is_lock=True,
        )
        for (platform, category), found in groups.items()
    ]


class _Reference(Struct):
    conda: str = ""
    pypi: str = ""


class _PixiEnvironment(Struct):
    packages: dict[str, list[_Reference]] = {}
    indexes: list[str] = []


class _PixiPackage(Struct):
    name: str = ""
    version: str = ""
    # Up to format 5 the address is `url` or `path`; later it is `pypi` or `conda`.
    url: str = ""
    path: str = ""
    pypi: str = ""
    conda: str = ""
    editable: str = ""
    depends: list[str] = []
    requires_dist: list[str] = []


class _PixiPlatform(Struct):
    name: str
    subdir: str = ""


class _PixiLock(Struct):
    environments: dict[str, _PixiEnvironment]
    packages: list[_PixiPackage] = []
    platforms: list[_PixiPlatform] = []


def read_pixi(document: Document, value: Any) -> list[Listing]:
    lock = document.shaped(value, _PixiLock, "pixi.lock")
    by_address = {row.pypi or row.conda or row.url or row.path: row for row in lock.packages}
    subdirs = {row.name: row.subdir for row in lock.platforms}
    listings = []
    for name, environment in lock.environments.items():
        for platform, references in environment.packages.items():
            variant = f"environment {name}" if len(lock.environments) > 1 else ""
            subdir = str(subdirs.get(platform) or platform)
            listing = Listing(document.name, variant=variant, platform=subdir, is_lock=True)
            for reference in references:
                place = document.place_of(reference.conda or reference.pypi)
                row = by_address.get(reference.conda or reference.pypi, _PixiPackage())
                if reference.conda:
                    _add_conda(listing, reference.conda, place, row.depends)
                elif url := reference.pypi:
                    package = row.name or entries.file_name(url).partition("-")[0]
                    entry = _wheel(package, row.version, url, place, environment.indexes)
                    depends = entries.dependency_names(row.requires_dist)
                    is_editable = row.editable == "true"
                    listing.entries.append(replace(entry, depends=depends, is_editable=is_editable))
            listings.append(listing)
    return listings
