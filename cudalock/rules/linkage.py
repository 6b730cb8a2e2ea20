"""These rules put each package of an inventory before the link judge, and weigh what it says."""

from collections.abc import Iterator
from dataclasses import dataclass

from cudalock.findings import Code, Finding, Severity, note
from cudalock.inventory import Inventory, Package
from cudalock.inventory.providers import LinkView
from cudalock.linking import judge
from cudalock.linking.facts import LinkFacts, Part, names_in
from cudalock.linking.judge import LinkFault
from cudalock.linking.machine import Machine
from cudalock.manifests import link_names
from cudalock.rules import extension_fit
from cudalock.rules.link_words import BrokenLink, finding_of
from cudalock.rules.policy import Policy


@dataclass(frozen=True)
class Coverage:
    libraries: int
    symbols: int
    # Packages that use or provide CUDA, and whose symbols were not compared.
    unchecked: tuple[str, ...]


def broken_links(
    inventory: Inventory, *, complete: bool, with_optional: bool = False
) -> Iterator[BrokenLink]:
    """Yield the judge's errors for the parts that each package needs in order to load.

    An extension's part that does not fit the toolkit release or the machine has another finding.
    """
    view, fits = LinkView(inventory, complete=complete), extension_fit.fits(inventory)
    machine = extension_fit.machine_of(inventory)
    for package, facts in view.facts.items():
        parts = list(facts.parts)
        if package in fits:
            parts = fits[package].parts
        for part in parts:
            if with_optional or not part.is_optional:
                yield from _of_part(inventory, view, machine, package, part)


def _of_part(
    inventory: Inventory, view: LinkView, machine: Machine, package: Package, part: Part
) -> Iterator[BrokenLink]:
    own = view.supplier(package)
    for error in judge.unmet_of_part(part, view.providers, machine, own):
        link = BrokenLink(view.package_of(own), error, None)
        if error.supplier:
            link = BrokenLink(link.package, error, view.package_of(error.supplier))
        if not _is_loaded_by_a_framework(inventory, link, part):
            yield link


def _is_loaded_by_a_framework(inventory: Inventory, link: BrokenLink, part: Part) -> bool:
    """Some frameworks load copies of CUDA's libraries that no row lists."""
    component = link_names.component_of(link.soname)
    if not component or link.fault not in (LinkFault.ABSENT, LinkFault.OTHER_SONAME):
        return False
    if inventory.self_contained and any(needs.frameworks for needs in part.alternatives):
        return True
    parent = inventory.catalog.companion_of(link.package.name)
    return any(
        component in limit.renamed_copies
        for package, build in inventory.builds
        if (package.ecosystem, package.name) == ("pypi", parent)
        for limit in inventory.catalog.limits(package.name, package.version, build.platform)
    )


def unlinked(inventory: Inventory, policy: Policy, *, complete: bool) -> Iterator[Finding]:
    """Yield one finding for each package and library, or for all the libraries that it lacks.

    Unless the inventory is `complete`, a package that it lacks may be installed anyway.
    """
    groups: dict[object, list[tuple[BrokenLink, Severity]]] = {}
    for link in broken_links(inventory, complete=complete):
        if severity := _severity(inventory, policy, link, complete=complete):
            groups.setdefault(_group_of(link), []).append((link, severity))
    for alike in groups.values():
        link, severity = max(alike, key=lambda pair: len(pair[0].symbols))
        sonames = list(dict.fromkeys(each.soname for each, _ in alike))
        yield link.package.mark(finding_of(inventory, link, severity, sonames))


def _group_of(link: BrokenLink) -> object:
    is_for_all_libraries = link.fault in (LinkFault.UNVERSIONED, LinkFault.GLIBC, LinkFault.UNKNOWN)
    if link.fault == LinkFault.ABSENT and link.package.is_extension:
        is_for_all_libraries = link_names.component_of(link.soname) is not None
    if link_names.is_other_library(link.soname):
        return link.package, link.fault, link.provider
    return link.package, link.fault, "" if is_for_all_libraries else link.soname


def _severity(
    inventory: Inventory, policy: Policy, link: BrokenLink, *, complete: bool
) -> Severity | None:
    """Return None for what is no finding of this rule."""
    if link.fault == LinkFault.UNVERSIONED:
        # A lock of ours has the links made.
        return None if policy.is_exact else "warning"
    if link.fault == LinkFault.UNKNOWN:
        # For CUDA's libraries, the coverage names what was not compared.
        return "warning" if complete and link_names.host_of(link.soname) else None
    if link.fault not in (LinkFault.ABSENT, LinkFault.OTHER_SONAME):
        return "error"
    if link_names.host_of(link.soname):
        return "note" if complete else None
    if link_names.component_of(link.soname):
        return _severity_without_cuda_library(inventory, policy, link, complete=complete)
    if link.provider is None:
        # The lock lists it among what the system must have.
        return None
    # A wheel may find the other version on the system.
    is_whole = complete or link.package.is_installed
    return "error" if is_whole and link.provider.ecosystem == link.package.ecosystem else "warning"


def _severity_without_cuda_library(
    inventory: Inventory, policy: Policy, link: BrokenLink, *, complete: bool
) -> Severity | None:
    component = link_names.component_of(link.soname) or ""
    build, release = link.package.build, inventory.release
    # The rules on builds already report a known need, and a build for another major.
    if build and build.needs.get(component) == link.soname:
        return None
    if build and release and build.major not in (None, release.major):
        return None
    if link.provider:
        return "error"
    if not complete or (component in inventory.system.components and not policy.is_exact):
        return None
    is_hoped_for = link.package.is_extension and not (policy.is_exact or inventory.system.is_known)
    return "warning" if is_hoped_for else "error"


def system_libraries(inventory: Inventory) -> Iterator[tuple[Package, str]]:
    """Yield the other libraries that extensions need, and that no package is known to have."""
    for link in broken_links(inventory, complete=True):
        is_lacking = link.fault in (LinkFault.ABSENT, LinkFault.OTHER_SONAME)
        if is_lacking and link_names.is_other_library(link.soname):
            yield link.package, link.soname


def opened_by_name(inventory: Inventory) -> Iterator[Finding]:
    view = LinkView(inventory, complete=True)
    for package, build in inventory.builds:
        if build.needs and package in view.facts and not view.holds_files(package):
            yield note(Code.UNCHECKED, "opened-by-name", package=package)


def coverage(inventory: Inventory) -> Coverage:
    """Count the binaries that are or link a CUDA library, and the symbols that were compared."""
    view = LinkView(inventory, complete=True)
    supplied = {soname for facts in view.facts.values() for soname in facts.exports}
    libraries, symbols = 0, 0
    for facts in view.facts.values():
        for needs in facts.all_needs():
            if facts.is_of_the_stack or needs.cuda_sonames:
                libraries += 1
            symbols += sum(len(names_in(needs.imports[n])) for n in supplied & needs.imports.keys())
    unchecked = [
        package.name
        for package in view.cuda_packages
        if not (view.holds_files(package) or _is_headers_only(package, view.facts.get(package)))
    ]
    return Coverage(libraries, symbols, tuple(sorted(unchecked)))


def _is_headers_only(package: Package, facts: LinkFacts | None) -> bool:
    """Tell whether it was read and has no library, as with some NVTX releases.

    A framework with none opens its libraries by name, and has no symbols to compare.
    """
    has_parts = package.name in link_names.conventions().conda_parts
    return facts is not None and not (package.build or has_parts)
