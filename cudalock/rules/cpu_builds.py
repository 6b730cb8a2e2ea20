"""This rule says whether a framework's CPU build is a fault or a choice."""

from collections.abc import Iterator

from cudalock.classify.tags import conda_tag
from cudalock.findings import Code, Finding, Severity, phrase, warning, worded
from cudalock.inventory import Inventory, Package
from cudalock.linking.extension_rows import extensions_of
from cudalock.manifests.schema import Build, Framework
from cudalock.model import CPU
from cudalock.rules.policy import Policy


def unwanted(inventory: Inventory, policy: Policy) -> Iterator[Finding]:
    # A lock says whether it is for the CPU, so `builds.unfit` is enough there.
    if policy.is_exact or inventory.target.platform.startswith("osx"):
        return
    yield from _conda_programs(inventory)
    for package, build in inventory.builds:
        framework = inventory.catalog.framework_of(build.package)
        if build.cuda != CPU or framework is None:
            continue
        verdict = _against_its_family(inventory, framework)
        if verdict is None and not framework.companion_of:
            verdict = _against_the_rest(inventory, package, build, framework)
        if verdict:
            severity, why = verdict
            about = {"package": package, "found": CPU, "fix": _fix(inventory, package, framework)}
            yield worded(severity, Code.CPU_BUILD, "unwanted", why=why, **about)


def _conda_programs(inventory: Inventory) -> Iterator[Finding]:
    """Warn of a program such as GROMACS in its CPU build, on a machine that has a GPU."""
    if not (inventory.target.gpus or inventory.target.driver):
        return
    for package in inventory.packages:
        if not package.conda_build or conda_tag(package.conda_build).is_cuda:
            continue
        rows = extensions_of(inventory.catalog).rows(package.name, "conda")
        builds = [row.build for row in rows if row.platform == inventory.target.platform]
        # Only where its CUDA builds say so does a build string without that word mean the CPU.
        if builds and all(conda_tag(build).is_cuda for build in builds):
            why, fix = phrase("cpu-on-the-machine"), phrase("ask-conda-for-cuda", name=package.name)
            about = {"package": package, "found": CPU, "why": why, "fix": fix}
            yield package.mark(warning(Code.CPU_BUILD, "unwanted", **about))


def _against_its_family(inventory: Inventory, framework: Framework) -> tuple[Severity, str] | None:
    for package, build in inventory.gpu_builds:
        if inventory.catalog.companion_of(build.package) == framework.name and build.uses_cuda:
            return "error", phrase("cpu-under-companion", package=package)
        if build.package == framework.companion_of:
            return "warning", phrase("cpu-companion", package=package)
    return None


def _against_the_rest(
    inventory: Inventory, package: Package, build: Build, framework: Framework
) -> tuple[Severity, str] | None:
    target = inventory.target
    if inventory.gpu_builds and framework.is_often_for_the_cpu:
        return None
    # Beside a CUDA framework, another may well be meant for the CPU.
    is_excused = bool(inventory.gpu_builds) or framework.is_often_for_the_cpu
    is_chosen = package.is_open if package.ecosystem == "conda" else bool(build.variant)
    is_meant = is_excused or (is_chosen and not package.is_installed)
    severity: Severity = "warning" if is_meant else "error"
    for name in inventory.catalog.naming.conda_toolkits:
        if toolkit := inventory.by_name.get(("conda", name)):
            return severity, phrase("cpu-beside-toolkit", toolkit=toolkit)
    if target.gpus or target.driver:
        if inventory.system.is_host:
            return "warning", phrase("cpu-on-this-host")
        return severity, phrase("cpu-on-the-machine")
    if build.index == "pypi":
        return "warning", phrase("cpu-from-pypi", platform=target.platform)
    return None


def _fix(inventory: Inventory, package: Package, framework: Framework) -> str:
    if package.build and package.build.variant == CPU and _against_its_family(inventory, framework):
        return phrase("match-the-cpu-build", package=package)
    if package.ecosystem == "conda":
        return phrase("ask-conda-for-cuda", name=package.name)
    index, platform = inventory.catalog.variant_index_of(package.name), inventory.target.platform
    return phrase(
        "ask-pip-for-cuda", url=index and index.url, name=framework.name, platform=platform
    )
