"""A set of packages seen as providers of CUDA components. The rules judge nothing else."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from cudalock.manifests.catalog import CONDA_MONOLITH, Catalog
from cudalock.manifests.schema import Build, Component, ToolkitRelease
from cudalock.model import Ecosystem, Target, numbers, series_of


@dataclass(frozen=True)
class Package:
    ecosystem: Ecosystem
    name: str
    # Empty or partial ("11.2") where a file does not pin it.
    version: str
    # Set for a framework build that is there to use the GPU, or that has no choice.
    build: Build | None = None
    # Whether its framework is named under `framework`.
    listed: bool = False
    # The package that brings it, if the file being checked does not name it.
    via: "Package | None" = None

    def __str__(self) -> str:
        text = f"{'conda ' if self.ecosystem == 'conda' else ''}{self.name} {self.version}".strip()
        return f"{text} (from {self.via})" if self.via else text


@dataclass(frozen=True)
class Provider:
    component: Component
    # Empty if unknown.
    version: str
    package: Package
    is_bundled: bool = False

    def __str__(self) -> str:
        return f"the copy inside {self.package}" if self.is_bundled else str(self.package)


@dataclass(frozen=True)
class System:
    """What lies under an environment: a host or a base image."""

    name: str = "the machine"
    # Component -> version ("" if unknown), for those that it is known to have.
    components: dict[str, str] = field(default_factory=dict)
    # Whether it is known to have no others.
    is_known: bool = False


@dataclass(frozen=True)
class Inventory:
    catalog: Catalog
    target: Target
    packages: tuple[Package, ...]
    # None for a CPU environment.
    release: ToolkitRelease | None
    # None for a lock being made, which must hold everything, from exactly its release. Given for
    # an environment that someone else made, where a mere departure from that is a warning.
    system: System | None = None

    @property
    def builds(self) -> list[tuple[Package, Build]]:
        return [(package, package.build) for package in self.packages if package.build]

    @cached_property
    def providers(self) -> dict[str, list[Provider]]:
        """By component, in the manifest's order."""
        found = defaultdict(list)
        for package in self.packages:
            for provider in self._provided_by(package):
                found[provider.component.name].append(provider)
        return {name: found[name] for name in self.catalog.components if name in found}

    @property
    def uses_cuda(self) -> bool:
        return bool(self.providers) or any(build.uses_cuda for _, build in self.builds)

    def major_of(self, package: Package) -> int | None:
        """The CUDA major that the package's name or version ties it to."""
        naming = self.catalog.naming
        own = next(iter(numbers(package.version)), None)
        if package.name in naming.follow_major:
            return own
        if package.ecosystem == "pypi":
            return self.catalog.wheel_major(package.name)
        is_toolkit = package.name in (*naming.conda_release_packages, *naming.conda_series_packages)
        return own if is_toolkit else None

    def _provided_by(self, package: Package) -> Iterator[Provider]:
        catalog = self.catalog
        for name in package.build.bundles if package.build else ():
            yield Provider(catalog.components[name], "", package, is_bundled=True)
        if package.ecosystem == "pypi":
            if component := catalog.wheel_component(package.name):
                yield Provider(component, package.version, package)
        elif package.name == CONDA_MONOLITH:
            releases = catalog.releases_within(series_of(package.version))
            versions = next((r.components for r in releases if r.version == package.version), {})
            for component in catalog.conda_components(package.name):
                yield Provider(component, versions.get(component.name, ""), package)
        else:
            installed = {other.name for other in self.packages if other.ecosystem == "conda"}
            for component in catalog.conda_components(package.name):
                if package.name == next(name for name in component.conda if name in installed):
                    yield Provider(component, package.version, package)
