"""An installation's packages as the rules see them, and the CUDA libraries that it owns."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

from cudalock.binaries.loader import Loaded
from cudalock.classify.wheels import bundled_components, describe
from cudalock.host import Gpu, Host
from cudalock.indexes.pypi.interpreter import Interpreter
from cudalock.inventory import Inventory, Package, System
from cudalock.inventory.prefix.installed import Installation, Installed
from cudalock.manifests import link_names
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import ANY_CUDA, Build
from cudalock.model import CPU, Target, numbers
from cudalock.spec import values
from cudalock.spec.table import Invalid


def capability(catalog: Catalog, found: Gpu) -> str:
    """Empty if neither the driver nor the manifests know it."""
    try:
        return found.capability or values.gpu(catalog, found.name)
    except Invalid:
        return ""


def linux_target(catalog: Catalog, host: Host, python: str) -> Target:
    assert host.platform and host.glibc
    gpus = sorted({capability(catalog, found) for found in host.gpus} - {""}, key=numbers)
    # With no Python there are no wheels, so its version decides nothing.
    return Target(python or "3.11", host.platform, host.glibc, host.driver, tuple(gpus))


class Stack:
    def __init__(self, installation: Installation, catalog: Catalog, target: Target) -> None:
        self.installation = installation
        self.installed: dict[Package, Installed] = {}
        for found in installation.packages:
            read = _wheel_build if found.ecosystem == "pypi" else _conda_build
            build = read(catalog, target, found)
            self.installed[Package(found.ecosystem, found.name, found.version, build, True)] = found
        self.inventory = Inventory(catalog, target, tuple(self.installed), None, System())

    @cached_property
    def owners(self) -> dict[str, Package]:
        """By the path of each shared library."""
        return {path: p for p, found in self.installed.items() for path in found.libraries}

    @cached_property
    def cuda_packages(self) -> set[Package]:
        """Those that provide CUDA or are built for it."""
        users = {package for package, build in self.inventory.builds if build.uses_cuda}
        return users | self.providers

    @cached_property
    def providers(self) -> set[Package]:
        """With the conda packages that hold their files."""
        found = {p.package for each in self.inventory.providers.values() for p in each}
        conda_parts = link_names.conventions().conda_parts
        parts = {part for p in found if not p.build for part in conda_parts.get(p.name, ())}
        return found | {package for package in self.installed if package.name in parts}

    @cached_property
    def own(self) -> dict[str, list[str]]:
        """File name -> paths, for the CUDA libraries of the providers. Private copies are not."""
        found: dict[str, list[str]] = {}
        for path, package in self.owners.items():
            name = path.rpartition("/")[2]
            is_shared = package in self.providers and link_names.component_of(name)
            if is_shared and "/stubs/" not in path and Path(path).is_file():
                found.setdefault(name, []).append(path)
        return found

    def owner(self, loaded: Loaded) -> Package | None:
        return self.owners.get(str(loaded.location))


@dataclass(frozen=True)
class _InstalledWheel:
    found: Installed

    def namelist(self) -> list[str]:
        return [path.removeprefix(f"{self.found.root}/") for path in self.found.files]

    def open(self, name: str) -> IO[bytes]:
        return (self.found.root / name).open("rb")


def _wheel_build(catalog: Catalog, target: Target, found: Installed) -> Build | None:
    if not catalog.carries_build(found.name) or found.info is None:
        return None
    known = catalog.builds.get((found.name, found.version, target.platform))
    facts = catalog, found.name, found.version, found.info.name, found.metadata, Interpreter(target)
    # PyTorch's index has other builds under some of PyPI's versions; their pins tell them apart.
    if known and describe(*facts, None, cuda=known.cuda).requires == known.requires:
        return known
    try:
        return describe(*facts, _InstalledWheel(found), index="installed")
    except FileNotFoundError:
        return describe(*facts, None, index="installed")


def _conda_build(catalog: Catalog, target: Target, found: Installed) -> Build | None:
    framework = catalog.conda_framework_in(found.name)
    if framework is None:
        return None
    has_cuda = any(catalog.conda_components(n) or n.endswith("cuda") for n in found.requires)
    # A conda build runs on any later series that its dependencies let in, so only the major counts.
    if (major := re.search(r"cu(?:da)?_?(1\d)", found.build)) and not framework.any_cuda:
        cuda = major[1]
    elif has_cuda or framework.any_cuda:
        cuda = ANY_CUDA
    elif framework.optional or framework.cpu not in ("", framework.pip):
        return None
    else:
        cuda = CPU
    name = framework.carrier_name(int(major[1]) if major else max(framework.majors, default=0))
    bundles = bundled_components(catalog, found.libraries)
    return Build(name, found.version, target.platform, "conda", cuda, found.build, bundles=bundles)
