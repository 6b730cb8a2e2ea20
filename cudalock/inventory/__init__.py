"""An inventory is a set of packages, seen as providers and users of CUDA components.

The modules beside this one take an inventory of a lock, of environment files and of a prefix.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property

from packaging.specifiers import SpecifierSet

from cudalock.classify.images import System
from cudalock.findings import Finding, Place
from cudalock.implied import ImpliedRequirement
from cudalock.linking.facts import LinkFacts
from cudalock.manifests.catalog import CONDA_MONOLITH, Catalog
from cudalock.manifests.schema import Build, Component, ToolkitRelease
from cudalock.model import CPU, Ecosystem, Target, numbers, series_of


@cache
def may_be(ecosystem: Ecosystem, version: str, specifier: str, wanted: str | SpecifierSet) -> bool:
    """Tell whether a package of that version, or else in that range, can be in a PEP 440 range."""
    allowed = SpecifierSet(str(wanted))
    if ecosystem == "pypi" and version and "," not in specifier:
        return allowed.contains(version, prereleases=True)
    if ecosystem == "pypi":
        return not (allowed & specifier).is_unsatisfiable()
    # conda's `cudnn=8` stands for any 8.x.
    within = ".".join(map(str, numbers(version)))
    return not within or not (allowed & f"=={within}.*").is_unsatisfiable()


@dataclass(frozen=True)
class Package:
    ecosystem: Ecosystem
    name: str
    # This is empty or partial ("11.2") where a file does not pin it.
    version: str
    # A framework has this if it is there to use the GPU, or if it has no CUDA code.
    build: Build | None = None
    # Whether the user asked for its framework, as a spec does under `framework`.
    listed: bool = False
    # The package that brings it, if the file being checked does not name it.
    via: "Package | None" = None
    # The range that a file gives, in its ecosystem's syntax, and the line that gives it.
    specifier: str = ""
    place: Place | None = None
    # An open package is one whose dependencies the installer has yet to choose.
    is_open: bool = False
    is_installed: bool = False
    # It is compiled from a checkout or by conda, so what is known of its wheel does not hold.
    is_rebuilt: bool = False
    # This is the build string of a conda package, where a file or a record has it in full.
    conda_build: str = field(default="", compare=False)
    # This is what is known of the binaries in its very file.
    facts: LinkFacts | None = field(default=None, compare=False)

    @property
    def is_extension(self) -> bool:
        """Tell whether its binaries are known, and it is neither a framework nor NVIDIA's own."""
        return self.facts is not None and not self.facts.is_of_the_stack

    def __str__(self) -> str:
        text = f"{'conda ' if self.ecosystem == 'conda' else ''}{self.name} {self.version}".strip()
        return f"{text} (from {self.via})" if self.via else text

    @property
    def requirement(self) -> str:
        """This names the package as a file would ask for it."""
        if self.ecosystem == "conda":
            return f"conda {self.name} {self.version or self.specifier}".strip()
        return self.name + (self.specifier or f"=={self.version}".removesuffix("=="))

    def may_be(self, wanted: str) -> bool:
        return may_be(self.ecosystem, self.version, self.specifier, wanted)

    def mark(self, finding: Finding) -> Finding:
        """Return the finding as one about the line that names this package, if there is one."""
        return self.place.mark(finding) if self.place else finding


@dataclass(frozen=True)
class Provider:
    component: Component
    # This is empty if it is not known.
    version: str
    package: Package
    is_bundled: bool = False

    def __str__(self) -> str:
        return f"the copy inside {self.package}" if self.is_bundled else str(self.package)


@dataclass(frozen=True)
class Inventory:
    catalog: Catalog
    target: Target
    packages: tuple[Package, ...]
    # This is None for an environment without any of CUDA's libraries.
    release: ToolkitRelease | None
    system: System = field(default_factory=System)
    # These are the requirements that a lock or a search knows of, beside the shipped ones.
    learned: tuple[ImpliedRequirement, ...] = ()
    # A spec says so. Any other environment without a release may still mean to use the GPU.
    is_for_the_cpu: bool = False

    @property
    def builds(self) -> list[tuple[Package, Build]]:
        return [(package, package.build) for package in self.packages if package.build]

    @property
    def gpu_builds(self) -> list[tuple[Package, Build]]:
        return [(package, build) for package, build in self.builds if build.cuda != CPU]

    @cached_property
    def extensions(self) -> list[tuple[Package, LinkFacts]]:
        return [(each, each.facts) for each in self.packages if each.facts and each.is_extension]

    @property
    def self_contained(self) -> list[Package]:
        """These are wheels of a variant index that hold CUDA libraries which no row lists."""
        return [
            package
            for package, build in self.gpu_builds
            if build.variant and not (build.requires or build.bundles)
            if not self.catalog.companion_of(build.package)
        ]

    @cached_property
    def providers(self) -> dict[str, list[Provider]]:
        """This holds the providers of each component, in the manifest's order."""
        found = defaultdict(list)
        for package in self.packages:
            for provider in self._provided_by(package):
                found[provider.component.name].append(provider)
        return {name: found[name] for name in self.catalog.components if name in found}

    @property
    def uses_cuda(self) -> bool:
        return bool(self.providers) or any(build.uses_cuda for _, build in self.builds)

    @cached_property
    def by_name(self) -> dict[tuple[Ecosystem, str], Package]:
        return {(package.ecosystem, package.name): package for package in self.packages}

    def find(self, name: str) -> Package | None:
        """Return the package that has this name on PyPI, whichever ecosystem it comes from."""
        return next(filter(None, map(self.by_name.get, self.catalog.spellings(name))), None)

    def major_of(self, package: Package) -> int | None:
        """Return the CUDA major that the package's name or version ties it to."""
        naming, own = self.catalog.naming, next(iter(numbers(package.version)), None)
        if package.name in naming.follow_major:
            return own
        if package.ecosystem == "pypi":
            beside = self.release.major if self.release else 0
            if component := self.catalog.wheel_component(package.name):
                majors = self.catalog.majors_with(component.name, package.version)
                if majors and beside not in majors:
                    beside = majors[0]
            return self.catalog.wheel_major(package.name, beside)
        return own if package.name in naming.conda_toolkits else None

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
            for component in catalog.conda_components(package.name):
                if package.name == next(n for n in component.conda if ("conda", n) in self.by_name):
                    yield Provider(component, package.version, package)
