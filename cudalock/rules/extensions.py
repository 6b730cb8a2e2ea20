"""These rules say whether an extension fits a toolkit release and a machine.

They need no other package, so the search asks them of each candidate. extension_links.py compares
the extension with the packages that were chosen.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Literal

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from cudalock.binaries.fatbin import in_order
from cudalock.findings import Code, Finding, Severity, error, note, phrase, warning, worded
from cudalock.inventory import Inventory, Package
from cudalock.manifests import link_names
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.exports import exports_of
from cudalock.manifests.extensions import Needs, Part, conventions
from cudalock.manifests.schema import ToolkitRelease
from cudalock.model import CPU, Target, numbers, series_of
from cudalock.rules import machine
from cudalock.rules.builds import OTHER_CUDA
from cudalock.rules.policy import Policy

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


def fit(
    catalog: Catalog,
    package: Package,
    release: ToolkitRelease | None,
    target: Target,
    *,
    has_own_libstdcxx: bool = False,
) -> Fit:
    """A release of None stands for a CPU environment. conda's can have their own libstdc++."""
    result = Fit([], [])
    for part in package.extension.parts if package.extension else ():
        # A package can do without such a part, and says so itself.
        if part.is_optional and (release is None or part.alternatives[0].frameworks):
            continue
        alternatives, findings = _for_series(package, part, release)
        verdicts = [
            [
                *_other_cuda(catalog, package, needs, release),
                *(_driver(catalog, package, needs, target) if release else ()),
                *_glibc(package, needs, target, has_own_libstdcxx=has_own_libstdcxx),
            ]
            for needs in alternatives
        ]
        if fitting := [n for n, found in zip(alternatives, verdicts, strict=True) if not found]:
            result.parts.append(replace(part, alternatives=tuple(fitting)))
            continue
        findings += min(verdicts, key=lambda each: each[0].code in OTHER_CUDA, default=[])[:1]
        result.findings.extend(_as_risk(f) if part.is_optional else f for f in findings)
    if release:
        result.findings.extend(_gpus(catalog, package, result, target))
    return Fit(list(dict.fromkeys(result.findings)), result.parts)


def _as_risk(finding: Finding) -> Finding:
    return replace(finding, severity="warning", message=phrase("optional-part", finding=finding))


def _for_series(
    package: Package, part: Part, release: ToolkitRelease | None
) -> tuple[list[Needs], list[Finding]]:
    """A package that has a library for each CUDA series opens one by its name."""
    series = sorted({needs.series for needs in part.alternatives} - {""}, key=numbers)
    if len(series) < 2:
        return list(part.alternatives), []
    if release is None:
        return [], []
    wanted, lenient = release.series, conventions().any_series.get(package.name)
    if lenient and SpecifierSet(lenient).contains(package.version, prereleases=True):
        of_major = [each for each in series if numbers(each)[0] == release.major] or [wanted]
        older = [each for each in of_major if numbers(each) <= numbers(wanted)]
        wanted = older[-1] if older else of_major[0]
    if wanted in series:
        return [needs for needs in part.alternatives if needs.series == wanted], []
    about = {"package": package, "required": series, "found": release.series}
    return [], [error(Code.RELEASE_SKEW, "no-library-for-series", **about)]


def _other_cuda(
    catalog: Catalog, package: Package, needs: Needs, release: ToolkitRelease | None
) -> Iterator[Finding]:
    for soname in needs.cuda_sonames:
        name = link_names.component_of(soname) or ""
        if release is None:
            yield error(Code.CUDA_BUILD, "extension", package=package, required=soname, found=CPU)
        elif (majors := _majors_with(catalog, name, soname, needs)) and release.major not in majors:
            about = {"package": package, "soname": soname, "component": name}
            yield error(
                Code.MIXED_CUDA_MAJORS, "extension", required=majors, found=release.major, **about
            )


def _majors_with(catalog: Catalog, name: str, soname: str, needs: Needs) -> list[int]:
    """Return the CUDA majors whose library has the soname, or none if that is not known."""
    if soname.endswith(".so"):
        return list(numbers(needs.cuda)[:1])
    key = _majors_with, soname
    if key not in catalog.derived:
        is_tied = catalog.components[name].kind != "independent"
        versions = {(r.major, r.components.get(name, "0")) for r in catalog.releases if is_tied}
        having = {major for major, v in versions if soname in (catalog.sonames(name, v) or ())}
        catalog.derived[key] = sorted(having)
    return list(catalog.derived[key])


def driver_needs(catalog: Catalog, needs: Needs, target: Target) -> Iterator[tuple[str, str]]:
    """Yield pairs of the oldest driver and what needs it."""
    major = needs.cuda.partition(".")[0] if needs.cubins or needs.ptx else ""
    if floor := machine.driver_of(catalog.hardware.floors, major, target):
        yield floor, phrase("compiled-with", cuda=needs.cuda)
    for soname in filter(link_names.is_driver, needs.imports):
        first = partial(exports_of(catalog).first_driver_series, link_names.stem(soname))
        symbol = max(needs.imports[soname].split(), key=lambda name: numbers(first(name)))
        if driver := machine.driver_of(catalog.hardware.paired, first(symbol), target):
            # NVIDIA adds symbols with a branch, not within one.
            yield driver.partition(".")[0], phrase("driver-symbol", symbol=symbol, soname=soname)


def _driver(catalog: Catalog, package: Package, needs: Needs, target: Target) -> Iterator[Finding]:
    found = driver_needs(catalog, needs, target) if target.driver else ()
    for oldest, what in sorted(found, key=lambda pair: numbers(pair[0]), reverse=True):
        yield from machine.below(target, oldest, what, package)


def glibc_of(needs: Needs, *, has_own_libstdcxx: bool = False) -> str:
    """Return the oldest glibc of a distribution that can load it, whatever its wheel's tag says."""
    return _oldest_glibc(needs.glibc, "" if has_own_libstdcxx else needs.libstdcxx)


@cache
def _oldest_glibc(glibc: str, libstdcxx: str) -> str:
    known = conventions().libstdcxx
    enough = (each for each, has in known.items() if numbers(has) >= numbers(libstdcxx))
    return max(series_of(glibc), next(enough, [*known][-1]), key=numbers)


def _glibc(
    package: Package, needs: Needs, target: Target, *, has_own_libstdcxx: bool
) -> Iterator[Finding]:
    glibc = glibc_of(needs, has_own_libstdcxx=has_own_libstdcxx)
    if numbers(glibc) > numbers(target.glibc):
        is_direct = glibc == series_of(needs.glibc)
        version = f"GLIBC_{needs.glibc}" if is_direct else f"GLIBCXX_{needs.libstdcxx}"
        about = {"package": package, "component": "glibc", "required": glibc, "found": target.glibc}
        yield error(Code.ABI_MISMATCH, "extension-glibc", version=version, **about)


def _device_code(result: Fit) -> list[Needs]:
    # With no GPU named, nvcc compiles for one and adds its PTX. Such files seldom hold a kernel.
    return [n for n in result.needs if (n.cubins or n.ptx) and (n.cubins != n.ptx or n.cubins[1:])]


def gpu_coverage(result: Fit, gpu: str) -> Literal["cubin", "ptx", None]:
    """Which kernels a package launches is not known, so one binary with the GPU's code will do."""
    codes = _device_code(result)
    cubins, ptx = [a for n in codes for a in n.cubins], [a for n in codes for a in n.ptx]
    # Kernels that are all written for one kind of GPU are extras beside code that runs anywhere.
    is_special = all(arch.endswith("a") for arch in (*cubins, *ptx))
    return "cubin" if is_special else machine.coverage(gpu, cubins, ptx)


def ptx_driver(catalog: Catalog, result: Fit, target: Target) -> tuple[str, str]:
    """Return the oldest driver that can compile the package's PTX, and that PTX's series."""
    series = min((needs.cuda for needs in _device_code(result) if needs.ptx), key=numbers)
    return machine.driver_of(catalog.hardware.paired, series, target), series


def _gpus(catalog: Catalog, package: Package, result: Fit, target: Target) -> Iterator[Finding]:
    required = Fit([], [part for part in result.parts if not part.is_optional])
    for gpu in target.gpus:
        about, found = {"package": package, "component": "gpu", "found": gpu}, []
        if (covered := gpu_coverage(result, gpu)) is None:
            cubins = in_order({arch for needs in result.needs for arch in needs.cubins})
            found.append(error(Code.GPU_UNSUPPORTED, "no-cubin", required=cubins, **about))
        elif covered == "ptx":
            yield note(Code.PTX_ONLY, "no-cubin", who=package, **about)
            driver, series = ptx_driver(catalog, result, target)
            found += machine.below(
                target, driver, phrase("ptx-for-gpu", series=series, gpu=gpu), package
            )
        yield from found if _device_code(required) else map(_as_risk, found)


def is_outdated(finding: Finding) -> bool:
    """Tell whether a package was rejected for being older than the release or the GPU."""
    is_about_age = finding.code in OTHER_CUDA or finding.code == Code.GPU_UNSUPPORTED
    newest = max(map(numbers, finding.required.split(", ")))
    return is_about_age and bool(newest) and newest < numbers(finding.found)


def fits(inventory: Inventory) -> dict[Package, Fit]:
    """An environment that another tool made may have no release, and still use the GPU."""
    has_own = any(("conda", name) in inventory.by_name for name in ("libstdcxx", "libstdcxx-ng"))
    # The loader model judges an installed one by the real libstdc++.
    has_own |= any(package.is_installed for package, _ in inventory.extensions)
    about = inventory.release, inventory.target
    return {
        package: fit(inventory.catalog, package, *about, has_own_libstdcxx=has_own)
        for package, _ in inventory.extensions
    }


def unfit(inventory: Inventory, policy: Policy) -> Iterator[Finding]:
    for package, result in fits(inventory).items():
        for finding in result.findings:
            # Only a lock says that it is for the CPU.
            if policy.is_exact or finding.code != Code.CUDA_BUILD:
                yield package.mark(finding)
    for package, extension in inventory.extensions:
        if extension.unread:
            about = {"package": package, "component": "binaries", "why": extension.unread}
            yield warning(Code.UNCHECKED, "unread-extension", **about)


def with_executable_stack(inventory: Inventory) -> list[Package]:
    def is_marked(package: Package) -> bool:
        if package.ecosystem != "pypi" or not (inventory.target.is_linux and package.version):
            return False
        limits = inventory.catalog.limits(package.name, package.version, inventory.target.platform)
        return any(limit.executable_stack for limit in limits)

    read = [
        package for package, extension in inventory.extensions if extension.has_executable_stack
    ]
    return [*filter(is_marked, inventory.packages), *read]


def executable_stacks(inventory: Inventory) -> Iterator[Finding]:
    is_refused = numbers(inventory.target.glibc) >= numbers(STRICT_STACK_GLIBC)
    for package in with_executable_stack(inventory):
        about = {"package": package, "component": "glibc", "found": inventory.target.glibc}
        severity: Severity = "warning" if is_refused else "note"
        yield package.mark(worded(severity, Code.EXECUTABLE_STACK, "asked-for", **about))
