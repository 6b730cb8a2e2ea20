"""This module finds out which CUDA libraries this host supplies to an installation."""

import shutil
from dataclasses import replace
from pathlib import Path

from cudalock.classify.images import System
from cudalock.inventory import Inventory, Package
from cudalock.inventory.prefix.disk_facts import from_the_host
from cudalock.inventory.prefix.processes import Processes, Step
from cudalock.model import numbers


def on_this_host(
    inventory: Inventory, processes: Processes, steps: list[Step], path: str
) -> tuple[Inventory, list[Package]]:
    """Return the inventory with the host as its system, and the frameworks left out of it.

    Those run on the CPU when they find no CUDA, and nothing here has what they open. The release
    says which sonames to look for, and is dropped since it may have rested on them.
    """
    catalog, release = inventory.catalog, inventory.release
    supplied, idle = {}, []
    for package, build in inventory.builds:
        for name, soname in build.needs.items():
            version = (release.components.get(name) if release else "") or build.cudnn
            sonames = [soname] if soname else sorted(catalog.sonames(name, version) or ())
            found = () if name in inventory.providers else map(processes.search, sonames)
            if copy := next(filter(None, found), None):
                supplied[name] = _version_in_name(Path(copy.path).resolve().name, copy.name)
        framework = catalog.framework_of(build.package)
        finds_none = build.needs and build.needs.keys().isdisjoint(
            {*inventory.providers, *supplied}
        )
        if finds_none and framework and (framework.runs_without_cuda or framework.any_cuda):
            idle.append(package)
    if shutil.which("ptxas", path=path):
        supplied["nvcc"] = ""
    packages = tuple(replace(p, build=None) if p in idle else p for p in inventory.packages)
    loaded = from_the_host(inventory, processes, steps)
    system = System("this host", supplied, is_known=True, is_host=True, loaded_libraries=loaded)
    return replace(inventory, packages=packages, release=None, system=system), idle


def _version_in_name(file_name: str, soname: str) -> str:
    """Return the version in libcudnn.so.8.9.7. A name such as libcupti.so.2024.1.1 tells none."""
    version = file_name.partition(".so.")[2]
    return version if file_name.startswith(soname) and len(numbers(version)) >= 3 else ""
