"""This module works out what a later `pip install` must not add to a locked environment."""

import dataclasses
from collections.abc import Collection, Iterator

from packaging.version import Version

from cudalock.implied import Strength
from cudalock.indexes.cache import Cache
from cudalock.inventory import Inventory
from cudalock.linking.export_rows import exports_of
from cudalock.linking.extension_rows import extensions_of
from cudalock.lockfile import REVISION
from cudalock.manifests.schema import ToolkitRelease
from cudalock.model import numbers
from cudalock.rules import additions, hardware, implied_bounds


def bans(
    inventory: Inventory, release: ToolkitRelease | None, installed: Collection[str]
) -> list[str]:
    """Name the wheels that would bring a second copy, another major, or overwrite what is there."""
    catalog = inventory.catalog
    names = {
        name
        for group in catalog.naming.overwrite_each_other
        if any(member in installed for member in group)
        for name in group
    }
    if release:
        names |= {
            component.wheel_name(major)
            for component in catalog.components.values()
            for major in component.majors
            # From 13 on, the majors share a name.
            if component.wheel_name(major) != component.wheel_name(release.major)
            or component.name in inventory.providers
        }
        names |= {
            framework.binary_name(major)
            for framework in catalog.frameworks.values()
            for major in framework.majors
            if major != release.major
        }
        names |= {
            name
            for name in extensions_of(catalog).wheel_names
            if catalog.wheel_major(name) not in (None, release.major)
        }
    return sorted(names - set(installed))


def bounds(
    inventory: Inventory, release: ToolkitRelease | None, installed: Collection[str], cache: Cache
) -> list[str]:
    """Return ranges for what is absent now, so that it fits if it is added."""
    found = list(_limits(inventory))
    if release:
        found += [*_stack_bounds(inventory, release), *_additions(inventory, cache).items()]
    return sorted({f"{name}{versions}" for name, versions in found if name not in installed})


def _additions(inventory: Inventory, cache: Cache) -> dict[str, str]:
    """This judges thousands of releases, and depends only on the stack and the manifests."""
    stack = [p for p in inventory.packages if p.build or inventory.catalog.framework_of(p.name)]
    stack += [provider.package for found in inventory.providers.values() for provider in found]
    alone = dataclasses.replace(inventory, packages=tuple(dict.fromkeys(stack)))
    catalog = inventory.catalog
    edition = REVISION, catalog.store.edition(), sorted(exports_of(catalog).learned)
    key = repr((edition, alone.target, alone.release, sorted(map(repr, alone.packages))))
    return cache.remember("additions", key, dict[str, str], lambda: additions.ranges(alone))


def _limits(inventory: Inventory) -> Iterator[tuple[str, str]]:
    for package in inventory.packages:
        if package.ecosystem == "pypi":
            for each in implied_bounds.requirements_of(inventory, package):
                if each.specifier and each.strength == Strength.CERTAIN:
                    yield each.name, each.specifier


def _stack_bounds(inventory: Inventory, release: ToolkitRelease) -> Iterator[tuple[str, str]]:
    catalog, major = inventory.catalog, release.major
    caps = hardware.library_caps(catalog, inventory.target)
    for name, component in catalog.components.items():
        if name in inventory.providers or major not in component.majors:
            continue
        wheel, own = component.wheel_name(major), release.components.get(name)
        if own and component.kind == "tool":
            yield wheel, f">={own},<{numbers(own)[0] + 1}"
        elif own:
            # Unlike ==, this admits NVIDIA's post-releases.
            yield wheel, f"~={own}.0"
        elif name in caps:
            yield wheel, f"<{caps[name]}"
    for name in catalog.naming.follow_major:
        yield name, f"~={major}.0"
    # Refused its NVIDIA wheels, pip would fall back to a release that has the libraries inside.
    bundlers: dict[str, Version] = {}
    for build in catalog.bundling_builds(inventory.target.platform):
        newest = bundlers.get(build.package, Version("0"))
        bundlers[build.package] = max(Version(build.version), newest)
    yield from ((name, f">{version}") for name, version in bundlers.items())
