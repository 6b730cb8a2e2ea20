"""These rules say whether every CUDA soname and symbol that the binaries need is there."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass

from cudalock.classify.tags import conda_tag
from cudalock.findings import Code, Finding, note, phrase, worded
from cudalock.inventory import Inventory, Package
from cudalock.manifests import link_names
from cudalock.manifests.links import Library, links_of
from cudalock.rules.link_errors import LinkError, first_with, graded, is_cuda_library

Facts = Mapping[Package, list[Library]]


@dataclass(frozen=True)
class Coverage:
    libraries: int
    symbols: int
    # Packages that use or provide CUDA, and whose symbols were not compared.
    unchecked: tuple[str, ...]


def known_facts(inventory: Inventory) -> dict[Package, list[Library]]:
    """Return what the manifests know of the inventory's binaries."""
    if not (inventory.target.is_linux and inventory.uses_cuda):
        return {}
    links, facts = links_of(inventory.catalog), {}
    for package in cuda_packages(inventory):
        names = [package.name]
        if package.ecosystem == "conda":
            names += link_names.conventions().conda_parts.get(package.name, ())
        keys = (
            (package.ecosystem, name, package.version, inventory.target.platform, variant)
            for variant in _variants(inventory, package)
            for name in names
        )
        rows = [links.rows[key] for key in keys if key in links.rows]
        if libraries := [library for row in rows for library in links.libraries(row)]:
            facts[package] = libraries
    return facts


def cuda_packages(inventory: Inventory) -> list[Package]:
    shared = {row.component for row in link_names.conventions().libraries}
    packages = [package for package, build in inventory.builds if build.uses_cuda]
    for name, providers in inventory.providers.items():
        if name in shared:
            packages += [provider.package for provider in providers]
    return list(dict.fromkeys(packages))


def _variants(inventory: Inventory, package: Package) -> list[str]:
    build, release = package.build, inventory.release
    if package.ecosystem == "pypi":
        # Another index can have other binaries under the same version.
        return [""] if build is None or build.index == "pypi" else []
    if build:
        return [conda_tag(build.source).variant]
    return ["", str(release.major)] if release else [""]


def _pairs(
    inventory: Inventory, facts: Facts
) -> Iterator[tuple[Package, Library, str, Package | None, Library | None]]:
    """Pair each need of a CUDA library with the copy that meets it, preferring the package's own.

    A leftover of another major is a fault of its own, so it counts only where nothing else does.
    """
    majors = None, inventory.release and inventory.release.major
    copies: dict[str, dict[Package, Library]] = {}
    for package in sorted(facts, key=lambda owner: inventory.major_of(owner) not in majors):
        for library in facts[package]:
            copies.setdefault(library.soname, {})[package] = library
    for package, libraries in facts.items():
        for library in libraries:
            for soname in filter(link_names.component_of, library.needed):
                owners = copies.get(soname, {})
                owner = package if package in owners else next(iter(owners), None)
                yield package, library, soname, owner, owners[owner] if owner else None


def _is_loaded_by_framework(inventory: Inventory, companion: Package, component: str) -> bool:
    parent = inventory.catalog.companion_of(companion.name)
    return any(
        component in limit.renamed_copies
        for package, build in inventory.builds
        if (package.ecosystem, package.name) == ("pypi", parent)
        for limit in inventory.catalog.limits(package.name, package.version, build.platform)
    )


def _link_errors(inventory: Inventory, facts: Facts, *, complete: bool) -> Iterator[LinkError]:
    for package, library, soname, owner, copy in _pairs(inventory, facts):
        if copy:
            if missing := library.imports.get(soname, frozenset()) - copy.exports:
                yield LinkError(package, library.path, soname, tuple(sorted(missing)), owner)
            continue
        component = link_names.component_of(soname) or ""
        if _is_loaded_by_framework(inventory, package, component):
            continue
        others = [provider.package for provider in inventory.providers.get(component, ())]
        # The rules on builds already report a known need, and a build for another major.
        build, release = package.build, inventory.release
        is_reported = build and (
            build.needs.get(component) == soname
            or (release and build.major not in (None, release.major))
        )
        if (others or complete) and all(other in facts for other in others) and not is_reported:
            yield LinkError(package, library.path, soname, provider=next(iter(others), None))


def unlinked(
    inventory: Inventory,
    facts: Facts | None = None,
    *,
    complete: bool = False,
    optional: Container[tuple[Package, str]] = (),
) -> Iterator[Finding]:
    """Unless the inventory is `complete`, a component that it lacks may be installed anyway."""
    facts = known_facts(inventory) if facts is None else facts
    examined = [(package, library.path) for package in facts for library in facts[package]]
    errors = _link_errors(inventory, facts, complete=complete)
    for found, severity in graded(inventory, errors, examined, optional):
        about = found.fields | {"fix": fix(inventory, found)}
        if found.symbols:
            yield worded(severity, Code.MISSING_SYMBOL, "lacked", **about)
        elif found.provider:
            yield worded(severity, Code.MISSING_LIBRARY, "lacked", **about)
        else:
            yield worded(severity, Code.MISSING_LIBRARY, "nothing-has", **about)


def absent_from_libraries(inventory: Inventory) -> Iterator[tuple[Package, str]]:
    """Yield each soname that a package of NVIDIA's libraries links, and that nothing has."""
    facts = known_facts(inventory)
    for found in _link_errors(inventory, facts, complete=True):
        is_needed = not (found.provider or link_names.is_optional(found.path))
        if is_needed and is_cuda_library(inventory, found.package):
            yield found.package, found.soname


def fix(inventory: Inventory, found: LinkError) -> str:
    if found.symbols and (version := first_with(inventory, found)):
        return phrase("newer-provider", link=found, version=version)
    if found.provider:
        return phrase("build-for-provider", link=found)
    component = inventory.catalog.components[link_names.component_of(found.soname) or ""]
    return phrase("add-provider", component=component)


def opened_by_name(inventory: Inventory, facts: Facts) -> Iterator[Finding]:
    for package, build in inventory.builds:
        if build.needs and facts.get(package) == []:
            yield note(Code.UNCHECKED, "opened-by-name", package=package)


def coverage(inventory: Inventory, facts: Facts | None = None) -> Coverage:
    facts = known_facts(inventory) if facts is None else facts
    symbols = sum(
        len(needer.imports.get(soname, ()))
        for _, needer, soname, _, copy in _pairs(inventory, facts)
        if copy
    )
    # A framework that only opens its libraries by name has no symbols to compare.
    unchecked = [
        package.name
        for package in cuda_packages(inventory)
        if not facts.get(package) and not _is_headers_only(inventory, package)
    ]
    return Coverage(sum(map(len, facts.values())), symbols, tuple(sorted(unchecked)))


def _is_headers_only(inventory: Inventory, package: Package) -> bool:
    """Tell whether the manifests have read it and found no library, as with some NVTX releases."""
    key = package.ecosystem, package.name, package.version, inventory.target.platform, ""
    has_parts = package.name in link_names.conventions().conda_parts
    return not (package.build or has_parts) and key in links_of(inventory.catalog).rows
