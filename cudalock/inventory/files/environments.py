"""This module turns files that are given together into the environments that they can install."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from cudalock.errors import BadInput
from cudalock.formats.read.listing import Entry, Image, Listing, Sources
from cudalock.formats.read.universal import GLIBC, PYTHONS
from cudalock.lockfile import Environment
from cudalock.model import PLATFORMS, Target, numbers, series_of

ENVIRONMENT_LIMIT = 1000
# Packages that exist for one platform only, and so give away where an export was made.
_PLATFORM_OF = {
    "vc": "win-64",
    "ucrt": "win-64",
    "vs2015_runtime": "win-64",
    "pywin32": "win-64",
    "appnope": "osx-arm64",
}


@dataclass(frozen=True)
class StatedMachine:
    """This is what the options say, in normal form. Empty values are left to the files."""

    python: str = ""
    platform: str = ""
    driver: str = ""
    gpus: tuple[str, ...] = ()


@dataclass(frozen=True)
class FileEnvironment:
    listings: tuple[Listing, ...]
    target: Target
    entries: tuple[Entry, ...]
    # Every Python for which the files give these entries.
    pythons: tuple[str, ...]
    is_incidental: bool
    # Otherwise its Pythons are only those that the files allow.
    states_its_python: bool = False

    @property
    def variant(self) -> str:
        return ", ".join(dict.fromkeys(filter(None, (it.variant for it in self.listings))))

    @property
    def sources(self) -> Sources:
        return reduce(or_, (listing.sources for listing in self.listings))

    @property
    def channels(self) -> list[str]:
        return [name for listing in self.listings for name in listing.channels]

    @property
    def image(self) -> Image | None:
        return next((listing.image for listing in self.listings if listing.image), None)

    @property
    def lock(self) -> Environment | None:
        return next((listing.lock for listing in self.listings if listing.lock), None)


def environments(
    files: Sequence[list[Listing]], machine: StatedMachine
) -> Iterator[FileEnvironment]:
    for group in _groups(files, machine.platform):
        platform = machine.platform or _platform(group)
        if platform not in PLATFORMS:
            yield FileEnvironment(group, Target("", platform, GLIBC), (), (), is_incidental=False)
            continue
        driver = machine.driver or next((it.driver for it in group if it.driver), None)
        gpus = machine.gpus or next((it.gpus for it in group if it.gpus), ())
        stated = [listing.is_incidental for listing in group if listing.platform]
        is_incidental = bool(stated) and all(stated) and not machine.platform
        if is_incidental or platform.startswith("osx"):
            # The driver and GPUs are those of a machine of another platform.
            driver, gpus = None, ()
        glibc = next((listing.glibc for listing in group if listing.glibc), GLIBC)
        by_entries: dict[tuple[Entry, ...], list[Target]] = {}
        stated_python = machine.python or _stated_python(group)
        for python in [stated_python] if stated_python else _allowed_pythons(group):
            target = Target(python, platform, glibc, driver, gpus)
            found = tuple(entry for listing in group for entry in listing.entries_for(target))
            by_entries.setdefault(found, []).append(target)
        for found, targets in by_entries.items():
            pythons = tuple(target.python for target in targets)
            about = found, pythons, is_incidental, bool(stated_python)
            yield FileEnvironment(group, targets[0], *about)


def _groups(files: Sequence[list[Listing]], platform: str) -> list[tuple[Listing, ...]]:
    """Combine one listing of each file. Platforms must agree, and so must shared variants."""
    names = [{listing.variant for listing in file} for file in files]

    def fit(position: int, one: Listing, other_position: int, other: Listing) -> bool:
        if one.platform and other.platform and one.platform != other.platform:
            return False
        shared = names[position] & names[other_position]
        return (
            one.variant == other.variant
            or shared <= {""}
            or not {one.variant, other.variant} & shared
        )

    groups: list[tuple[Listing, ...]] = [()]
    for position, file in enumerate(files):
        groups = [
            (*group, listing)
            for group in groups
            for listing in file
            if not platform or listing.platform in ("", platform)
            if all(fit(position, listing, *earlier) for earlier in enumerate(group))
        ]
        if not groups:
            covers = ", ".join(dict.fromkeys(listing.platform for listing in file))
            message = f"{file[0].file} is for {covers}, not {platform or 'the earlier files'}"
            raise BadInput(message, "Check it by itself, for a platform that it covers.")
        if len(groups) > ENVIRONMENT_LIMIT:
            message = f"these files make more than {ENVIRONMENT_LIMIT} environments"
            raise BadInput(message, "Check fewer at a time, or give --platform.")
    return groups


def _platform(group: tuple[Listing, ...]) -> str:
    hints = (
        _PLATFORM_OF.get(entry.name, "")
        for listing in group
        for entry in listing.entries
        if not entry.marker and (entry.is_installed or entry.build)
    )
    return next(filter(None, (*(listing.platform for listing in group), *hints)), PLATFORMS[0])


def _conda_pythons(group: tuple[Listing, ...]) -> list[Entry]:
    return [
        entry
        for listing in group
        for entry in listing.entries
        if (entry.ecosystem, entry.name) == ("conda", "python")
    ]


def _stated_python(group: tuple[Listing, ...]) -> str:
    versions = [entry.version for entry in _conda_pythons(group)]
    versions += [listing.python for listing in group]
    return next((series_of(version) for version in versions if len(numbers(version)) >= 2), "")


def _allowed_pythons(group: tuple[Listing, ...]) -> list[str]:
    try:
        ranges = [listing.requires_python for listing in group]
        ranges += [entry.specifier for entry in _conda_pythons(group) if not entry.version]
        allowed = SpecifierSet(",".join(ranges))
    except InvalidSpecifier:
        allowed = SpecifierSet()
    usable = [name for name in PYTHONS if not (allowed & f"=={name}.*").is_unsatisfiable()]
    return usable or list(PYTHONS)
