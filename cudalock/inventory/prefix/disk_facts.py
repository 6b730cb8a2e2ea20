"""This module reads the link facts of an installation's packages from their files."""

from collections.abc import Collection
from dataclasses import replace

from cudalock.inventory import Inventory, Package
from cudalock.inventory.prefix.processes import Processes, Step, needs_cuda
from cudalock.linking.extension_rows import extensions_of
from cudalock.linking.facts import LinkFacts
from cudalock.linking.sources import Artifact, FactSources, is_of_the_stack
from cudalock.manifests import link_names
from cudalock.manifests.extensions import shows_signs
from cudalock.model import numbers


def with_link_facts(
    inventory: Inventory, processes: Processes, optional: Collection[str]
) -> Inventory:
    """Read in full only the packages that can have a fault, or that those link.

    The `optional` packages are those that a lock knows to be free not to load.
    """
    contents, catalog = processes.contents, inventory.catalog
    sources = FactSources(catalog, inventory.target.platform)
    needed = {package: _needed(processes, package) for package in inventory.packages}
    askers = [p for p in inventory.packages if _has_needs(inventory, processes, p, needed[p])]
    linked = {soname for package in askers for soname in needed[package]}

    def facts_of(package: Package) -> LinkFacts | None:
        installed, paths = contents.installed[package], processes.binaries.get(package, {}).values()
        names = {path.rpartition("/")[2] for path in installed.libraries}
        is_stack = is_of_the_stack(catalog, package.ecosystem, package.name)
        # Of conda's ordinary libraries, only the names count.
        is_supplier = (is_stack or package.ecosystem == "pypi") and not linked.isdisjoint(names)
        if package in askers or is_supplier:
            artifact = Artifact(package.ecosystem, package.name, package.version)
            facts = sources.on_disk(artifact, installed.requires, installed.root, paths)
        elif is_stack or names:
            facts = LinkFacts(is_of_the_stack=is_stack)
        else:
            return None
        if package.name in optional:
            facts = facts.as_optional()
        return facts.with_files(installed.libraries)

    packages = tuple(replace(package, facts=facts_of(package)) for package in inventory.packages)
    return replace(inventory, packages=packages)


def _needed(processes: Processes, package: Package) -> set[str]:
    """Return the sonames that a package's binaries link, and that it does not hold."""
    files = processes.binaries.get(package, {})
    held = {path.rpartition("/")[2] for path in processes.contents.installed[package].libraries}
    return {soname for file in files for soname in file.dynamic.needed} - held


def _has_needs(
    inventory: Inventory, processes: Processes, package: Package, needed: set[str]
) -> bool:
    files = processes.binaries.get(package, {})
    if any(needs_cuda(file.dynamic) for file in files) or any(map(link_names.host_of, needed)):
        return True
    if not files or package.ecosystem == "conda":
        return False
    if is_of_the_stack(inventory.catalog, package.ecosystem, package.name):
        return False
    requires = processes.contents.installed[package].requires
    if shows_signs(package.name, *requires):
        return True
    if extensions_of(inventory.catalog).has_needs(package.name):
        return True
    numpy = inventory.find("numpy")
    if numpy and numbers(numpy.version) >= (2,) and "numpy" in requires:
        return True
    others = filter(link_names.is_other_library, needed)
    return not all(map(link_names.is_common_library, others))


def from_the_host(inventory: Inventory, processes: Processes, steps: list[Step]) -> frozenset[str]:
    """Return the needed sonames for which the loader takes a file from outside the environment."""
    contents = processes.contents
    loaded = [each for step in steps for each in step.load.new]
    others = {
        soname
        for _, facts in inventory.extensions
        for needs in facts.all_needs()
        for soname in needs.other_sonames
    }
    loaded += filter(None, map(processes.search, sorted(others)))
    found = set()
    for each in loaded:
        own = contents.own.get(each.soname, ())
        if not (contents.owner(each) or any(map(each.location.samefile, own))):
            found |= {each.name, each.soname}
    return frozenset(found)
