"""This module tells which release of a framework pip takes, where the file gives a range."""

from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.classify import pins
from cudalock.classify.tags import variants_in
from cudalock.findings import Code, error, note
from cudalock.formats.read.listing import Entry
from cudalock.inventory.files.builder import InventoryBuilder, may_be
from cudalock.inventory.files.indexes import sources_of
from cudalock.manifests.schema import Framework


def settle(builder: InventoryBuilder, entry: Entry, framework: Framework) -> Entry:
    """Return the entry with a version, if only one fits or if the builder is guessing."""
    if entry.version or entry.url:
        return entry
    catalog = builder.catalog
    # pip backtracks over what releases declare, and over nothing else.
    companions = (e for e in builder.of("pypi") if catalog.companion_of(e.name) == framework.name)
    ranges = [pins.framework_range(catalog, other.name, other.version) for other in companions]
    allowed = SpecifierSet(",".join([entry.specifier, *ranges]))
    fitting = list(allowed.filter(_known_versions(builder, entry), prereleases=True))
    if parent := builder.entry_of(framework.companion_of):
        fitting = _for_its_framework(builder, entry, parent, fitting)
    newest = max(fitting, key=Version, default="")
    # Only an exact pin between companions rules out releases that are newer than the manifests.
    ranges.append(pins.framework_range(catalog, entry.name, newest))
    if not (len(fitting) == 1 and any(text.startswith("==") for text in ranges)):
        # A companion follows its framework, which has its own finding if it is open.
        if not framework.companion_of:
            builder.report(entry, note(Code.UNCHECKED, "unpinned-framework", package=entry))
        if not (newest and builder.assume(f"{entry.name} {newest}", is_release=True)):
            return entry
    return builder.require(replace(entry, version=newest, specifier=f"=={newest}"))


def _for_its_framework(
    builder: InventoryBuilder, entry: Entry, parent: Entry, versions: list[str]
) -> list[str]:
    """Return those of a companion's versions that suit its framework, and report if none does."""
    ranges = {each: pins.framework_range(builder.catalog, entry.name, each) for each in versions}
    fitting = [each for each in versions if may_be(parent, ranges[each])]
    # A range with no cap may be met by a release that is newer than the manifests.
    is_capped = not may_be(entry, ">=9999")
    if versions and not fitting and is_capped:
        wanted = ranges[max(versions, key=Version)]
        about = {"package": entry, "required": parent.name + wanted, "found": parent}
        builder.report(entry, error(Code.COMPANION_MISMATCH, "no-pair", **about))
    return fitting


def _known_versions(builder: InventoryBuilder, entry: Entry) -> list[str]:
    catalog, name, pythons = builder.catalog, entry.name, builder.environment.pythons
    builds = (build for build in catalog.builds_named(name) if build.platform == builder.platform)
    known = [build.version for build in builds if any(map(build.has_wheel_for, pythons))]
    only = "".join(variants_in([sources_of(builder, entry).index]))
    if not (only.startswith("cu") and catalog.variant_index_of(name)):
        return known
    return [v for v in known if any(r.variant == only for r in pins.index_builds(catalog, name, v))]
