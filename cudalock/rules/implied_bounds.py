"""These rules hold packages to the requirements that they have and do not declare."""

from collections.abc import Iterator

from cudalock.findings import Code, Finding, Severity, phrase, worded
from cudalock.implied import ImpliedRequirement, Strength
from cudalock.inventory import Inventory, Package
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.known_requirements import known_requirements, of_conda_build
from cudalock.model import numbers
from cudalock.rules.pairings import is_like_a_wheel

_CODE_OF_SOURCE = {
    "proof": Code.IMPORT_FAILED,
    "imports": Code.IMPORT_FAILED,
    "compiler": Code.COMPILER_MISMATCH,
    "recipe": Code.SOURCE_BUILD,
    "sibling": Code.COMPANION_MISMATCH,
    "extra": Code.COMPANION_MISMATCH,
}


def code_of(catalog: Catalog, requirement: ImpliedRequirement) -> Code:
    """Return the code under which a breach is reported, and by which a spec accepts one."""
    if requirement.source == "manifest" and requirement.name in catalog.frameworks:
        return Code.COMPANION_MISMATCH
    return _CODE_OF_SOURCE.get(requirement.source, Code.ABI_MISMATCH)


def requirements_of(inventory: Inventory, package: Package) -> list[ImpliedRequirement]:
    """Return what the manifests, and the inventory itself, know the package to need."""
    if not numbers(package.version):
        return []
    catalog, platform = inventory.catalog, inventory.target.platform
    name = package.build.package if package.build else package.name
    is_rebuilt = not is_like_a_wheel(catalog, package)
    found = [*known_requirements(catalog, name, package.version, platform, is_rebuilt=is_rebuilt)]
    if package.ecosystem == "conda" and package.build and not is_rebuilt:
        found += of_conda_build(catalog, name, package.version, platform, package.build.source)
    for each in inventory.learned:
        if each.package in (name, package.name) and each.binds(each.package, package.version):
            found.append(each)
    return sorted(found, key=lambda each: each.strength, reverse=True)


def bounded(inventory: Inventory) -> Iterator[tuple[Package, ImpliedRequirement, Package | None]]:
    """Yield each package, one of its requirements, and the package that this is about."""
    for package in inventory.packages:
        for requirement in requirements_of(inventory, package):
            if requirement.ecosystem == "conda":
                other = inventory.by_name.get(("conda", requirement.name))
            else:
                other = inventory.find(requirement.name)
            yield package, requirement, other


def unmet(inventory: Inventory, *, complete: bool) -> Iterator[Finding]:
    """Yield the gravest breach between each two packages.

    Unless the inventory is `complete`, a package that it lacks may be installed anyway.
    """
    # Two conda packages can hold a distribution under names that differ from PyPI's.
    has_conda = any(package.ecosystem == "conda" for package in inventory.packages)
    reported = set()
    for package, requirement, other in bounded(inventory):
        if other:
            is_met = other.may_be(requirement.specifier)
        else:
            is_met = has_conda or not (complete and requirement.installs)
        if not is_met and (package, requirement.name) not in reported:
            reported.add((package, requirement.name))
            yield _breach(inventory.catalog, package, requirement, other)


def fields_of_bound(
    package: Package, requirement: ImpliedRequirement, other: Package
) -> dict[str, object]:
    """Return the values of a finding that is about the package which the requirement limits."""
    return {
        "package": requirement.name,
        "required": requirement.specifier,
        "found": other.version or other.specifier,
        "required_by": package,
        "other": other,
    }


def _severity(strength: Strength) -> Severity:
    if strength == Strength.CERTAIN:
        return "error"
    return "warning" if strength >= Strength.LIKELY else "note"


def _breach(
    catalog: Catalog, package: Package, requirement: ImpliedRequirement, other: Package | None
) -> Finding:
    severity, code = _severity(requirement.strength), code_of(catalog, requirement)
    if requirement.source == "manifest" and other:
        about = fields_of_bound(package, requirement, other)
        if code == Code.COMPANION_MISMATCH:
            finding = worded(severity, Code.COMPANION_MISMATCH, "undeclared-bound", **about)
        else:
            finding = worded(severity, Code.ABI_MISMATCH, "undeclared-bound", **about)
        return other.mark(finding)
    wanted = requirement.name + requirement.specifier
    found = other.requirement if other else ""
    message = phrase("unmet-need", package=package, need=requirement, wanted=wanted, found=found)
    if requirement.last_without:
        fix = phrase("step-back", need=requirement)
    else:
        fix = phrase("meet-the-need", wanted=wanted, need=requirement)
    finding = Finding(code, severity, message, fix, package.name, required=wanted, found=found)
    return package.mark(finding)
