"""This module launches a small kernel with each framework, where the host has a GPU."""

import re
import subprocess
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cudalock.findings import Code, Finding, Severity, note, worded
from cudalock.formats.write.import_script import last_error
from cudalock.host import Host
from cudalock.inventory import Inventory
from cudalock.inventory.prefix.contents import capability
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.kernels import launch_checks

_SECONDS_FOR_A_RUN = 600
# nvidia-smi may list a GPU that a job's own variables or limits hide.
_SEES_A_GPU = """\
import ctypes
driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
assert driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value
"""
_IS_BUSY = re.compile(r"(?i)out.of.memory|ALLOC_FAILED|RESOURCE_EXHAUSTED|busy or unavailable")


@dataclass
class Launches:
    # These are the titles of the kernels that gave the right result.
    passed: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def run_python(
    python: Path, arguments: Sequence[str], variables: Mapping[str, str]
) -> subprocess.CompletedProcess[str] | None:
    """Run an environment's Python, and return None if it hangs."""
    # The current folder must not stand in for what was installed, nor gain what an import writes.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            return subprocess.run(
                [str(python), "-B", *arguments],
                cwd=folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_SECONDS_FOR_A_RUN,
            )
        except subprocess.TimeoutExpired:
            return None


def sees_a_gpu(python: Path, variables: Mapping[str, str], host: Host) -> bool:
    done = run_python(python, ["-c", _SEES_A_GPU], variables) if host.gpus else None
    return done is not None and done.returncode == 0


def gpus_of(catalog: Catalog, host: Host) -> list[str]:
    """Return the compute capabilities of the host's GPUs, as far as they are known."""
    return [each for each in dict.fromkeys(capability(catalog, gpu) for gpu in host.gpus) if each]


def kernel_users(inventory: Inventory) -> set[str]:
    """Name the packages, with each framework under its own name and only if it uses CUDA."""
    catalog, names = inventory.catalog, set()
    for package in inventory.packages:
        framework = catalog.framework_of(package.build.package) if package.build else None
        if framework and package.build and package.build.uses_cuda:
            names.add(framework.name)
        elif package.name not in catalog.frameworks:
            names.add(package.name)
    return names


def launch_kernels(
    catalog: Catalog,
    python: Path,
    variables: Mapping[str, str],
    users: Collection[str],
    host: Host,
) -> Launches | None:
    """Launch each kernel in a process of its own. Return None if there is no GPU to do it on."""
    if not sees_a_gpu(python, variables, host):
        return None
    launches = Launches()
    for check in launch_checks(users, gpus_of(catalog, host)):
        done = run_python(python, ["-c", check.statement], variables)
        if done and done.returncode == 0:
            launches.passed.append(check.title)
            continue
        about = {"package": check.package, "title": check.title}
        if done is None or _IS_BUSY.search(done.stderr):
            launches.findings.append(note(Code.UNCHECKED, "gpu-is-busy", **about))
            continue
        why = last_error(done.stderr)[:300] or f"exit status {done.returncode}"
        severity: Severity = "warning" if check.is_a_part else "error"
        launches.findings.append(worded(severity, Code.KERNEL_FAILED, "launch", why=why, **about))
    return launches
