"""This flow audits an installed environment as this host would load it."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cudalock import rules
from cudalock.doctor.launching import Launches, kernel_users, launch_kernels
from cudalock.errors import BadInput
from cudalock.findings import Code, Finding, note, warning
from cudalock.host import Host, read_host
from cudalock.inventory.lock import environments
from cudalock.inventory.prefix.contents import PrefixContents
from cudalock.inventory.prefix.disk_facts import with_link_facts
from cudalock.inventory.prefix.installed import read_installation
from cudalock.inventory.prefix.processes import Processes
from cudalock.inventory.prefix.system import on_this_host
from cudalock.linking.elf import Unreadable
from cudalock.linking.search_paths import host_settings
from cudalock.manifests.catalog import open_catalog
from cudalock.manifests.compilers import TRITON
from cudalock.prefixes.activation import activated_without_a_shell
from cudalock.prefixes.location import chosen_prefix
from cudalock.rules.policy import Policy
from cudalock.rules.prefix import damage, shadowing, stubs
from cudalock.rules.prefix.drift import drift
from cudalock.rules.prefix.hosts import about_the_host
from cudalock.rules.prefix.loading import LoadingRules
from cudalock.rules.prefix.remedies import RELOCK, Remedies
from cudalock.rules.release import with_likeliest_release


@dataclass(frozen=True)
class Diagnosis:
    prefix: Path
    # The toolkit release that the environment is nearest to; empty if it uses no CUDA.
    cuda: str
    host: Host
    libraries: list[shadowing.ResolvedLibrary]
    findings: list[Finding]
    # These frameworks ran a kernel on the GPU, and got the right result.
    launched: tuple[str, ...] = ()


def _is_linked_already(finding: Finding, processes: Processes) -> bool:
    """Tell whether a finding is of names with no version, which links on this path supply."""
    names = finding.required.split(", ")
    if finding.code != Code.MISSING_LIBRARY or not all(name.endswith(".so") for name in names):
        return False
    return all(map(processes.search, names))


def doctor(
    prefix: Path | None = None,
    *,
    program: Path | None = None,
    lock: Path | None = None,
    environment: str | None = None,
    rehash: bool = False,
    variables: Mapping[str, str] = os.environ,
    host: Host | None = None,
    active: bool = False,
    launch: bool = False,
) -> Diagnosis:
    """Model Python's imports, or the start of `program`. `lock` adds a check for drift.

    Only with `launch` is any of the prefix's code run: a small kernel for each framework.
    """
    host, catalog = host or read_host(), open_catalog()
    prefix, project = chosen_prefix(prefix, variables, active=active)
    if project and str(prefix) not in map(variables.get, ("VIRTUAL_ENV", "CONDA_PREFIX")):
        # The project's environment is used through `run`, or once it has been activated.
        variables = activated_without_a_shell(prefix, variables)
    installation = read_installation(prefix, variables, host)
    locked = environments(lock, environment) if lock else []
    if len(locked) > 1:
        raise BadInput(f"{lock} has several environments", "Name one with --environment.")
    policy = Policy.of_inputs(*(each.inputs for each in locked))
    contents = PrefixContents(installation, catalog, host)
    processes = Processes(contents, host_settings(contents.inventory.target.platform, variables))
    if program and not program.exists():
        program = Path(shutil.which(program, path=variables.get("PATH")) or program)
    try:
        steps = processes.of_program(program) if program else processes.of_python()
        optional = [name for each in locked for name in each.optional]
        inventory = with_likeliest_release(with_link_facts(contents.inventory, processes, optional))
        inventory, idle = on_this_host(inventory, processes, steps, variables.get("PATH", ""))
        inventory = with_likeliest_release(inventory)
        remedies = Remedies(installation, inventory)
        driver = processes.search(stubs.DRIVER_LIBRARY)
        loaded = [*(each for step in steps for each in step.load.new), *filter(None, [driver])]
        shadows = shadowing.Shadows(contents, loaded, remedies, variables, program)
        seen = [
            *LoadingRules(processes, inventory, shadows, remedies, program).findings(steps),
            *shadowing.off_the_path(contents, steps, remedies),
            *stubs.stubs(loaded, remedies, variables),
            *stubs.fake_sonames(processes, steps),
            *damage.overwritten(contents, remedies, rehash=rehash),
            *damage.unreadable(processes, remedies),
            *damage.hidden_packages(contents),
        ]
    except Unreadable as why:
        finding = warning(Code.UNCHECKED, "nothing-checked", why=why, fix=RELOCK)
        return Diagnosis(installation.prefix, "", host, [], [finding])
    # Where the files show a fault, a rule's forecast of the same adds nothing.
    errors = [finding for finding in seen if finding.severity == "error"]
    shown = {(f.code, name) for f in errors for name in (f.package, *f.required_by) if name}
    ruled = [f for f in rules.audit(inventory, policy) if (f.code, f.package) not in shown]
    ruled = [finding for finding in ruled if not _is_linked_already(finding, processes)]
    if any(name.startswith("TRITON_PTXAS") for name in variables):
        # triton then runs another ptxas than its own, which is the one that the rules judge.
        of_its_ptxas = {(Code.COMPILER_MISMATCH, TRITON), (Code.GPU_UNSUPPORTED, TRITON)}
        ruled = [each for each in ruled if (each.code, each.package) not in of_its_ptxas]
    if "glibc.rtld.execstack=2" in variables.get("GLIBC_TUNABLES", ""):
        ruled = [finding for finding in ruled if finding.code != Code.EXECUTABLE_STACK]
    findings = [
        *(*seen, *map(remedies.completed, ruled), *installation.findings),
        *about_the_host(inventory, idle, host),
        *(drift(installation, locked[0], lock) if lock else ()),
    ]
    launches = Launches()
    if launch:
        python, users = installation.interpreter, kernel_users(inventory)
        no_gpu = Launches(findings=[note(Code.UNCHECKED, "no-gpu-to-launch-on")])
        launches = launch_kernels(catalog, python, variables, users, host) or no_gpu
        findings += launches.findings
    cuda = inventory.release.version if inventory.release else ""
    libraries = shadowing.resolved_libraries(contents, loaded)
    applied = policy.applied(dict.fromkeys(findings))
    return Diagnosis(installation.prefix, cuda, host, libraries, applied, tuple(launches.passed))
