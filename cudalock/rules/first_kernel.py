"""These rules say whether the compilers that run at a first kernel serve the target's GPUs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from cudalock.findings import Code, Finding, Severity, note, phrase, worded
from cudalock.implied import ImpliedRequirement, Strength
from cudalock.inventory import Inventory, Package
from cudalock.manifests import compilers
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.compilers import TRITON, CompilerRow, CompilerUse
from cudalock.manifests.schema import ToolkitRelease
from cudalock.model import Target, numbers
from cudalock.rules import hardware

_COMPONENTS = {"nvrtc": "nvrtc", "nvjitlink": "nvjitlink", "ptxas": "nvcc", "nvcc": "nvcc"}


@dataclass(frozen=True)
class RunTimeCompiler:
    package: Package
    # For a release that is newer than the rows, this is the newest of them.
    row: CompilerRow
    is_measured: bool
    # Only this part of the user is lost without it. If it is empty, nothing runs.
    part: str = ""
    user: Package | None = None

    def rejects(self, gpu: str) -> bool:
        return self.is_measured and _is_judged(self.row, gpu) and not self.row.cuda_for(gpu)


def compilers_in(inventory: Inventory) -> list[RunTimeCompiler]:
    """Return each compiler that the environment runs, once for each use of it."""
    if inventory.is_for_the_cpu:
        return []
    found = []
    for user, use in _uses(inventory):
        if use.compiler in _COMPONENTS:
            found.append(_of_component(inventory, _COMPONENTS[use.compiler], use.part, user))
    users = ((use.part, user) for user, use in _uses(inventory) if use.compiler == TRITON)
    part, asker = next(users, ("", None))
    if wheel := inventory.by_name.get(("pypi", TRITON)):
        found.append(_measured(inventory.catalog, wheel, TRITON, wheel.version, part, asker))
    elif ("conda", TRITON) in inventory.by_name:
        # conda's triton runs the environment's own ptxas.
        found.append(_of_component(inventory, "nvcc", part, asker))
    return [each for each in found if each]


def _uses(inventory: Inventory) -> Iterator[tuple[Package, CompilerUse]]:
    for package in inventory.packages:
        name = package.name
        if package.build and (framework := inventory.catalog.framework_of(package.build.package)):
            name = framework.name if package.build.uses_cuda else ""
        elif name in inventory.catalog.frameworks:
            # It is there for the CPU, or its plugin stands for it.
            continue
        for use in compilers.uses_of(name):
            yield package, use


def _of_component(
    inventory: Inventory, name: str, part: str, user: Package | None
) -> RunTimeCompiler | None:
    providers = inventory.providers.get(name)
    if not providers:
        return None
    provider = providers[0]
    version = provider.version
    if provider.is_bundled and provider.package.build:
        version = provider.package.build.cuda
    if not numbers(version):
        return None
    wheel = provider.component.wheel_name(numbers(version)[0])
    return _measured(inventory.catalog, provider.package, wheel, version, part, user)


def _measured(
    catalog: Catalog, package: Package, name: str, version: str, part: str, user: Package | None
) -> RunTimeCompiler | None:
    if row := compilers.row_of(catalog, name, version):
        return RunTimeCompiler(package, row, True, part, user)
    if compilers.is_newer_than_rows(catalog, name, version):
        return RunTimeCompiler(package, compilers.rows_of(catalog, name)[-1], False, part, user)
    return None


def _is_judged(row: CompilerRow, gpu: str) -> bool:
    """No release of triton is of use on the oldest GPUs, so there is nothing to choose."""
    oldest = compilers.conventions().oldest_triton_gpu
    return row.package != TRITON or numbers(gpu) >= numbers(oldest)


def _driver_for(catalog: Catalog, target: Target, row: CompilerRow, gpu: str) -> str:
    """Return the oldest driver that loads the compiler's code for the GPU, or "" if it has none."""
    if not _is_judged(row, gpu):
        return ""
    major = row.cuda_for(gpu).partition(".")[0]
    return hardware.driver_of(catalog.hardware.floors, major, target)


def driver_for(inventory: Inventory, compiler: RunTimeCompiler, gpu: str) -> str:
    """Do the same, but only where the driver has to be newer than the toolkit itself needs."""
    major = numbers(compiler.row.cuda_for(gpu))[:1]
    is_as_old = inventory.release and major <= (inventory.release.major,)
    if is_as_old or not compiler.is_measured:
        return ""
    return _driver_for(inventory.catalog, inventory.target, compiler.row, gpu)


def fails_on(inventory: Inventory, compiler: RunTimeCompiler, gpu: str) -> bool:
    """Tell whether it rejects the GPU, or makes code that the target's driver cannot load."""
    oldest = driver_for(inventory, compiler, gpu)
    return compiler.rejects(gpu) or hardware.is_below(inventory.target, oldest)


def unfit(inventory: Inventory) -> Iterator[Finding]:
    found = compilers_in(inventory)
    target = inventory.target
    gpus = _otherwise_usable(inventory) if found else []
    for compiler in found:
        about: dict[str, object] = {"package": compiler.package, "loss": _loss(compiler)}
        severity: Severity = "warning" if compiler.part else "error"
        if not compiler.is_measured:
            yield from _unmeasured(inventory, compiler)
            continue
        if rejected := [gpu for gpu in target.gpus if gpu in gpus and compiler.rejects(gpu)]:
            about["fix"] = _fix(inventory, compiler)
            yield compiler.package.mark(_rejection(severity, rejected, about))
        drivers = {gpu: driver_for(inventory, compiler, gpu) for gpu in gpus}
        late = [gpu for gpu, driver in drivers.items() if hardware.is_below(target, driver)]
        if target.driver is None and compiler.part:
            # The lock's oldest driver is that of the rest, so this says what the part needs.
            late, severity = [gpu for gpu, driver in drivers.items() if driver], "note"
        elif not target.gpus:
            severity = "note" if compiler.part else "warning"
        if late:
            about |= {"gpus": late, "component": "driver", "required": drivers[late[0]]}
            about |= {"cuda": compiler.row.cuda_for(late[0]), "found": target.driver}
            about["fix"] = _fix(inventory, compiler) if target.driver else ""
            finding = worded(severity, Code.COMPILER_MISMATCH, "needs-a-driver", **about)
            yield compiler.package.mark(finding)
    yield from _unmeasured_lto_ir(inventory)


def _rejection(severity: Severity, gpus: list[str], about: dict[str, object]) -> Finding:
    values = {**about, "component": "gpu", "found": gpus}
    if severity == "error":
        return worded(severity, Code.GPU_UNSUPPORTED, "by-a-compiler", **values)
    return worded(severity, Code.COMPILER_MISMATCH, "rejects-the-gpu", **values)


def _otherwise_usable(inventory: Inventory) -> list[str]:
    """Return the GPUs that the machine may have, less those that another rule has refused."""
    gpus = _possible_gpus(inventory.catalog, inventory.target)
    if inventory.release is None or not inventory.uses_cuda:
        return gpus
    usable = []
    for gpu in gpus:
        alone = replace(inventory.target, driver=None, gpus=(gpu,))
        findings = hardware.judge(inventory, inventory.release, alone)
        if not any(finding.severity == "error" for finding in findings):
            usable.append(gpu)
    return usable


def _possible_gpus(catalog: Catalog, target: Target) -> list[str]:
    """These are the target's own, or else all that its driver knows."""
    if target.gpus:
        return [*target.gpus]
    gpus = hardware.named_gpus(catalog)
    firsts = {gpu: hardware.first_driver_of(catalog, gpu, target) for gpu in gpus}
    return [gpu for gpu in gpus if not hardware.is_below(target, firsts[gpu])]


def _loss(compiler: RunTimeCompiler) -> str:
    if compiler.part:
        return phrase("loses-a-part", user=compiler.user, part=compiler.part)
    return phrase("loses-its-kernels")


def _fix(inventory: Inventory, compiler: RunTimeCompiler) -> str:
    name = compiler.row.package
    versions = _fitting(inventory.catalog, inventory.target, name, inventory.target.gpus)
    if versions is None:
        return phrase("another-cuda")
    if not versions:
        return phrase("name-the-gpus")
    if compiler.package.ecosystem == "conda":
        name = compiler.package.name
    return phrase("another-compiler", wanted=name + versions, user=_name_of(compiler.user))


def _name_of(package: Package | None) -> str:
    return package.name if package else ""


def _unmeasured(inventory: Inventory, compiler: RunTimeCompiler) -> Iterator[Finding]:
    target, row = inventory.target, compiler.row
    # Within a major, NVIDIA's tools keep every GPU and need no newer driver.
    is_same_major = numbers(compiler.package.version)[:1] == numbers(row.version)[:1]
    if row.package != TRITON and is_same_major and all(map(row.cuda_for, target.gpus)):
        return
    severity: Severity = "warning" if target.gpus or target.driver else "note"
    about = {"package": compiler.package, "component": "gpu", "newest": row.version}
    yield worded(severity, Code.UNCHECKED, "unmeasured-compiler", **about)


def unchecked_for(inventory: Inventory) -> list[str]:
    """Name the compilers of which it is not known what GPUs they accept."""
    unmeasured = (each for each in compilers_in(inventory) if not each.is_measured)
    return [each.package.name for each in unmeasured if any(_unmeasured(inventory, each))]


def _unmeasured_lto_ir(inventory: Inventory) -> Iterator[Finding]:
    for name in compilers.conventions().with_lto_ir:
        package = inventory.by_name.get(("pypi", name))
        if package and compilers.is_newer_than_rows(inventory.catalog, name, package.version):
            yield note(Code.UNCHECKED, "unmeasured-lto-ir", package=package)


def _fitting(catalog: Catalog, target: Target, package: str, gpus: Iterable[str]) -> str | None:
    """Return the range of the package's releases that serve these GPUs on the target's driver."""

    def fits(row: CompilerRow) -> bool:
        for gpu in gpus:
            if _is_judged(row, gpu) and not row.cuda_for(gpu):
                return False
            if hardware.is_below(target, _driver_for(catalog, target, row, gpu)):
                return False
        return True

    return compilers.range_where(compilers.rows_of(catalog, package), fits)


def triton_bounds(
    catalog: Catalog, target: Target, release: ToolkitRelease
) -> Iterator[ImpliedRequirement]:
    """Yield what the machine asks of triton, whose own ptxas is of no toolkit release."""

    def bound(versions: str, evidence: str, strength: Strength) -> ImpliedRequirement:
        return ImpliedRequirement(
            package="",
            name=TRITON,
            specifier=versions,
            source="compiler",
            evidence=evidence,
            strength=strength,
        )

    # The search gives this up in a conflict. The rules then refuse, or warn of the part.
    if versions := _fitting(catalog, target, TRITON, target.gpus):
        evidence = phrase("ptxas-for-machine", gpus=target.gpus, driver=target.driver)
        yield bound(versions, evidence, Strength.LIKELY)
    if target.gpus and target.driver:
        return
    # What the spec leaves open could be any GPU, on the oldest driver of the toolkit's major.
    floor = hardware.driver_of(catalog.hardware.floors, str(release.major), target)
    assumed = replace(target, driver=target.driver or floor)
    gpus = _possible_gpus(catalog, target)

    def loads(row: CompilerRow) -> bool:
        drivers = (_driver_for(catalog, target, row, gpu) for gpu in gpus)
        return not any(hardware.is_below(assumed, driver) for driver in drivers)

    if versions := compilers.range_where(compilers.rows_of(catalog, TRITON), loads):
        yield bound(versions, phrase("ptxas-for-driver", driver=assumed.driver), Strength.ASSUMED)
