"""Whether a framework's CPU build is a fault or a choice."""

from collections.abc import Iterator

from cudalock.findings import Code, Finding, Severity
from cudalock.inventory import Inventory, Package
from cudalock.inventory.files.conda_side import framework_of, toolkit_names
from cudalock.inventory.files.survey import Survey
from cudalock.manifests.schema import Framework
from cudalock.model import CPU


def unwanted(survey: Survey, inventory: Inventory) -> Iterator[Finding]:
    lock = survey.environment.lock
    if survey.platform.startswith("osx") or (lock and lock.release == CPU):
        return
    for package, is_chosen in survey.cpu_builds:
        framework = framework_of(survey.catalog, package)
        assert framework is not None
        verdict = _against_its_family(inventory, framework)
        if verdict is None and not framework.companion_of:
            verdict = _against_the_rest(survey, inventory, package, framework, is_chosen=is_chosen)
        if verdict:
            severity, reason = verdict
            message, fix = f"{package} is a CPU build, {reason}", _fix(survey, package, framework)
            yield Finding(Code.CPU_BUILD, severity, message, fix, package.name)


def _against_its_family(inventory: Inventory, framework: Framework) -> tuple[Severity, str] | None:
    for package, build in inventory.builds:
        other = inventory.catalog.framework_of(build.package)
        if other and other.companion_of == framework.name and build.uses_cuda:
            return "error", f"and {package} needs a CUDA build of it"
        if other and other.name == framework.companion_of:
            return "warning", f"so its operators cannot run on the GPU with {package}"
    return None


def _against_the_rest(
    survey: Survey, inventory: Inventory, package: Package, framework: Framework, *, is_chosen: bool
) -> tuple[Severity, str] | None:
    target = inventory.target
    is_often_for_the_cpu = framework.optional or framework.cpu != framework.pip
    if inventory.builds and is_often_for_the_cpu:
        return None
    # Beside a CUDA framework, another may well be meant for the CPU.
    is_excused = bool(inventory.builds) or is_often_for_the_cpu
    is_installed = survey.entries[package.ecosystem, package.name].is_installed
    severity: Severity = "warning" if is_excused or (is_chosen and not is_installed) else "error"
    for name in toolkit_names(survey.catalog):
        if toolkit := survey.packages.get(("conda", name)):
            return severity, f"though {toolkit} is here"
    if target.gpus or target.driver:
        return severity, "though the machine has a GPU"
    if package.ecosystem == "pypi" and not is_chosen:
        return "warning", f"as PyPI has no other for {target.platform}"
    return None


def _fix(survey: Survey, package: Package, framework: Framework) -> str:
    if package.ecosystem == "conda":
        return f'Ask for the CUDA build: "{package.name}=*=*cuda*".'
    index = survey.catalog.pytorch_index
    builds = f"`cudalock builds {framework.name} --platform {survey.platform}` lists the builds."
    where = f"Install it with --index-url {index.url}/cuNNN. " * (package.name in index.packages)
    return where + builds
