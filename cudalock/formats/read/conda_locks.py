"""This module reads explicit files, conda-lock.yml and pixi.lock."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from msgspec import Struct

from cudalock.findings import Code, Place, warning
from cudalock.formats.read import entries
from cudalock.formats.read.documents import Document
from cudalock.formats.read.listing import Entry, Listing, Sources
from cudalock.formats.read.reports import stated_platform


def _add_conda(listing: Listing, url: str, place: Place) -> None:
    try:
        listing.entries.append(entries.conda_url(url, place))
    except ValueError as error:
        listing.skip(
            place, warning(Code.UNCHECKED, "not-an-address", found=entries.excerpt(url), why=error)
        )


def _wheel(name: str, version: str, url: str, place: Place) -> Entry:
    entry = entries.pinned(name, version, place)
    if entries.file_name(url).endswith(".whl"):
        # The file's name has the local version, which the lock's own field can lack.
        entry = entries.pinned(name, entries.file_name(url).partition("-")[2].split("-")[0], place)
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
        groups[str(row.platform), row.category].append(entry)
    return [
        Listing(
            document.name,
            found if category == "main" else [*groups.get((platform, "main"), ()), *found],
            variant="" if category == "main" else f"category {category}",
            platform=platform,
        )
        for (platform, category), found in groups.items()
    ]


class _Reference(Struct):
    conda: str = ""
    pypi: str = ""


class _PixiEnvironment(Struct):
    packages: dict[str, list[_Reference]] = {}


class _PixiPackage(Struct):
    name: str = ""
    version: str = ""
    # Up to format 5 the address is `url` or `path`; later it is `pypi`.
    url: str = ""
    path: str = ""
    pypi: str = ""


class _PixiPlatform(Struct):
    name: str
    subdir: str = ""


class _PixiLock(Struct):
    environments: dict[str, _PixiEnvironment]
    packages: list[_PixiPackage] = []
    platforms: list[_PixiPlatform] = []


def read_pixi(document: Document, value: Any) -> list[Listing]:
    lock = document.shaped(value, _PixiLock, "pixi.lock")
    by_address = {row.pypi or row.url or row.path: row for row in lock.packages}
    subdirs = {row.name: row.subdir for row in lock.platforms}
    listings = []
    for name, environment in lock.environments.items():
        for platform, references in environment.packages.items():
            variant = f"environment {name}" if len(lock.environments) > 1 else ""
            listing = Listing(
                document.name, variant=variant, platform=str(subdirs.get(platform) or platform)
            )
            for reference in references:
                place = document.place_of(reference.conda or reference.pypi)
                if reference.conda:
                    _add_conda(listing, reference.conda, place)
                elif reference.pypi:
                    row = by_address.get(reference.pypi, _PixiPackage())
                    package = row.name or entries.file_name(reference.pypi).partition("-")[0]
                    listing.entries.append(_wheel(package, row.version, reference.pypi, place))
            listings.append(listing)
    return listings
