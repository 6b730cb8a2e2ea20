"""This module follows known packages to what they bring, as vLLM brings torch and torch triton."""

from collections.abc import Iterable
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.classify.tags import local_variant, variants_in
from cudalock.findings import Code, error
from cudalock.formats.read import entries
from cudalock.formats.read.listing import Entry
from cudalock.inventory.files.builder import InventoryBuilder, may_be
from cudalock.inventory.files.indexes import sources_of
from cudalock.manifests.dependants import DEPENDANTS, Dependant, releases_of
from cudalock.model import numbers


def add_dependencies(builder: InventoryBuilder) -> None:
    """Follow the pins first, since their requirements limit pip's choice of the other releases."""
    if builder.platform != "linux-64" or builder.has_only_constraints:
        return
    known = builder.catalog.store.parts(DEPENDANTS)
    followed: set[str] = set()
    while waiting := [e for e in builder.of("pypi") if e.name in known and e.name not in followed]:
        entry = next((each for each in waiting if each.version), waiting[0])
        followed.add(entry.name)
        if not _is_as_on_pypi(builder, entry):
            continue
        releases = releases_of(builder.catalog, entry.name)
        fitting = list(SpecifierSet(entry.specifier).filter(releases))
        if entry.version and fitting:
            _require(builder, entry, _requirements(entry, releases[fitting[-1]]))
        elif fitting and entry.completeness == "open":
            _follow_range(builder, entry, {version: releases[version] for version in fitting})


def _is_as_on_pypi(builder: InventoryBuilder, entry: Entry) -> bool:
    """Tell whether PyPI's metadata holds. A framework's CUDA variants differ only in libraries."""
    if entry.url or builder.entry_of(entry.name, from_conda=True):
        return False
    if not builder.catalog.variant_index_of(entry.name):
        return "+" not in entry.version
    variants = [local_variant(entry.version), *variants_in(sources_of(builder, entry).urls)]
    return all(variant.startswith("cu") for variant in variants if variant)


def _requirements(entry: Entry, row: Dependant) -> list[Entry]:
    return [entries.requirement(text, entry.place) for text in row.requires]


def _follow_range(builder: InventoryBuilder, entry: Entry, releases: dict[str, Dependant]) -> None:
    """pip takes the newest release that suits the Python and what else is asked for."""
    python = _newest_python(builder)
    for version in sorted(releases, key=Version, reverse=True):
        required = _requirements(entry, releases[version])
        if numbers(releases[version].python) > python or _conflicts(builder, required):
            continue
        # versions.py chooses a framework's release.
        is_a_framework = builder.catalog.framework_of(entry.name) is not None
        if not is_a_framework and builder.guess_release(entry.name, version):
            entry = builder.require(replace(entry, version=version, specifier=f"=={version}"))
            _require(builder, entry, required)
        else:
            common = _brought_by_all(entry, releases.values())
            _require(builder, entry, [Entry("pypi", name, entry.place) for name in common])
        return


def _brought_by_all(entry: Entry, rows: Iterable[Dependant]) -> list[str]:
    names = [{each.name for each in _requirements(entry, row)} for row in set(rows)]
    return sorted(set.intersection(*names))


def _newest_python(builder: InventoryBuilder) -> tuple[int, ...]:
    """Return the newest Python of the files for which their pinned frameworks have wheels."""
    pythons = list(builder.environment.pythons)
    for entry in builder.written:
        key = entry.name, entry.version.partition("+")[0], builder.platform
        if build := builder.catalog.builds.get(key):
            pythons = list(filter(build.has_wheel_for, pythons)) or pythons
    return max(map(numbers, pythons))


def _conflicts(builder: InventoryBuilder, required: Iterable[Entry]) -> list[tuple[Entry, Entry]]:
    """Return each requirement that the files rule out, with the entry that does so."""
    found = []
    for wanted in required:
        there = builder.entries.get(("pypi", wanted.name))
        if there and not may_be(there, wanted.specifier):
            found.append((wanted, there))
    return found


def _require(builder: InventoryBuilder, entry: Entry, required: list[Entry]) -> None:
    overridden = {
        name
        for listing in builder.environment.listings
        for name in (*listing.excluded, *(each.name for each in listing.overrides))
    }
    required = [each for each in required if each.name not in overridden]
    for wanted, there in _conflicts(builder, required):
        if _stops_the_install(builder, entry, there):
            # Its other requirements would only repeat this fault, under names not in the file.
            about = {"package": entry, "required": wanted, "found": there}
            builder.report(entry, error(Code.UNSATISFIABLE, "dependant", **about))
            return
        required.remove(wanted)
    for wanted in required:
        # A list of what is installed is not added to.
        is_there = ("pypi", wanted.name) in builder.entries
        if is_there or (entry.completeness == "open" and not builder.entry_of(wanted.name)):
            if not is_there:
                builder.brought_by[wanted.name] = entry.name
            builder.require(wanted)


def _stops_the_install(builder: InventoryBuilder, entry: Entry, there: Entry) -> bool:
    """Another framework than was asked for is always a fault. Other conflicts often still work."""
    framework = builder.catalog.framework_of(there.name)
    if framework and not framework.optional:
        return True
    is_one_command = builder.environment.image is None and entry.place.file == there.place.file
    return is_one_command and entry.completeness == "open" and not entry.is_installed
