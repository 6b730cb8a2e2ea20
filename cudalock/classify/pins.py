"""This module tells which build a pin such as torch==2.5.1+cu121 means, from the manifests."""

from msgspec.structs import replace
from packaging.version import Version

from cudalock.classify.tags import cuda_from_tag
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import Build
from cudalock.model import CPU


def pypi_build(catalog: Catalog, name: str, version: str, platform: str) -> Build | None:
    """Return PyPI's build, however the version is spelled: `==2.0` names the release 2.0.0."""
    spellings = (version, f"{version}.0", f"{version}.0.0", version.removesuffix(".0"))
    return next(filter(None, (catalog.builds.get((name, v, platform)) for v in spellings)), None)


def framework_range(catalog: Catalog, name: str, version: str) -> str:
    """Return what a companion's release requires of its framework, or "" if it says nothing."""
    build = pypi_build(catalog, name, version.partition("+")[0], "linux-64")
    return build.framework_range if build else ""


def index_builds(catalog: Catalog, name: str, version: str) -> list[Build]:
    """Return what its variant index has of a release, or of the one that a companion pins."""
    index, pin = catalog.variant_index_of(name), framework_range(catalog, name, version)
    if index is None or (pin and not pin.startswith("==")):
        return []
    if pin:
        name, version = catalog.frameworks[name].companion_of, pin.removeprefix("==")
    public = Version(Version(version).public)
    return [row for row in catalog.builds_named(name, index.name) if Version(row.version) == public]


def listed_variant(catalog: Catalog, build: Build) -> Build | None:
    """Return the manifests' row for the same package, release, platform and variant."""
    key, rows = (build.package, build.platform), index_builds(catalog, build.package, build.version)
    return next(
        (r for r in rows if (r.package, r.platform) == key and r.variant == build.variant), None
    )


def variant_build(
    catalog: Catalog, name: str, version: str, platform: str, variant: str
) -> Build | None:
    """Return None for another vendor's build, or for a CUDA that the manifests do not know."""
    index, public = catalog.variant_index_of(name), Version(version).public
    cuda = cuda_from_tag(variant)
    if index is None or (variant != CPU and (cuda == CPU or not catalog.releases_within(cuda))):
        return None
    source = public if variant == CPU else f"{public}+{variant}"
    build = Build(name, public, platform, index.name, cuda, source, variant=variant)
    if catalog.frameworks[name].companion_of or cuda == CPU:
        # Its Python code and metadata are those of PyPI's wheel.
        twin = pypi_build(catalog, name, public, "linux-64") or build
        return replace(build, any_series=twin.any_series, framework_range=twin.framework_range)
    build = replace(listed_variant(catalog, build) or build, source=source)
    since = {"linux-64": index.declared_since, "linux-aarch64": index.arm_declared_since}
    if platform not in since or Version(public) < Version(since[platform]):
        return build
    if (
        twin := pypi_build(catalog, name, public, platform) or build
    ).index == "pypi" and twin.cuda == cuda:
        return replace(build, requires=twin.requires, cudnn=twin.cudnn)
    names = (catalog.components[each].wheel_name(build.major or 0) for each in index.declares)
    return replace(build, requires=build.requires or tuple(names))


def without_extras(build: Build, *, keeps_needs: bool = True) -> Build:
    """Return the build as it is where the extras that cudalock knows are not installed."""
    return replace(build, extra_requires=(), needs=build.needs if keeps_needs else {})
