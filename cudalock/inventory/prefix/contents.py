"""This module takes an inventory of an installation, and finds the CUDA libraries that it owns."""

from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from cudalock.classify.conda import conda_build
from cudalock.classify.wheels import Arches, WheelFile, read_arches, wheel_build
from cudalock.host import Gpu, Host
from cudalock.indexes.pypi.interpreter import Interpreter
from cudalock.indexes.pypi.metadata import UNKNOWN, parse_metadata
from cudalock.inventory import Inventory, Package
from cudalock.inventory.prefix.installed import Installation, Installed
from cudalock.linking.loader import Loaded
from cudalock.manifests import link_names
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import Build
from cudalock.model import Target, numbers
from cudalock.spec import values
from cudalock.spec.table import Invalid


def capability(catalog: Catalog, found: Gpu) -> str:
    """Return the GPU's capability, or "" if neither the driver nor the manifests know it."""
    try:
        return found.capability or values.gpu(catalog, found.name)
    except Invalid:
        return ""


class PrefixContents:
    def __init__(self, installation: Installation, catalog: Catalog, host: Host) -> None:
        assert host.platform and host.glibc
        gpus = tuple(sorted({capability(catalog, gpu) for gpu in host.gpus} - {""}, key=numbers))
        # With no Python there are no wheels, so its version decides nothing.
        target = Target(installation.python or "3.11", host.platform, host.glibc, host.driver, gpus)
        self.installation = installation
        self.installed: dict[Package, Installed] = {}
        for found in installation.packages:
            build = _build(catalog, target, found)
            listed = build is not None and _is_requested(catalog, installation, found)
            package = Package(
                found.ecosystem,
                found.name,
                found.version,
                build,
                listed,
                is_installed=True,
                conda_build=found.build,
            )
            self.installed[package] = found
        self.inventory = Inventory(catalog, target, tuple(self.installed), None)

    @cached_property
    def owners(self) -> dict[str, Package]:
        """This gives the package that owns each shared library, by the library's path."""
        return {path: p for p, found in self.installed.items() for path in found.libraries}

    @cached_property
    def cuda_packages(self) -> set[Package]:
        """These are the packages that provide CUDA or are built for it."""
        users = {package for package, build in self.inventory.builds if build.uses_cuda}
        return users | self.providers

    @cached_property
    def providers(self) -> set[Package]:
        """These are the providers of CUDA, with the conda packages that hold their files."""
        found = {p.package for each in self.inventory.providers.values() for p in each}
        conda_parts = link_names.conventions().conda_parts
        parts = {part for p in found if not p.build for part in conda_parts.get(p.name, ())}
        return found | {package for package in self.installed if package.name in parts}

    @cached_property
    def own(self) -> dict[str, list[str]]:
        """This gives the paths of the providers' CUDA libraries by name, private copies aside."""
        found: dict[str, list[str]] = {}
        for path, package in self.owners.items():
            name = path.rpartition("/")[2]
            is_shared = package in self.providers and link_names.component_of(name)
            if is_shared and "/stubs/" not in path and Path(path).is_file():
                found.setdefault(name, []).append(path)
        return found

    def owner(self, loaded: Loaded) -> Package | None:
        return self.owners.get(str(loaded.location))


def _is_requested(catalog: Catalog, installation: Installation, found: Installed) -> bool:
    """Tell whether the user wanted a framework, as is sure where no other package requires it."""
    framework = catalog.framework_by_any_name(found.ecosystem, found.name)
    dependants = (other for other in installation.packages if found.name in other.requires)
    return all(catalog.framework_by_any_name(d.ecosystem, d.name) == framework for d in dependants)


def _build(catalog: Catalog, target: Target, found: Installed) -> Build | None:
    pin = found.name, found.version
    if found.info is None:
        # A metapackage such as pytorch-gpu comes with the package that holds the code.
        if (framework := catalog.conda_framework_of(found.name)) is None:
            return None
        arches: Arches = (), ()
        with suppress(FileNotFoundError):
            arches = read_arches(catalog, framework, found)
        facts = *pin, found.build, found.depends, found.libraries
        return conda_build(catalog, target.platform, *facts, arches=arches)
    if not catalog.is_binary_package(found.name):
        return None
    metadata = parse_metadata(found.metadata_file) if found.metadata_file else UNKNOWN
    wheel = WheelFile(
        *pin, found.info.name, lambda: metadata, lambda: nullcontext(found), is_installed=True
    )
    try:
        return wheel_build(catalog, wheel, Interpreter(target))
    except FileNotFoundError:
        return wheel_build(catalog, replace(wheel, open=nullcontext), Interpreter(target))
