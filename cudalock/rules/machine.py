"""Whether the target's driver and GPUs can run a release and its builds."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from cudalock.findings import Code, Finding
from cudalock.inventory import Inventory, Package
from cudalock.lockfile import Support
from cudalock.manifests import demands
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import Build, Driver, ToolkitRelease
from cudalock.model import Target, numbers, series_of

PTX_ONLY = Code.PTX_ONLY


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


def _driver(rows: Iterable[Driver], cuda: str, target: Target) -> str:
    found = (row.linux if target.is_linux else row.windows for row in rows if row.cuda == cuda)
    return next(found, "")


def _toolkit_arches(catalog: Catalog, release: ToolkitRelease) -> tuple[str, ...]:
    rows = [row for row in catalog.hardware.arches if numbers(row.cuda) <= numbers(release.version)]
    return rows[-1].targets if rows else ()


def _driver_needs(
    catalog: Catalog, release: ToolkitRelease, target: Target, build: Build | None, listed: bool
) -> Iterator[tuple[str, str]]:
    """Pairs of the oldest driver ("" if unknown) and what needs it."""
    hardware = catalog.hardware
    paired = _driver(hardware.paired, release.series, target)
    yield _driver(hardware.floors, str(release.major), target) or paired, f"CUDA {release.series}"
    framework = catalog.framework_of(build.package) if build else None
    if framework and framework.ptx_to_driver and listed:
        yield paired, f"{framework.name} gives the driver PTX from CUDA {release.series}, which"
    arches = _toolkit_arches(catalog, release)
    for gpu in target.gpus:
        if coverage(gpu, arches, arches[-1:]) == "ptx":
            yield paired, f"PTX from CUDA {release.series}, for the {gpu} GPU,"
        if build and coverage(gpu, build.cubins, build.ptx) == "ptx":
            yield (
                _driver(hardware.paired, series_of(build.cuda), target),
                f"PTX, for the {gpu} GPU,",
            )


def fit(
    catalog: Catalog,
    release: ToolkitRelease,
    target: Target,
    build: Build | None,
    listed: bool = False,
) -> Iterator[Finding]:
    """Of the release alone if there is no build."""
    who, package = (f"{build}: ", build.package) if build else ("", "")
    if target.driver:
        have = numbers(target.driver)
        for oldest, what in _driver_needs(catalog, release, target, build, listed):
            if not oldest:
                yield Finding(Code.UNCHECKED, "warning", f"{what} needs a driver that is not known")
            # A bare branch such as "525" is taken at its word.
            elif have < numbers(oldest)[: len(have)]:
                message = (
                    f"{who}{what} needs driver {oldest} or later; the machine has {target.driver}"
                )
                fix = f"Upgrade the driver to {oldest}, or use an older CUDA."
                yield Finding(Code.DRIVER_TOO_OLD, "error", message, fix, package)
    for gpu in target.gpus:
        yield from _gpu_fit(catalog, release, gpu, build)


def _gpu_fit(
    catalog: Catalog, release: ToolkitRelease, gpu: str, build: Build | None
) -> Iterator[Finding]:
    package = build.package if build else ""

    def unsupported(message: str) -> Finding:
        return Finding(Code.GPU_UNSUPPORTED, "error", message, package=package)

    def by_ptx(who: object) -> Finding:
        message = f"{who} has only PTX for compute capability {gpu}, so first runs compile for long"
        return Finding(PTX_ONLY, "warning", message, package=package)

    if gpu in catalog.hardware.jetson:
        yield unsupported(f"compute capability {gpu} is a Jetson, which needs JetPack's own builds")
        return
    if build and build.cubins:
        found = coverage(gpu, build.cubins, build.ptx)
        if found is None:
            has = ", ".join(build.cubins)
            yield unsupported(f"{build} has code for compute capabilities {has}, not for {gpu}")
        elif found == "ptx":
            yield by_ptx(build)
    arches = _toolkit_arches(catalog, release)
    framework = catalog.framework_of(package)
    found = coverage(gpu, arches, arches[-1:])
    if found is None or (found == "ptx" and framework and framework.compiles_kernels):
        covers = f"CUDA {release.series} covers compute capabilities {arches[0]} to {arches[-1]}"
        yield unsupported(f"{f'{build}: ' if build else ''}{covers}, not {gpu}")
    elif found == "ptx" and not build:
        yield by_ptx(f"CUDA {release.series}")
    if build is None:
        return
    for limit in catalog.limits(build.package, build.version, build.platform):
        if numbers(gpu) < numbers(limit.oldest_gpu):
            yield unsupported(f"{build} needs compute capability {limit.oldest_gpu}, not {gpu}")
    for floor in catalog.hardware.gpu_floors:
        pin = demands.exact_pin(
            demands.declared_ranges(catalog, build).get(floor.component, SpecifierSet())
        )
        oldest = pin or (build.cudnn if floor.component == "cudnn" else "")
        if numbers(gpu) < numbers(floor.oldest_gpu) and numbers(oldest) >= numbers(floor.since):
            title = catalog.components[floor.component].title
            yield unsupported(f"{build} needs {title} {oldest}, which has dropped capability {gpu}")


def library_caps(catalog: Catalog, target: Target) -> dict[str, str]:
    """Component -> the first version that has dropped one of the target's GPUs."""
    return {
        floor.component: floor.since
        for floor in catalog.hardware.gpu_floors
        if any(numbers(gpu) < numbers(floor.oldest_gpu) for gpu in target.gpus)
    }


def _judge(inventory: Inventory, release: ToolkitRelease, target: Target) -> Iterator[Finding]:
    catalog = inventory.catalog
    yield from fit(catalog, release, target, None)
    for package, build in inventory.builds:
        if build.uses_cuda:
            yield from fit(catalog, release, target, build, package.listed)
    for name, since in library_caps(catalog, target).items():
        for provider in inventory.providers.get(name, ()):
            if numbers(provider.version) >= numbers(since):
                message = f"{provider} has dropped compute capability {target.gpus[0]}"
                yield Finding(Code.GPU_UNSUPPORTED, "error", message, package=provider.package.name)


def unfit(inventory: Inventory) -> Iterator[Finding]:
    if inventory.release is None or not inventory.uses_cuda:
        return
    yield from _judge(inventory, inventory.release, inventory.target)
    for package in _of_unknown_arches(inventory) if inventory.target.gpus else ():
        message = f"the GPUs that {package} has code for are not known; only CUDA's were checked"
        yield Finding(Code.UNCHECKED, "warning", message, package=package.name)


def _of_unknown_arches(inventory: Inventory) -> Iterator[Package]:
    for package, build in inventory.builds:
        framework = inventory.catalog.framework_of(build.package)
        assert framework is not None
        # A companion of the same series is compiled for the same GPUs as its framework.
        follows = framework.companion_of and framework.same_series
        if build.major and not (build.cubins or follows or framework.compiles_kernels):
            yield package


def support(inventory: Inventory, release: ToolkitRelease) -> Support:
    catalog, target = inventory.catalog, inventory.target
    users = [(None, False), *((b, p.listed) for p, b in inventory.builds if b.uses_cuda)]
    drivers = [
        oldest for user in users for oldest, _ in _driver_needs(catalog, release, target, *user)
    ]
    native: list[str] = []
    by_ptx: list[str] = []
    for gpu in sorted({row.capability for row in catalog.hardware.gpus}, key=numbers):
        findings = list(_judge(inventory, release, replace(target, driver=None, gpus=(gpu,))))
        if not any(finding.severity == "error" for finding in findings):
            (by_ptx if findings else native).append(gpu)
    unchecked = tuple(package.name for package in _of_unknown_arches(inventory))
    return Support(max(drivers, key=numbers), tuple(native), tuple(by_ptx), unchecked)
