"""This module tells what a build asks of each component, and which releases its pins point to."""

from collections.abc import Callable, Iterable
from functools import cache, wraps
from typing import TypeVar

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from cudalock.manifests.catalog import TOOLKIT_WHEEL, Catalog
from cudalock.manifests.schema import Build, ToolkitRelease
from cudalock.manifests.toolkits import release_label
from cudalock.model import Ecosystem, numbers, series_of

T = TypeVar("T")

_parse = cache(Requirement)


@cache
def exact_pin(specifier: SpecifierSet) -> str | None:
    """Return the one version allowed. NVIDIA's `==12.4.127.*` admits only its post-releases."""
    for clause in specifier:
        version = clause.version.removesuffix(".*")
        if clause.operator == "==" and (version == clause.version or len(numbers(version)) >= 3):
            return version
    return None


def per_catalog(function: Callable[[Catalog, Build], T]) -> Callable[[Catalog, Build], T]:
    """Remember the answer for each build, since a search asks again for each toolkit release."""

    @wraps(function)
    def remembered(catalog: Catalog, build: Build) -> T:
        key = function, build
        if key not in catalog.derived:
            catalog.derived[key] = function(catalog, build)
        answer: T = catalog.derived[key]
        return answer

    return remembered


def component_ranges(catalog: Catalog, requirements: Iterable[str]) -> dict[str, SpecifierSet]:
    """Turn requirements on wheels, and on cuda-toolkit's extras, into ranges on components."""
    ranges: dict[str, SpecifierSet] = {}
    for requirement in map(_parse, requirements):
        name = canonicalize_name(requirement.name)
        if component := catalog.wheel_component(name):
            earlier = ranges.get(component.name, SpecifierSet())
            ranges[component.name] = earlier & requirement.specifier
        elif name == TOOLKIT_WHEEL:
            pin = exact_pin(requirement.specifier)
            releases = catalog.releases_within(release_label(pin)) if pin else []
            for extra in sorted(requirement.extras & catalog.components.keys()):
                ranges.setdefault(extra, _metapackage_range(next(iter(releases), None), extra))
    return ranges


def _metapackage_range(release: ToolkitRelease | None, component: str) -> SpecifierSet:
    if release is None or component not in release.components:
        return SpecifierSet()
    version = release.components[component]
    if component in release.open_ended:
        return SpecifierSet(f">={version},<{numbers(version)[0] + 1}")
    return SpecifierSet(f"=={version}.*")


@per_catalog
def declared_ranges(catalog: Catalog, build: Build) -> dict[str, SpecifierSet]:
    return component_ranges(catalog, (*build.requires, *build.extra_requires))


@per_catalog
def _ranges_without_extras(catalog: Catalog, build: Build) -> dict[str, SpecifierSet]:
    return component_ranges(catalog, build.requires)


@per_catalog
def toolkit_pins(catalog: Catalog, build: Build) -> dict[str, str]:
    """Return the build's exact pins on components that belong to a toolkit release."""
    return {
        name: pin
        for name, specifier in declared_ranges(catalog, build).items()
        if catalog.components[name].kind != "independent" and (pin := exact_pin(specifier))
    }


def fixed_releases(
    catalog: Catalog, build: Build, *, is_exact: bool = True
) -> list[ToolkitRelease] | None:
    """Return the releases that a build is tied to, or None if it can use any of its major.

    A companion that pins its framework was released with it, so an exact policy keeps it on its
    own series even if its code would run on another.
    """
    pins, framework = toolkit_pins(catalog, build), catalog.framework_of(build.package)
    is_free = build.any_series and not (is_exact and build.framework_range.startswith("=="))
    if not (pins or build.bundles or (framework and framework.same_series and not is_free)):
        return None
    return _nearest_releases(catalog, build)


@per_catalog
def _nearest_releases(catalog: Catalog, build: Build) -> list[ToolkitRelease]:
    pins, candidates = toolkit_pins(catalog, build), catalog.releases_within(series_of(build.cuda))
    agreement = [len(pins.items() & release.components.items()) for release in candidates]
    best = max(agreement, default=0)
    return [release for release, score in zip(candidates, agreement, strict=True) if score == best]


def accepted_range(
    catalog: Catalog, build: Build, component: str, ecosystem: Ecosystem = "pypi"
) -> SpecifierSet:
    """Return the versions that will do. A build's extras only bind the wheels that they name."""
    ranges = declared_ranges if ecosystem == "pypi" else _ranges_without_extras
    accepted = ranges(catalog, build).get(component, SpecifierSet())
    if component == "cudnn" and build.cudnn:
        # cuDNN must have the build's major, and a minor no older than the build's.
        accepted &= f">={build.cudnn},<{numbers(build.cudnn)[0] + 1}"
    return accepted


def tool_versions(catalog: Catalog, release: ToolkitRelease, component: str) -> list[str]:
    """Return the release's version of a tool, then the later ones of its major."""
    later = catalog.releases_within(str(release.major))
    versions = {
        r.components.get(component) for r in later if numbers(r.version) >= numbers(release.version)
    }
    return sorted(filter(None, versions), key=numbers)
