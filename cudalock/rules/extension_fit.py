"""These rules say whether an extension fits a toolkit release and a machine.

They need no other package, so the search asks them of each candidate. linkage.py compares the
extension with the packages that were chosen.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from cudalock.findings import Code, Finding, Severity, error, note, phrase, warning, worded
from cudalock.inventory import Inventory, Package
from cudalock.linking import judge
from cudalock.linking.facts import Needs, Part
from cudalock.linking.fatbin import in_order
from cudalock.linking.machine import Machine
from cudalock.manifests import link_names
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.extensions import conventions
from cudalock.manifests.schema import ToolkitRelease
from cudalock.model import CPU, Target, numbers
from cudalock.rules import hardware, link_words
from cudalock.rules.framework_builds import OTHER_CUDA

# glibc refuses an executable stack in a library from this release on.
STRICT_STACK_GLIBC = "2.41"


@dataclass(frozen=True)
class Fit:
    findings: list[Finding]
    # Each part that can load has here those of its alternatives that can.
    parts: list[Part]

    @property
    def needs(self) -> list[Needs]:
        return [needs for part in self.parts for needs in part.alternatives]

    @property
    def required(self) -> "Fit":
        """Return only the parts that the package cannot do without."""
        return Fit([], [part for part in self.parts if not part.is_optional])


def fit(
    package: Package, release: ToolkitRelease | None, machine: Machine, *, is_for_the_cpu: bool
) -> Fit:
    """An environment may have no release and still use the GPU, unless it `is_for_the_cpu`."""
    result = Fit([], [])
    parts = package.facts.parts if package.facts else ()
    for part in parts:
        # A package can do without such a part, and says so itself.
        if part.is_optional and (release is None or part.alternatives[0].frameworks):
            continue
        if is_for_the_cpu and _series_of(part)[1:]:
            continue
        alternatives, findings = _for_series(package, part, release)
        verdicts = [
            list(_against(package, needs, release, machine, is_for_the_cpu=is_for_the_cpu))
            for needs in alternatives
        ]
        if fitting := [n for n, found in zip(alternatives, verdicts, strict=True) if not found]:
            result.parts.append(replace(part, alternatives=tuple(fitting)))
            continue
        if verdicts:
            # That an alternative is for another CUDA says least about what is wrong.
            findings.append(min((v[0] for v in verdicts), key=lambda f: f.code in OTHER_CUDA))
        result.findings.extend(map(_as_risk, findings) if part.is_optional else findings)
    if not is_for_the_cpu:
        result.findings.extend(_gpus(machine.catalog, package, result, machine.target))
    return Fit(list(dict.fromkeys(result.findings)), result.parts)


def _against(
    package: Package,
    needs: Needs,
    release: ToolkitRelease | None,
    machine: Machine,
    *,
    is_for_the_cpu: bool,
) -> Iterator[Finding]:
    catalog, target = machine.catalog, machine.target
    if is_for_the_cpu:
        for soname in needs.cuda_sonames:
            yield error(Code.CUDA_BUILD, "extension", package=package, required=soname, found=CPU)
    elif release:
        yield from _other_major(catalog, package, needs, release)
    if not is_for_the_cpu and (floor := _driver_floor(catalog, needs, target)):
        yield from hardware.below(target, floor, phrase("compiled-with", cuda=needs.cuda), package)
    for found in judge.unmet_by_machine(needs, machine):
        if not (is_for_the_cpu and found.fault == judge.LinkFault.DRIVER):
            yield link_words.of_machine(package, found, target)


def _as_risk(finding: Finding) -> Finding:
    return replace(finding, severity="warning", message=phrase("optional-part", finding=finding))


def _series_of(part: Part) -> list[str]:
    return sorted({needs.series for needs in part.alternatives} - {""}, key=numbers)


def _for_series(
    package: Package, part: Part, release: ToolkitRelease | None
) -> tuple[list[Needs], list[Finding]]:
    """A package that has a library for each CUDA series opens one by its name."""
    series = _series_of(part)
    if len(series) < 2 or release is None:
        return list(part.alternatives), []
    wanted = release.series
    if _takes_any_series(package, series):
        of_major = [each for each in series if numbers(each)[0] == release.major] or [wanted]
        older = [each for each in of_major if numbers(each) <= numbers(wanted)]
        wanted = older[-1] if older else of_major[0]
    if wanted in series:
        return [needs for needs in part.alternatives if needs.series == wanted], []
    about = {"package": package, "required": series, "found": release.series}
    return [], [error(Code.RELEASE_SKEW, "no-library-for-series", **about)]


def _takes_any_series(package: Package, series: list[str]) -> bool:
    """With one build for each major, a package chooses by the major alone."""
    if len({numbers(each)[0] for each in series}) == len(series):
        return True
    lenient = conventions().any_series.get(package.name)
    return lenient is not None and SpecifierSet(lenient).contains(package.version, prereleases=True)


def _other_major(
    catalog: Catalog, package: Package, needs: Needs, release: ToolkitRelease
) -> Iterator[Finding]:
    for soname in needs.cuda_sonames:
        name = link_names.component_of(soname) or ""
        majors = _majors_with(catalog, name, soname, needs)
        if majors and release.major not in majors:
            about = {"package": package, "soname": soname, "component": name, "required": majors}
            yield error(Code.MIXED_CUDA_MAJORS, "extension", found=release.major, **about)


def _majors_with(catalog: Catalog, name: str, soname: str, needs: Needs) -> list[int]:
    """Return the CUDA majors whose library has the soname, or none if that is not known."""
    if soname.endswith(".so"):
        return list(numbers(needs.cuda)[:1])
    if catalog.components[name].kind == "independent":
        return []
    key = _majors_with, soname
    if key not in catalog.derived:
        versions = {(r.major, r.components.get(name, "0")) for r in catalog.releases}
        having = {major for major, v in versions if soname in (catalog.sonames(name, v) or ())}
        catalog.derived[key] = sorted(having)
    return list(catalog.derived[key])


def _driver_floor(catalog: Catalog, needs: Needs, target: Target) -> str:
    """Return the oldest driver that runs code of the CUDA major which compiled it, or ""."""
    if not (needs.cubins or needs.ptx):
        return ""
    return hardware.driver_of(catalog.hardware.floors, needs.cuda.partition(".")[0], target)


def oldest_driver(machine: Machine, part: Part) -> str:
    """Return the oldest driver on which any alternative of the part loads, or "" if any will do."""
    oldest = []
    for needs in part.alternatives:
        drivers = [driver for _, _, driver in machine.drivers_for(needs)]
        drivers.append(_driver_floor(machine.catalog, needs, machine.target))
        oldest.append(max(drivers, key=numbers))
    return min(oldest, key=numbers)


def _device_code(result: Fit) -> list[Needs]:
    found = []
    for needs in result.needs:
        # With no GPU named, nvcc compiles for one and adds its PTX. That seldom holds a kernel.
        is_default = needs.cubins == needs.ptx and len(needs.cubins) <= 1
        if not is_default:
            found.append(needs)
    return found


def gpu_coverage(result: Fit, gpu: str) -> Literal["cubin", "ptx", None]:
    """Which kernels a package launches is not known, so one binary with the GPU's code will do."""
    codes = _device_code(result)
    cubins, ptx = [a for n in codes for a in n.cubins], [a for n in codes for a in n.ptx]
    # Kernels that are all written for one kind of GPU are extras beside code that runs anywhere.
    if all(arch.endswith("a") for arch in (*cubins, *ptx)):
        return "cubin"
    return hardware.coverage(gpu, cubins, ptx)


def ptx_driver(catalog: Catalog, result: Fit, target: Target) -> tuple[str, str]:
    """Return the oldest driver that can compile the package's PTX, and that PTX's series."""
    series = min((needs.cuda for needs in _device_code(result) if needs.ptx), key=numbers)
    return hardware.driver_of(catalog.hardware.paired, series, target), series


def _gpus(catalog: Catalog, package: Package, result: Fit, target: Target) -> Iterator[Finding]:
    for gpu in target.gpus:
        about, found = {"package": package, "component": "gpu", "found": gpu}, []
        covered = gpu_coverage(result, gpu)
        if covered is None:
            cubins = in_order({arch for needs in result.needs for arch in needs.cubins})
            found.append(error(Code.GPU_UNSUPPORTED, "no-cubin", required=cubins, **about))
        elif covered == "ptx":
            yield note(Code.PTX_ONLY, "no-cubin", who=package, **about)
            driver, series = ptx_driver(catalog, result, target)
            what = phrase("ptx-for-gpu", series=series, gpu=gpu)
            found += hardware.below(target, driver, what, package)
        if not _device_code(result.required):
            found = [_as_risk(finding) for finding in found]
        yield from found


def is_outdated(finding: Finding) -> bool:
    """Tell whether a package was rejected for being older than the release or the GPU."""
    is_about_age = finding.code in OTHER_CUDA or finding.code == Code.GPU_UNSUPPORTED
    newest = max(map(numbers, finding.required.split(", ")))
    return is_about_age and bool(newest) and newest < numbers(finding.found)


def machine_of(inventory: Inventory) -> Machine:
    is_conda = any(("conda", name) in inventory.by_name for name in ("libstdcxx", "libstdcxx-ng"))
    # The loader model judges an installed environment by the real libstdc++.
    is_installed = any(package.is_installed for package in inventory.packages)
    return Machine(inventory.catalog, inventory.target, has_own_libstdcxx=is_conda or is_installed)


def fits(inventory: Inventory) -> dict[Package, Fit]:
    release, machine = inventory.release, machine_of(inventory)
    return {
        package: fit(package, release, machine, is_for_the_cpu=inventory.is_for_the_cpu)
        for package, _ in inventory.extensions
    }


def unfit(inventory: Inventory) -> Iterator[Finding]:
    for package, result in fits(inventory).items():
        yield from map(package.mark, result.findings)
    for package in inventory.packages:
        if package.facts and package.facts.unread and not package.is_installed:
            about = {"package": package, "component": "binaries", "why": package.facts.unread}
            yield warning(Code.UNCHECKED, "unread-extension", **about)


def with_executable_stack(inventory: Inventory) -> list[Package]:
    def is_marked(package: Package) -> bool:
        if package.ecosystem != "pypi" or not (inventory.target.is_linux and package.version):
            return False
        limits = inventory.catalog.limits(package.name, package.version, inventory.target.platform)
        return any(limit.executable_stack for limit in limits)

    read = [package for package, facts in inventory.extensions if facts.has_executable_stack]
    return [*filter(is_marked, inventory.packages), *read]


def executable_stacks(inventory: Inventory) -> Iterator[Finding]:
    is_refused = numbers(inventory.target.glibc) >= numbers(STRICT_STACK_GLIBC)
    for package in with_executable_stack(inventory):
        about = {"package": package, "component": "glibc", "found": inventory.target.glibc}
        severity: Severity = "warning" if is_refused else "note"
        yield package.mark(worded(severity, Code.EXECUTABLE_STACK, "asked-for", **about))
