"""This module adds nVIDIA's wheels that an installer adds without the file naming them."""

from collections.abc import Mapping

from packaging.specifiers import SpecifierSet

from cudalock.findings import Code, note, warning
from cudalock.formats.read.listing import Entry
from cudalock.inventory import Package
from cudalock.inventory.files.builder import InventoryBuilder
from cudalock.manifests import demands
from cudalock.manifests.catalog import TOOLKIT_WHEEL
from cudalock.manifests.schema import Build, Framework
from cudalock.model import numbers


def add_required(
    builder: InventoryBuilder, entry: Entry, framework: Framework, build: Build
) -> None:
    """Add a framework's build, with the wheels that it requires."""
    catalog, package = builder.catalog, builder.add(entry, build)
    extras = build.extra_requires if entry.extras & set(framework.extras) else ()
    ranges = demands.component_ranges(catalog, (*build.requires, *extras))
    if not (ranges and build.major) or entry.completeness == "complete":
        return
    if entry.completeness == "loose":
        names = [catalog.components[name].wheel_name(build.major) for name in ranges]
        if any(("pypi", name) in builder.entries for name in names):
            return
        builder.report(
            entry,
            warning(Code.MISSING_LIBRARY, "wheels-not-listed", package=package, required=names),
        )
        if entry.is_installed:
            builder.add(entry)
            return
    floating = _add(builder, entry, package, ranges, build.major)
    if floating and not demands.toolkit_pins(catalog, build):
        if build.index == "pypi":
            builder.report(
                entry,
                note(Code.UNCHECKED, "floating-wheels", package=package, required=floating),
            )
        else:
            builder.report(entry, note(Code.UNCHECKED, "unknown-pins", build=build))


def add_toolkit_extras(builder: InventoryBuilder) -> None:
    entry = builder.entries.get(("pypi", TOOLKIT_WHEEL))
    if entry and entry.completeness == "open" and entry.version and entry.extras:
        text = f"{TOOLKIT_WHEEL}[{','.join(entry.extras)}]=={entry.version}"
        ranges = demands.component_ranges(builder.catalog, [text])
        _add(
            builder, entry, builder.packages["pypi", entry.name], ranges, numbers(entry.version)[0]
        )


def _add(
    builder: InventoryBuilder,
    parent: Entry,
    via: Package,
    ranges: Mapping[str, SpecifierSet],
    major: int,
) -> list[str]:
    """Add the wheels for these ranges, and return the titles of those whose version stays open."""
    floating = []
    implied = (
        other for name in ranges for other in builder.catalog.components[name].wheel_requires
    )
    for name, specifier in {**dict.fromkeys(implied, SpecifierSet()), **ranges}.items():
        component = builder.catalog.components[name]
        wheel, pin = component.wheel_name(major), demands.exact_pin(specifier) or ""
        present = builder.packages.get(("pypi", wheel))
        if present and present.version:
            # The rules say whether that version will do.
            continue
        entry = builder.require(Entry("pypi", wheel, parent.place, pin, str(specifier)))
        builder.add(entry, via=present.via if present else via)
        if not entry.version and component.kind != "independent":
            floating.append(component.title)
    return floating
