"""This module works out which machines can run an environment."""

from collections.abc import Iterable

from msgspec.structs import replace

from cudalock.inventory import Inventory
from cudalock.lockfile import Support
from cudalock.lockfile.source_builds import SourceBuild
from cudalock.model import numbers
from cudalock.rules import extension_fit, first_kernel, hardware


def support(inventory: Inventory, builds: Iterable[SourceBuild] = ()) -> Support | None:
    """Return None if nothing in it runs on a GPU."""
    catalog, target = inventory.catalog, inventory.target
    compiled = [build.device_code for build in builds if build.gpus]
    release = inventory.release if inventory.uses_cuda or compiled else None
    fits = extension_fit.fits(inventory).values()
    required = [] if inventory.is_for_the_cpu else [result.required for result in fits]
    if not (release or any(needs.uses_cuda for result in required for needs in result.needs)):
        return None
    drivers = list(hardware.oldest_drivers(inventory, release)) if release else []
    machine = extension_fit.machine_of(inventory)
    for result in required:
        drivers += (extension_fit.oldest_driver(machine, part) for part in result.parts)
        if any(extension_fit.gpu_coverage(result, gpu) == "ptx" for gpu in target.gpus):
            drivers.append(extension_fit.ptx_driver(catalog, result, target)[0])
    native: list[str] = []
    by_ptx: list[str] = []
    in_part: list[str] = []
    compilers = first_kernel.compilers_in(inventory)
    for gpu in hardware.named_gpus(catalog):
        alone = replace(target, driver=None, gpus=(gpu,))
        findings = list(hardware.judge(inventory, release, alone)) if release else []
        covered = {extension_fit.gpu_coverage(result, gpu) for result in required}
        covered |= {hardware.coverage(gpu, *code) for code in compiled}
        if None in covered or any(finding.severity == "error" for finding in findings):
            continue
        failing = [each for each in compilers if first_kernel.fails_on(inventory, each, gpu)]
        if not all(each.part for each in failing):
            continue
        if failing:
            in_part.append(gpu)
        elif findings or "ptx" in covered:
            by_ptx.append(gpu)
        else:
            native.append(gpu)
        if gpu in target.gpus or not target.gpus:
            vital = (each for each in compilers if not each.part)
            drivers += (first_kernel.driver_for(inventory, each, gpu) for each in vital)
    unchecked = [package.name for package in hardware.of_unknown_arches(inventory)]
    unchecked += [package.name for package, facts in inventory.extensions if facts.unread]
    unchecked += first_kernel.unchecked_for(inventory)
    oldest = max(drivers, key=numbers, default="")
    return Support(oldest, tuple(native), tuple(by_ptx), tuple(unchecked), tuple(in_part))
