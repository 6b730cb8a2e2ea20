"""These rules say whether pip can install what the files name."""

from collections.abc import Iterator

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.findings import Code, Finding, error, warning
from cudalock.formats.read.listing import Entry
from cudalock.inventory import Inventory
from cudalock.inventory.files.builder import InventoryBuilder
from cudalock.inventory.files.indexes import sources_of
from cudalock.manifests.build_rows import build_rows
from cudalock.manifests.compilers import runs_nvcc
from cudalock.manifests.dependants import releases_of
from cudalock.manifests.recipes import recipe_for
from cudalock.rules.source_builds import framework_bounds


def source_builds(builder: InventoryBuilder) -> Iterator[Entry]:
    """Yield the entries whose setup.py will run against a framework, as no wheel is on offer."""
    for entry in builder.written:
        if entry.ecosystem != "pypi" or entry.is_installed or entry.completeness != "open":
            continue
        recipe = recipe_for(entry.name, is_direct=bool(entry.url))
        if recipe is None or not recipe.framework or runs_nvcc(entry.name):
            continue
        if not recipe.has_kernels_in(entry.version):
            continue
        may_be_a_wheel = ".whl" in entry.url or "+" in entry.version
        if not (may_be_a_wheel or sources_of(builder, entry).links):
            yield entry


def built_before_their_framework(builder: InventoryBuilder) -> Iterator[Finding]:
    """Warn where one pip command has to build a package against a framework that it installs."""
    if builder.environment.image or builder.has_only_constraints:
        return
    for entry in source_builds(builder):
        recipe = recipe_for(entry.name, is_direct=bool(entry.url))
        framework = builder.entries.get(("pypi", recipe.framework)) if recipe else None
        # A project's own tool has settings for this, which are not read.
        is_for_pip = not entry.place.file.endswith(".toml")
        if is_for_pip and framework and framework.place.file == entry.place.file:
            about = {"package": entry, "required": framework.name}
            yield entry.mark(warning(Code.SOURCE_BUILD, "before-its-framework", **about))


def beyond_their_framework(builder: InventoryBuilder, inventory: Inventory) -> Iterator[Finding]:
    """Warn where a source release was seen not to compile against a framework as new as this."""
    for entry in source_builds(builder):
        recipe = recipe_for(entry.name, is_direct=bool(entry.url))
        framework = inventory.find(recipe.framework) if recipe else None
        version = _newest_allowed(builder, entry)
        if not (recipe and framework and framework.version and version):
            continue
        about = entry.name, version, recipe.framework
        for bound in framework_bounds(builder.catalog, *about, is_direct=bool(entry.url)):
            if not framework.may_be(bound.specifier):
                values = {"package": entry, "found": framework, "bound": bound}
                yield entry.mark(warning(Code.SOURCE_BUILD, "framework-too-new", **values))
                break


def _newest_allowed(builder: InventoryBuilder, entry: Entry) -> Version | None:
    if entry.version:
        return Version(entry.version)
    measured = [Version(row.version) for row in build_rows(builder.catalog, entry.name)]
    return max(SpecifierSet(entry.specifier).filter(measured), default=None)


def unpublished(builder: InventoryBuilder) -> Iterator[Finding]:
    """Warn of a pin that lies between the known releases of a package, and is none of them."""
    for entry in builder.written:
        if entry.ecosystem != "pypi" or entry.completeness != "open" or entry.is_installed:
            continue
        if not entry.version or "+" in entry.version or sources_of(builder, entry).urls:
            continue
        version = Version(entry.version)
        known = {Version(build.version) for build in builder.catalog.builds_named(entry.name)}
        if version.is_devrelease:
            # Only a framework's rows list every release, and a checkout's version is never one.
            known |= set(map(Version, releases_of(builder.catalog, entry.name)))
        elif version.is_prerelease:
            continue
        if known and version not in known and min(known) < version < max(known):
            nearest = min(each for each in known if each > version)
            yield entry.mark(warning(Code.NO_WHEEL, "unpublished", package=entry, nearest=nearest))


def without_wheels(builder: InventoryBuilder, inventory: Inventory) -> Iterator[Finding]:
    """Yield an error for each pinned framework that has no wheel for a Python that is stated."""
    environment = builder.environment
    if not environment.states_its_python:
        return
    for package, build in inventory.builds:
        is_from_pypi = package.ecosystem == "pypi" and build.index == "pypi"
        if is_from_pypi and package.is_open and not build.has_wheel_for(environment.target.python):
            about = {"package": package, "found": environment.target.python}
            yield package.mark(error(Code.NO_WHEEL, "for-python", required=build.pythons, **about))
            return
