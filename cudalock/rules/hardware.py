"""These rules say whether the target's driver and GPUs can run a release and its builds."""

from collections.abc import Iterable, Iterator
from typing import Literal

from packaging.specifiers import SpecifierSet

from cudalock.classify.tags import conda_tag
from cudalock.findings import Code, Finding, error, phrase, warning
from cudalock.inventory import Inventory, Package
from cudalock.manifests import demands
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import Build, Driver, GpuCeiling, ToolkitRelease
from cudalock.model import Target, numbers, series_of


def coverage(gpu: str, cubins: Iterable[str], ptx: Iterable[str]) -> Literal["cubin", "ptx", None]:
    """A cubin runs on its own major from its minor up; PTX on anything as new. "a" is exact."""
    wanted = numbers(gpu)

    def reaches(arch: str) -> bool:
        return numbers(arch) == wanted if arch.endswith("a") else numbers(arch) <= wanted

    if any(reaches(arch) and numbers(arch)[0] == wanted[0] for arch in cubins):
        return "cubin"
    stays_in_family = ("a", "f")
    usable = (a for a in ptx if not a.endswith(stays_in_family) or numbers(a)[0] == wanted[0])
    return "ptx" if any(map(reaches, usable)) else None


def driver_of(rows: Iterable[Driver], cuda: str, target: Target) -> str:
    found = (row.linux if target.is_linux else row.windows for row in rows if row.cuda == cuda)
    return next(found, "")


def toolkit_arches(catalog: Catalog, release: ToolkitRelease) -> tuple[str, ...]:
    rows = [row for row in catalog.hardware.arches if numbers(row.cuda) <= numbers(release.version)]
    return rows[-1].targets if rows else ()


def named_gpus(catalog: Catalog) -> list[str]:
    """Return the compute capability of every GPU that has a name, oldest first."""
    return sorted({row.capability for row in catalog.gpu_names.gpus}, key=numbers)


def first_driver_of(catalog: Catalog, gpu: str, target: Target) -> str:
    """Return the branch of the first driver that knows the GPU, or "" if that is not known."""
    first = next((row.cuda for row in catalog.hardware.arches if gpu in row.targets), "")
    return driver_of(catalog.hardware.paired, first, target).partition(".")[0]


def is_below(target: Target, oldest: str) -> bool:
    """Tell whether the target names an older driver. A bare branch such as "525" is any of it."""
    have = numbers(target.driver or "")
    return bool(have) and have < numbers(oldest)[: len(have)]


def _driver_needs(
    catalog: Catalog, release: ToolkitRelease, target: Target, build: Build | None, listed: bool
) -> Iterator[tuple[str, str]]:
    """Yield pairs of the oldest driver ("" if unknown) and what needs it."""
    hardware = catalog.hardware
    paired = driver_of(hardware.paired, release.series, target)
    floor = driver_of(hardware.floors, str(release.major), target)
    yield floor or paired, f"CUDA {release.series}"
    framework = catalog.framework_of(build.package) if build else None
    # What brings Numba in, such as RAPIDS, links its PTX with nvJitLink and spares the driver.
    if framework and framework.ptx_to_driver and (listed or not framework.any_cuda):
        yield paired, phrase("ptx-to-driver", name=framework.name, series=release.series)
    arches = toolkit_arches(catalog, release)
    for gpu in target.gpus:
        # A driver does not see a GPU that is newer than it, whatever code the packages have.
        if not build and (driver := first_driver_of(catalog, gpu, target)):
            yield driver, phrase("the-gpu", gpu=gpu)
        if coverage(gpu, arches, arches[-1:]) == "ptx":
            yield paired, phrase("ptx-for-gpu", series=release.series, gpu=gpu)
        if build and coverage(gpu, build.cubins, build.ptx) == "ptx":
            cuda = conda_tag(build.source).cuda if build.index == "conda" else build.cuda
            own = driver_of(hardware.paired, series_of(cuda), target)
            yield own, phrase("ptx-for-gpu", series="", gpu=gpu)


def fit(
    catalog: Catalog,
    release: ToolkitRelease,
    target: Target,
    build: Build | None,
    listed: bool = False,
) -> Iterator[Finding]:
    """Judge the build on the release, or the release alone if there is no build."""
    needs = _driver_needs(catalog, release, target, build, listed) if target.driver else ()
    for oldest, what in needs:
        if oldest:
            yield from below(target, oldest, what, build)
        else:
            about = {"component": "driver", "found": target.driver, "what": what}
            yield warning(Code.UNCHECKED, "unknown-driver", **about)
    for gpu in target.gpus:
        yield from _gpu_fit(catalog, release, gpu, build, target.platform)


def below(target: Target, oldest: str, what: str, package: object) -> Iterator[Finding]:
    """Yield an error if the target's driver is older."""
    if is_below(target, oldest):
        about = {"component": "driver", "required": oldest, "found": target.driver, "what": what}
        yield error(Code.DRIVER_TOO_OLD, "below-floor", package=package, **about)


def _gpu_fit(
    catalog: Catalog, release: ToolkitRelease, gpu: str, build: Build | None, platform: str
) -> Iterator[Finding]:
    about = {"package": build, "component": "gpu", "found": gpu}
    since = catalog.hardware.jetson_since.get(gpu, "") if platform == "linux-aarch64" else ""
    if gpu in catalog.hardware.jetson and not (
        since and numbers(release.version) >= numbers(since)
    ):
        yield error(Code.GPU_UNSUPPORTED, "jetson", since=since, **about)
        return
    if build and build.cubins:
        found = coverage(gpu, build.cubins, build.ptx)
        if found is None:
            yield error(Code.GPU_UNSUPPORTED, "no-cubin", required=build.cubins, **about)
        elif found == "ptx":
            yield warning(Code.PTX_ONLY, "no-cubin", who=build, **about)
    arches = toolkit_arches(catalog, release)
    framework = catalog.framework_of(build.package) if build else None
    found = coverage(gpu, arches, arches[-1:])
    if found is None or (found == "ptx" and framework and framework.compiles_kernels):
        span = f"{arches[0]} to {arches[-1]}"
        yield error(Code.GPU_UNSUPPORTED, "toolkit", release=release, required=span, **about)
    elif found == "ptx" and not build:
        yield warning(Code.PTX_ONLY, "no-cubin", who=f"CUDA {release.series}", **about)
    if build is None:
        return
    for limit in catalog.limits(build.package, build.version, build.platform):
        if numbers(gpu) < numbers(limit.oldest_gpu):
            yield error(Code.GPU_UNSUPPORTED, "oldest-gpu", required=limit.oldest_gpu, **about)
    for floor in catalog.hardware.gpu_floors:
        wanted = demands.declared_ranges(catalog, build).get(floor.component, SpecifierSet())
        oldest = demands.exact_pin(wanted) or (build.cudnn if floor.component == "cudnn" else "")
        if numbers(gpu) < numbers(floor.oldest_gpu) and numbers(oldest) >= numbers(floor.since):
            library = f"{catalog.components[floor.component].title} {oldest}"
            yield error(
                Code.GPU_UNSUPPORTED,
                "needed-library",
                library=library,
                required=floor.oldest_gpu,
                **about,
            )

    for ceiling in catalog.hardware.gpu_ceilings:
        own = build.cudnn if ceiling.component == "cudnn" else ""
        if own and numbers(own) < numbers(ceiling.before) and _is_past(ceiling, gpu):
            library = f"{catalog.components[ceiling.component].title} {numbers(own)[0]}"
            yield error(Code.GPU_UNSUPPORTED, "older-library", library=library, **about)


def _is_past(ceiling: GpuCeiling, gpu: str) -> bool:
    return numbers(gpu)[0] > numbers(ceiling.newest_gpu)[0]


def library_caps(catalog: Catalog, target: Target) -> dict[str, str]:
    """Return, by component, the first version that has dropped one of the target's GPUs."""
    return {
        floor.component: floor.since
        for floor in catalog.hardware.gpu_floors
        if any(numbers(gpu) < numbers(floor.oldest_gpu) for gpu in target.gpus)
    }


def judge(inventory: Inventory, release: ToolkitRelease, target: Target) -> Iterator[Finding]:
    catalog = inventory.catalog
    yield from fit(catalog, release, target, None)
    for package, build in inventory.builds:
        if build.uses_cuda:
            yield from fit(catalog, release, target, build, package.listed)
    for name, since in library_caps(catalog, target).items():
        for provider in inventory.providers.get(name, ()):
            if numbers(provider.version) >= numbers(since):
                about = {"package": provider, "component": "gpu", "found": target.gpus[0]}
                yield error(Code.GPU_UNSUPPORTED, "library", **about)
    for ceiling in catalog.hardware.gpu_ceilings:
        for provider in inventory.providers.get(ceiling.component, ()):
            is_old = () < numbers(provider.version) < numbers(ceiling.before)
            for gpu in [gpu for gpu in target.gpus if is_old and _is_past(ceiling, gpu)][:1]:
                about = {"package": provider, "component": "gpu", "found": gpu}
                yield error(Code.GPU_UNSUPPORTED, "predates-gpu", **about)


def unfit(inventory: Inventory) -> Iterator[Finding]:
    if inventory.release is None or not inventory.uses_cuda:
        return
    yield from judge(inventory, inventory.release, inventory.target)
    if not inventory.target.gpus:
        return
    for package in of_unknown_arches(inventory):
        yield warning(Code.UNCHECKED, "unknown-arches", package=package, component="gpu")


def of_unknown_arches(inventory: Inventory) -> Iterator[Package]:
    for package, build in inventory.builds:
        framework = inventory.catalog.framework_of(build.package)
        assert framework is not None
        # A companion of the same series is compiled for the same GPUs as its framework.
        follows = framework.companion_of and framework.same_series
        if build.major and not (build.cubins or follows or framework.compiles_kernels):
            yield package


def oldest_drivers(inventory: Inventory, release: ToolkitRelease) -> Iterator[str]:
    """Yield the oldest driver for the release, and for each build on it."""
    users = [(None, False), *((b, p.listed) for p, b in inventory.builds if b.uses_cuda)]
    for user in users:
        yield from (
            d for d, _ in _driver_needs(inventory.catalog, release, inventory.target, *user)
        )
