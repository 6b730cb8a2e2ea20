"""These rules name what the files leave open, so that it is not taken for checked."""

from collections.abc import Iterator

from cudalock.findings import Code, Finding, Severity, note, warning, worded
from cudalock.implied import Strength
from cudalock.inventory import Inventory
from cudalock.inventory.files.builder import InventoryBuilder
from cudalock.manifests.known_requirements import of_conda_build
from cudalock.manifests.schema import Build, ToolkitRelease
from cudalock.model import numbers
from cudalock.rules import hardware, implied_bounds

# The findings that say there is nothing to check require this.
ANY_CUDA_PACKAGE = "a CUDA package"


def libraries(builder: InventoryBuilder) -> Iterator[Finding]:
    catalog, named = builder.catalog, {entry.name for entry in builder.environment.entries}
    for entry in builder.of("conda"):
        is_cuda = entry.name in catalog.naming.conda_toolkits or catalog.conda_components(
            entry.name
        )
        if is_cuda and not entry.version:
            yield entry.mark(note(Code.UNCHECKED, "unpinned-conda", package=entry))
    for entry in (e for e in builder.of("pypi") if e.completeness == "open" and e.name in named):
        if catalog.wheel_component(entry.name):
            if not entry.version:
                yield entry.mark(note(Code.UNCHECKED, "unpinned-wheel", package=entry))
        elif catalog.wheel_major(entry.name) and not catalog.framework_with_part(entry.name):
            yield entry.mark(note(Code.UNCHECKED, "unknown-cuda-wheel", package=entry))


def open_bounds(builder: InventoryBuilder, inventory: Inventory) -> Iterator[Finding]:
    """Warn where a range lets pip go past a bound that no metadata states."""
    newest_python = max(map(numbers, builder.environment.pythons))
    said = set()
    for package, requirement, other in implied_bounds.bounded(inventory):
        wanted = requirement.specifier
        # One pin answers every package that has this bound.
        if (requirement.name, wanted) in said:
            continue
        if other is None or other.ecosystem != "pypi" or other.version:
            continue
        is_cap = wanted.startswith("<") and requirement.strength == Strength.CERTAIN
        if not (is_cap and other.may_be(wanted) and other.may_be(wanted.replace("<", ">=", 1))):
            continue
        first_python = inventory.catalog.first_python_beyond(requirement.name + wanted)
        if newest_python >= numbers(first_python):
            said.add((requirement.name, wanted))
            about = implied_bounds.fields_of_bound(package, requirement, other)
            yield other.mark(warning(Code.ABI_MISMATCH, "open-bound", **about))


def unlisted_bounds(builder: InventoryBuilder, inventory: Inventory) -> Iterator[Finding]:
    """Warn where conda will add, unbounded, a package that the build cannot take the newest of."""
    for package, build in inventory.builds:
        if package.ecosystem != "conda" or not (package.is_open and package.version):
            continue
        release = build.package, package.version, builder.platform
        for each in of_conda_build(builder.catalog, *release, build.source):
            if not inventory.find(each.name):
                about = {"package": package, "name": each.name, "required": each.specifier}
                yield package.mark(warning(Code.ABI_MISMATCH, "unlisted-bound", **about))


def open_compilers(inventory: Inventory) -> Iterator[Finding]:
    """Warn where pip's newest NVRTC would give the driver PTX that it cannot read."""
    catalog = inventory.catalog
    wheels = [p.package for p in inventory.providers.get("nvrtc", ()) if not p.version]
    if not (wheels and inventory.target.driver):
        return
    for package, build in inventory.gpu_builds:
        framework = catalog.framework_of(build.package)
        if not (framework and framework.ptx_to_driver and package.ecosystem == "pypi"):
            continue
        releases = catalog.releases_within(str(build.major)) if build.major else []
        allowed = [r for r in releases if wheels[0].may_be(f"=={r.components.get('nvrtc', '0')}")]
        fitting = [r for r in allowed if _is_read_by_driver(inventory, r, build)]
        if fitting and fitting[0] != allowed[0]:
            about = {"package": package, "name": wheels[0].name, "required": fitting[0].series}
            yield package.mark(warning(Code.DRIVER_TOO_OLD, "open-nvrtc", **about))


def _is_read_by_driver(inventory: Inventory, release: ToolkitRelease, build: Build) -> bool:
    findings = hardware.fit(inventory.catalog, release, inventory.target, build, listed=True)
    return all(finding.code != Code.DRIVER_TOO_OLD for finding in findings)


def nothing_to_check(builder: InventoryBuilder, inventory: Inventory) -> Iterator[Finding]:
    catalog, entries = builder.catalog, builder.entries.values()
    is_open = not entries or any(entry.completeness == "open" for entry in entries)
    has_framework = any(catalog.framework_by_any_name(e.ecosystem, e.name) for e in entries)
    has_extension = any(facts.is_for_the_gpu for _, facts in inventory.extensions)
    if not (builder.environment.image or builder.environment.entries):
        # An empty export is a slip, while many a pyproject.toml only has its tools' settings.
        is_project = builder.environment.listings[0].file.endswith("pyproject.toml")
        severity: Severity = "note" if is_project else "warning"
        yield worded(severity, Code.UNCHECKED, "empty", required=ANY_CUDA_PACKAGE)
    elif is_open and not (has_framework or inventory.providers or has_extension):
        yield note(Code.UNCHECKED, "no-cuda", required=ANY_CUDA_PACKAGE)
