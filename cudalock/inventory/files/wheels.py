"""NVIDIA's wheels that an installer adds without the file naming them."""

from collections.abc import Mapping

from packaging.specifiers import SpecifierSet

from cudalock.findings import Code
from cudalock.formats.read.listing import Entry
from cudalock.inventory import Inventory, Package
from cudalock.inventory.files.survey import Survey
from cudalock.manifests import demands
from cudalock.manifests.catalog import TOOLKIT_WHEEL
from cudalock.model import numbers


def provided(survey: Survey) -> dict[str, str]:
    """The components so far, with their versions."""
    packages = tuple(survey.packages.values())
    inventory = Inventory(survey.catalog, survey.environment.target, packages, None)
    return {name: providers[0].version for name, providers in inventory.providers.items()}


def add_required(survey: Survey, entry: Entry, package: Package) -> None:
    catalog, build = survey.catalog, package.build
    assert build is not None
    framework = catalog.framework_of(build.package)
    assert framework is not None
    if build.index != "pypi" and not build.requires and not framework.companion_of:
        survey.self_contained.append(package)
    extras = build.extra_requires if entry.extras & set(framework.extras) else ()
    ranges = demands.component_ranges(catalog, (*build.requires, *extras))
    if not (ranges and build.major) or entry.coverage == "complete":
        return
    if entry.coverage == "loose":
        names = [catalog.components[name].wheel_name(build.major) for name in ranges]
        if any(("pypi", name) in survey.entries for name in names):
            return
        message = f"{package} needs NVIDIA's wheels, and none of them is listed"
        fix = (
            "Add them. If it is from conda, check `conda list`; if not for Linux, give --platform."
        )
        survey.report(entry, Code.MISSING_LIBRARY, "warning", message, fix)
        if entry.is_installed:
            survey.add(Package("pypi", package.name, package.version))
            return
    floating = _add(survey, entry, package, ranges, build.major)
    if floating and not demands.toolkit_pins(catalog, build):
        is_theirs = build.index == "pypi"
        message = f"{package} leaves {', '.join(floating)} open, so pip can mix releases"
        if not is_theirs:
            message = (
                f"the manifests do not say which NVIDIA wheels {package.name} {build.source} pins"
            )
        fix = "Check the output of `pip freeze`, or lock it: `cudalock init --from`."
        survey.report(entry, Code.UNCHECKED, "warning" if is_theirs else "note", message, fix)


def add_toolkit_extras(survey: Survey) -> None:
    entry = survey.entries.get(("pypi", TOOLKIT_WHEEL))
    if entry and entry.coverage == "open" and entry.version and entry.extras:
        text = f"{TOOLKIT_WHEEL}[{','.join(entry.extras)}]=={entry.version}"
        ranges = demands.component_ranges(survey.catalog, [text])
        _add(survey, entry, survey.packages["pypi", entry.name], ranges, numbers(entry.version)[0])


def _add(
    survey: Survey, parent: Entry, via: Package, ranges: Mapping[str, SpecifierSet], major: int
) -> list[str]:
    """Returns the titles of the components whose version stays open."""
    floating = []
    for name, specifier in ranges.items():
        component = survey.catalog.components[name]
        wheel, pin = component.wheel_name(major), demands.exact_pin(specifier) or ""
        present = survey.packages.get(("pypi", wheel))
        if present and present.version:
            # The rules say whether that version will do.
            continue
        entry = survey.require(Entry("pypi", wheel, parent.place, pin, str(specifier)))
        survey.add(Package("pypi", wheel, entry.version, via=present.via if present else via))
        if not entry.version and component.kind != "independent":
            floating.append(component.title)
    return floating


def report_unknown(survey: Survey) -> None:
    catalog = survey.catalog
    named = {entry.name for entry in survey.environment.entries}
    for entry in survey.of("pypi"):
        if entry.coverage != "open" or entry.name not in named:
            continue
        if catalog.wheel_component(entry.name):
            if not entry.version:
                message = f"{entry} is not pinned, so its version is not checked"
                survey.report(entry, Code.UNCHECKED, "warning", message, "Pin it with ==.")
        elif catalog.wheel_major(entry.name) and not _is_known(survey, entry):
            message = f"the manifests do not say which CUDA libraries {entry.name} brings"
            fix = "Check the output of `pip freeze` too."
            survey.report(
                entry, Code.UNCHECKED, "note" if entry.version else "warning", message, fix
            )


def _is_known(survey: Survey, entry: Entry) -> bool:
    """A framework, or a part of one such as jax-cuda12-pjrt."""
    stem = entry.name.rpartition("-")[0]
    names = (name for name in (entry.name, f"{stem}-plugin"))
    return any(map(survey.catalog.framework_of, names))
