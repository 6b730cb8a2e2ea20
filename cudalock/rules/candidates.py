"""These rules judge one wheel before a solve, so that the search need not try it."""

from collections.abc import Iterable, Iterator

from packaging.version import Version

from cudalock.findings import Code, Finding, error
from cudalock.inventory import Inventory
from cudalock.manifests import demands
from cudalock.manifests.catalog import TOOLKIT_WHEEL, Catalog
from cudalock.manifests.schema import Build, ToolkitRelease
from cudalock.manifests.toolkits import release_label
from cudalock.model import Target, numbers
from cudalock.rules import hardware

# CUDA 11 and 12 wheels hold ptxas but no nvcc.
FIRST_MAJOR_WITH_NVCC_WHEEL = 13


def other_major(catalog: Catalog, release: ToolkitRelease | None, name: str) -> Iterator[Finding]:
    major = catalog.wheel_major(name, release.major if release else 0)
    if release and major not in (None, release.major):
        yield error(
            Code.MIXED_CUDA_MAJORS, "by-name", package=name, required=major, found=release.series
        )


def other_release(
    catalog: Catalog, release: ToolkitRelease, target: Target, name: str, version: Version
) -> Iterator[Finding]:
    """Judge a version of one of NVIDIA's wheels."""
    about = {"package": name, "found": version}
    component = catalog.wheel_component(name)
    if component is None:
        if name == TOOLKIT_WHEEL and release_label(str(version)) != release.version:
            yield error(Code.RELEASE_SKEW, "toolkit-wheel", required=release.version, **about)
        elif name in catalog.naming.follow_major and version.major != release.major:
            yield error(Code.MIXED_CUDA_MAJORS, "by-version", required=release.major, **about)
    elif component.kind == "independent":
        cap = hardware.library_caps(catalog, target).get(component.name)
        if cap and version.release >= numbers(cap):
            values = {"component": component, "cap": cap, "gpu": target.gpus[0]}
            yield error(Code.GPU_UNSUPPORTED, "library-cap", **values, **about)
    else:
        own = release.components.get(component.name, "")
        is_later_tool = component.kind == "tool" and version.release > numbers(own)
        if version.release != numbers(own) and not (
            is_later_tool and version.release[:1] == numbers(own)[:1]
        ):
            values = {"component": component, "release": release, "required": own}
            yield error(
                Code.RELEASE_SKEW, "library" if own else "unknown-library", **values, **about
            )


def no_plugin(
    catalog: Catalog, release: ToolkitRelease, target: Target, name: str, version: Version
) -> Iterator[Finding]:
    """Judge a version of a framework whose CUDA plugin the manifests lack for this platform."""
    framework = catalog.framework_of(name)
    assert framework is not None
    plugin = framework.binary_name(release.major)
    known = [Version(build.version) for build in catalog.builds_named(plugin)]
    about = {"package": name, "version": version}
    if version in known:
        yield error(Code.CPU_BUILD, "no-plugin", required=target.platform, **about)
    elif release.major < min(framework.majors) or (known and version < min(known)):
        yield error(Code.MIXED_CUDA_MAJORS, "no-plugin", required=release.major, **about)


def beside_conda(catalog: Catalog, build: Build, conda_names: Iterable[str]) -> Iterator[Finding]:
    """A library under conda-packages is the provider, so no wheel may bring it."""
    for name in conda_names:
        brought = {*demands.component_ranges(catalog, build.requires), *build.bundles}
        if both := [c for c in catalog.conda_components(name) if c.name in brought]:
            values = {"build": build, "titles": [c.title for c in both], "component": both[0]}
            yield error(
                Code.DUPLICATE_LIBRARY,
                "listed-in-conda",
                package=build.package,
                found=name,
                **values,
            )


def missing_compiler(inventory: Inventory, from_wheels: bool) -> Iterator[Finding]:
    """Judge an environment that was asked to have nvcc."""
    release, nvcc = inventory.release, inventory.catalog.components["nvcc"]
    names = {(package.ecosystem, package.name) for package in inventory.packages}
    if release is None or ("conda", nvcc.conda[-1]) in names:
        return
    if release.major < FIRST_MAJOR_WITH_NVCC_WHEEL or ("pypi", nvcc.wheel) not in names:
        yield error(
            Code.COMPILER_MISMATCH,
            "no-wheel" if from_wheels else "no-conda-package",
            component=nvcc,
            release=release,
            name=nvcc.conda[-1],
            first=FIRST_MAJOR_WITH_NVCC_WHEEL,
        )
