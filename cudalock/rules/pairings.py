"""Faults that `resolve` never lets arise, so the shared rules do not look for them."""

from collections.abc import Iterator
from fnmatch import fnmatch

from cudalock.findings import Code, Finding
from cudalock.formats.read.listing import Entry
from cudalock.inventory import Inventory
from cudalock.inventory.files.survey import Survey, may_be
from cudalock.inventory.files.versions import parent_range
from cudalock.manifests.dependencies import dependencies
from cudalock.model import numbers


def faults(survey: Survey, inventory: Inventory) -> Iterator[Finding]:
    yield from _companions(survey)
    yield from _undeclared_bounds(survey)
    yield from _leftovers(survey, inventory)
    yield from _beside_own_copies(survey, inventory)


def _is_like_a_wheel(survey: Survey, entry: Entry) -> bool:
    """conda-forge builds each package against its own choice of the others."""
    if entry.ecosystem == "pypi":
        return not (entry.url.startswith(("git", "file")) or survey.excludes_wheels)
    build = survey.packages["conda", entry.name].build
    return bool(build and build.source.startswith("py3."))


def _companions(survey: Survey) -> Iterator[Finding]:
    for name, releases in dependencies().companions.items():
        entry = survey.entry_of(name)
        parent = survey.entry_of(survey.catalog.frameworks[name].companion_of)
        if not (entry and parent):
            continue
        # What conda has already installed was a pair by its own metadata.
        is_open_pair = entry.ecosystem == "conda" and entry.coverage == "open"
        wanted = parent_range(name, entry.version)
        if _is_like_a_wheel(survey, parent if is_open_pair else entry) and not may_be(
            parent, wanted
        ):
            fitting = [v for v in releases if may_be(parent, parent_range(name, v))]
            other = f"{name} {fitting[-1]}, or " if fitting and parent.version else ""
            message = f"{entry} is built for {parent.name}{wanted}, not {parent}"
            fix = f"Use {other}{parent.name}{wanted}."
            yield entry.place.finding(Code.COMPANION_MISMATCH, "error", message, fix, parent.name)


def _undeclared_bounds(survey: Survey) -> Iterator[Finding]:
    for entry in survey.entries.values():
        package = survey.packages.get((entry.ecosystem, entry.name))
        if not (package and numbers(entry.version) and _is_like_a_wheel(survey, entry)):
            continue
        build = package.build
        name, source = (build.package, build.source) if build else (entry.name, "")
        for limit in survey.catalog.limits(name, entry.version, survey.platform):
            if not limit.requires or (limit.conda_build and not fnmatch(source, limit.conda_build)):
                continue
            needed, versions = limit.bound
            other = survey.entry_of(needed)
            code = (
                Code.COMPANION_MISMATCH
                if needed in survey.catalog.frameworks
                else Code.ABI_MISMATCH
            )
            message = f"{package} works only with {limit.requires}"
            fix = f"Pin {limit.requires}, or another release of {package.name}."
            if other and not may_be(other, versions):
                yield other.place.finding(code, "error", f"{message}, not {other}", fix, needed)
            elif other and _may_get_newer(survey, other, versions):
                message += f", and {other} allows a later one"
                yield other.place.finding(code, "warning", message, fix, needed)


def _may_get_newer(survey: Survey, entry: Entry, versions: str) -> bool:
    # NumPy 2, the one bound that this concerns in practice, needs Python 3.9.
    is_open = entry.ecosystem == "pypi" and not entry.version and versions.startswith("<")
    has_new_python = any(numbers(python) >= (3, 9) for python in survey.environment.pythons)
    return is_open and has_new_python and may_be(entry, versions.replace("<", ">=", 1))


def _leftovers(survey: Survey, inventory: Inventory) -> Iterator[Finding]:
    """pip leaves a framework's NVIDIA wheels behind when it replaces the framework."""
    catalog = survey.catalog
    owners = [p for p, build in inventory.builds if build.requires]
    if not owners and not inventory.builds:
        owners = [p for p, is_chosen in survey.cpu_builds if is_chosen and p.ecosystem == "pypi"]
    others = [p for p in inventory.packages if not catalog.wheel_component(p.name)]
    wanted = {build.major for _, build in inventory.builds} | set(map(inventory.major_of, others))
    unused = [
        package.name
        for package in inventory.packages
        if package.ecosystem == "pypi" and catalog.wheel_component(package.name)
        if inventory.major_of(package) not in wanted and not package.via
    ]
    # One such wheel is more likely another package's own, as NCCL is XGBoost's.
    if owners and len(unused) > (not inventory.builds):
        message = (
            f"{owners[0]} does not use {', '.join(unused)}; "
            f"an earlier {owners[0].name} may have left them behind"
        )
        fix = (
            "Remove them. In an installed environment, then reinstall the NVIDIA wheels that "
            "stay: the two sets share files."
        )
        yield Finding(Code.UNUSED_LIBRARY, "warning", message, fix, unused[0])


def _beside_own_copies(survey: Survey, inventory: Inventory) -> Iterator[Finding]:
    providers = inventory.providers.get("cublas", [])
    for package in survey.self_contained if providers else ():
        message = f"{package} holds its own CUDA libraries, and {providers[0]} is a second copy"
        fix = f"Remove {providers[0].package.name}, unless another package needs it."
        yield Finding(Code.DUPLICATE_LIBRARY, "warning", message, fix, package.name)
