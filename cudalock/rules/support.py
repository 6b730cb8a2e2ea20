"""This module works out which machines can run an environment."""

from collections.abc import Iterable

from msgspec.structs import replace

from cudalock.inventory import Inventory
from cudalock.lockfile import Support
from cudalock.lockfile.source_builds import SourceBuild
from cudalock.model import numbers
from cudalock.rules import extensions, machine
from cudalock.rules.extensions import Fit


def support(inventory: Inventory, builds: Iterable[SourceBuild] = ()) -> Support | None:
    """Return None if nothing in it runs on a GPU."""
    catalog, target = inventory.catalog, inventory.target
    compiled = [build.gpus for build in builds if build.gpus]
    release = inventory.release if inventory.uses_cuda or compiled else None
    required = [
        Fit([], [part for part in result.parts if not part.is_optional])
        for result in (extensions.fits(inventory).values() if inventory.release else ())
    ]
    if not (release or any(needs.uses_cuda for result in required for needs in result.needs)):
        return None
    drivers = list(machine.oldest_drivers(inventory, release)) if release else []
    for result in required:
        for part in result.parts:
            each = (
                [d for d, _ in extensions.driver_needs(catalog, n, target)]
                for n in part.alternatives
            )
            drivers.append(min((max(own, key=numbers, default="") for own in each), key=numbers))
        if any(extensions.gpu_coverage(result, gpu) == "ptx" for gpu in target.gpus):
            drivers.append(extensions.ptx_driver(catalog, result, target)[0])
    native: list[str] = []
    by_ptx: list[str] = []
    for gpu in sorted({row.capability for row in catalog.gpu_names.gpus}, key=numbers):
        alone = replace(target, driver=None, gpus=(gpu,))
        findings = list(machine.judge(inventory, release, alone)) if release else []
        covered = {extensions.gpu_coverage(result, gpu) for result in required}
        covered |= {machine.coverage(gpu, gpus, gpus[-1:]) for gpus in compiled}
        if None not in covered and not any(finding.severity == "error" for finding in findings):
            (by_ptx if findings or "ptx" in covered else native).append(gpu)
    unchecked = [package.name for package in machine.of_unknown_arches(inventory)]
    unchecked += [package.name for package, extension in inventory.extensions if extension.unread]
    oldest = max(drivers, key=numbers, default="")
    return Support(oldest, tuple(native), tuple(by_ptx), tuple(unchecked))
