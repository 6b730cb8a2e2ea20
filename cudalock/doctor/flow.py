"""Auditing an installed environment as this host would load it."""

import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from cudalock import rules
from cudalock.binaries.elf import Unreadable
from cudalock.binaries.search import host_settings
from cudalock.doctor import impostors, records
from cudalock.doctor.failures import Failures
from cudalock.doctor.processes import Processes
from cudalock.doctor.remedies import RELOCK, Remedies
from cudalock.doctor.winners import Shadows, Winner, off_the_path, winners
from cudalock.errors import BadInput
from cudalock.findings import Code, Finding
from cudalock.host import Host, read_host
from cudalock.indexes.cache import own_manifests
from cudalock.inventory import Inventory, Package, System, locks
from cudalock.inventory.prefix.installed import read_installation
from cudalock.inventory.prefix.stack import Stack, capability, linux_target
from cudalock.manifests.catalog import Catalog
from cudalock.model import CPU, numbers
from cudalock.rules.release import with_likeliest_release


@dataclass(frozen=True)
class Diagnosis:
    prefix: Path
    # The toolkit release that the environment is nearest to; empty if it uses no CUDA.
    cuda: str
    host: Host
    libraries: list[Winner]
    findings: list[Finding]


def doctor(
    prefix: Path | None = None,
    *,
    program: Path | None = None,
    lock: Path | None = None,
    environment: str | None = None,
    rehash: bool = False,
    variables: Mapping[str, str] = os.environ,
    host: Host | None = None,
) -> Diagnosis:
    """Model Python's imports, or the start of `program`. `lock` adds a check for drift."""
    host, catalog = host or read_host(), Catalog(own_manifests())
    installation = read_installation(prefix, variables, host)
    locked = locks.environments(lock, environment) if lock else []
    if len(locked) > 1:
        raise BadInput(f"{lock} has several environments", "Name one with --environment.")
    stack = Stack(installation, catalog, linux_target(catalog, host, installation.python))
    processes = Processes(stack, host_settings(stack.inventory.target.platform, variables))
    if program and not program.exists():
        program = Path(shutil.which(program, path=variables.get("PATH")) or program)
    try:
        steps = processes.of_program(program) if program else processes.of_python()
        inventory, idle = _judged(processes, variables.get("PATH", ""))
        remedies = Remedies(installation, inventory)
        driver = processes.search(impostors.DRIVER_LIBRARY)
        loaded = [*(each for step in steps for each in step.load.new), *filter(None, [driver])]
        shadows = Shadows(stack, loaded, remedies, variables, program)
        seen = [
            *Failures(processes, inventory, shadows, remedies, program).findings(steps),
            *off_the_path(stack, steps, remedies),
            *impostors.stubs(loaded, remedies, variables),
            *impostors.fake_sonames(processes, steps),
            *records.overwritten(stack, remedies, rehash=rehash),
            *records.unreadable(processes, remedies),
            *records.hidden_packages(stack),
        ]
    except Unreadable as error:
        finding = Finding(
            Code.UNCHECKED, "warning", f"nothing was checked: {error.path} {error}", RELOCK
        )
        return Diagnosis(installation.prefix, "", host, [], [finding])
    ruled = [f for f in rules.audit(inventory, facts={}) if not _is_among(f, seen)]
    findings = [
        *(*seen, *map(remedies.completed, ruled), *installation.findings),
        *_about_the_host(inventory, idle, host),
    ]
    if lock:
        findings += locks.drift(installation, locked[0], lock)
        findings = list(locks.with_acceptances(locked[0], findings))
    cuda = inventory.release.version if inventory.release else ""
    return Diagnosis(
        installation.prefix, cuda, host, winners(stack, loaded), list(dict.fromkeys(findings))
    )


def _is_among(forecast: Finding, seen: list[Finding]) -> bool:
    """Where the files show a fault, a rule's forecast of the same adds nothing."""
    errors = (f for f in seen if f.severity == "error" and f.code == forecast.code)
    return any(forecast.package in error.message.split() for error in errors)


def _judged(processes: Processes, path: str) -> tuple[Inventory, list[Package]]:
    """The inventory with its release and the host's libraries, and the frameworks left out of it.

    Those run on the CPU when they find no CUDA, and nothing here has what they open.
    """
    inventory = with_likeliest_release(processes.stack.inventory)
    catalog, release = inventory.catalog, inventory.release
    supplied, idle = {}, []
    for package, build in inventory.builds:
        for name, soname in build.needs.items():
            version = release.components.get(name, "") if release else ""
            sonames = (
                [soname] if soname else sorted(catalog.sonames(name, version or build.cudnn) or ())
            )
            found = () if name in inventory.providers else map(processes.search, sonames)
            if copy := next(filter(None, found), None):
                supplied[name] = _version_in_name(Path(copy.path).resolve().name, copy.name)
        framework = catalog.framework_of(build.package)
        can_idle = framework and (framework.runs_without_cuda or framework.any_cuda)
        if (
            can_idle
            and build.needs
            and build.needs.keys().isdisjoint({*inventory.providers, *supplied})
        ):
            idle.append(package)
    if shutil.which("ptxas", path=path):
        supplied["nvcc"] = ""
    packages = tuple(replace(p, build=None) if p in idle else p for p in inventory.packages)
    inventory = replace(inventory, packages=packages, release=None)
    system = System("this host", supplied, is_known=True)
    return with_likeliest_release(replace(inventory, system=system)), idle


def _version_in_name(file_name: str, soname: str) -> str:
    """libcudnn.so.8.9.7 tells its version; libcupti.so.2024.1.1 and libcublas.so.12 do not."""
    version = file_name.partition(".so.")[2]
    return version if file_name.startswith(soname) and len(numbers(version)) >= 3 else ""


def _about_the_host(inventory: Inventory, idle: list[Package], host: Host) -> Iterator[Finding]:
    for package in idle:
        message = f"{package} finds none of the CUDA libraries that it opens, so it runs on the CPU"
        yield Finding(
            Code.MISSING_LIBRARY, "warning" if host.gpus else "note", message, RELOCK, package.name
        )
    for package, build in inventory.builds if host.gpus and not inventory.release else ():
        if build.cuda == CPU:
            message = f"{package} is a CPU build, and this host has a GPU"
            yield Finding(Code.CPU_BUILD, "warning", message, RELOCK, package.name)
    if inventory.release and not host.driver:
        message = f"the driver and GPUs were not checked: {host.problem}"
        yield Finding(Code.UNCHECKED, "note", message, "Run `cudalock doctor` where the GPUs are.")
    unknown = [gpu.name for gpu in host.gpus if not capability(inventory.catalog, gpu)]
    if inventory.release and unknown:
        message = f"the compute capability of {', '.join(unknown)} is not known"
        yield Finding(Code.UNCHECKED, "warning", message, "Upgrade the driver, which reports it.")
