"""The catalog answers questions from the manifests."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.findings import Code, Finding, note
from cudalock.indexes.cache import own_manifests
from cudalock.manifests import store, toolkits
from cudalock.manifests.folders import read_index
from cudalock.manifests.schema import (
    Build,
    Component,
    Components,
    CuratedToolkits,
    Framework,
    FrameworkChannel,
    Frameworks,
    GpuNames,
    Hardware,
    Indexes,
    KnownErrors,
    Limit,
    ProviderRow,
    ToolkitRelease,
    ToolkitRow,
    VariantIndex,
)
from cudalock.manifests.store import RowStore, RowTable
from cudalock.manifests.symbol_lists import SymbolLists
from cudalock.manifests.team import fetch_team_manifests, team_folder
from cudalock.model import Ecosystem, numbers, series_of, starts_with

TOOLKIT_WHEEL = "cuda-toolkit"
CONDA_MONOLITH = "cudatoolkit"
_FIRST_WITH_BARE_NAMES = 13
_MAJOR_IN_NAME = re.compile(r"-cu(?:da)?-?(1\d)[x\d]?(?:-|$)")

TOOLKITS = RowTable("toolkits", ToolkitRow, lambda row: (numbers(row.release), row.source))
PROVIDERS = RowTable(
    "providers",
    ProviderRow,
    lambda row: (row.component, row.package, Version(row.package_version)),
    is_split=True,
)
BUILDS = RowTable(
    "builds", Build, lambda row: (row.package, Version(row.version), row.platform), is_split=True
)


@cache
def major_in_name(name: str) -> int | None:
    """Return the CUDA major in names such as cudf-cu12, cupy-cuda12x and jax-cuda12-plugin."""
    match = _MAJOR_IN_NAME.search(name)
    return int(match[1]) if match else None


@cache
def _wheel_stem(name: str) -> str:
    return re.sub(r"-cu\d+$", "", name)


class PypiBuilds(Mapping[tuple[str, str, str], Build]):
    """This holds PyPI's builds by package, version and platform, and loads those asked for."""

    def __init__(self, rows: RowStore) -> None:
        self._store = rows
        self._by_package: dict[str, dict[tuple[str, str, str], Build]] = {}

    def of(self, package: str) -> dict[tuple[str, str, str], Build]:
        if package not in self._by_package:
            found: dict[tuple[str, str, str], Build] = {}
            for row in self._store.rows(BUILDS, package):
                found.setdefault((row.package, row.version, row.platform), row)
            self._by_package[package] = found
        return self._by_package[package]

    def __getitem__(self, key: tuple[str, str, str]) -> Build:
        return self.of(key[0])[key]

    def __iter__(self) -> Iterator[tuple[str, str, str]]:
        for package in self._store.parts(BUILDS):
            yield from self.of(package)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Catalog:
    """This reads the shipped manifests, a team's and the user's. A file loads on first use."""

    def __init__(self, own_folder: Path | None = None, *, with_team: bool = True) -> None:
        team = team_folder() if with_team else None
        if team:
            # This refuses a folder of another schema.
            read_index(team)
        self.store = RowStore(filter(None, (store.SHIPPED, team, own_folder)))
        self.symbols = SymbolLists(self.store)
        self.builds = PypiBuilds(self.store)
        self._within: dict[str, list[ToolkitRelease]] = {}
        # Other modules keep here what they work out from the releases.
        self.derived: dict[object, Any] = {}

    @cached_property
    def naming(self) -> Components:
        return store.read_curated("components", Components)

    @cached_property
    def hardware(self) -> Hardware:
        return store.read_curated("hardware", Hardware)

    @cached_property
    def gpu_names(self) -> GpuNames:
        return store.read_curated("gpus", GpuNames)

    @cached_property
    def indexes(self) -> Indexes:
        return store.read_curated("indexes", Indexes)

    @cached_property
    def known_errors(self) -> KnownErrors:
        return store.read_curated("errors", KnownErrors)

    def variant_index_of(self, package: str) -> VariantIndex | None:
        return next((row for row in self.indexes.variant_index if package in row.packages), None)

    def channel_of(self, framework: str) -> FrameworkChannel | None:
        return next((row for row in self.indexes.channel if row.framework == framework), None)

    @cached_property
    def _frameworks(self) -> Frameworks:
        return store.read_curated("frameworks", Frameworks)

    @cached_property
    def toolkit_rows(self) -> list[ToolkitRow]:
        scraped = self.store.rows(TOOLKITS)
        return [*scraped, *store.read_curated("toolkits", CuratedToolkits).toolkit]

    @cached_property
    def releases(self) -> tuple[ToolkitRelease, ...]:
        return toolkits.merge(self.toolkit_rows)

    def add_toolkit_rows(self, rows: Iterable[ToolkitRow]) -> None:
        """Learn, for this run, of releases that are newer than the manifests."""
        self.toolkit_rows.extend(rows)
        self.releases = toolkits.merge(self.toolkit_rows)
        self._within.clear()
        self.derived.clear()

    def releases_within(self, prefix: str) -> list[ToolkitRelease]:
        if prefix not in self._within:
            self._within[prefix] = [r for r in self.releases if starts_with(r.version, prefix)]
        return [*self._within[prefix]]

    def disagreements(self, releases: Iterable[ToolkitRelease]) -> Iterator[Finding]:
        for release in releases:
            for name, said in release.disagreements.items():
                found = [f"{version} ({source})" for source, version in said.items()]
                about = {"release": release, "component": self.components[name], "found": found}
                yield note(Code.SOURCES_DISAGREE, "component", **about)

    @cached_property
    def components(self) -> dict[str, Component]:
        return {component.name: component for component in self.naming.component}

    @cached_property
    def _by_wheel_stem(self) -> dict[str, Component]:
        return {component.wheel: component for component in self.naming.component}

    @cached_property
    def _by_conda_name(self) -> dict[str, Component]:
        return {name: component for component in self.naming.component for name in component.conda}

    def wheel_component(self, name: str) -> Component | None:
        return self._by_wheel_stem.get(_wheel_stem(name))

    def conda_components(self, name: str) -> list[Component]:
        if name == CONDA_MONOLITH:
            return [component for component in self.naming.component if component.in_cudatoolkit]
        return [self._by_conda_name[name]] if name in self._by_conda_name else []

    def wheel_major(self, name: str, beside: int = 0) -> int | None:
        """Return the CUDA major that a wheel's name ties it to.

        A bare name serves every major from the first that had one, and so that of the stack beside
        it, if it can.
        """
        if name in self.naming.beside_any_major:
            return None
        if major := major_in_name(name):
            return major
        return max(beside, _FIRST_WITH_BARE_NAMES) if self.wheel_component(name) else None

    def majors_with(self, component: str, version: str) -> list[int]:
        """Return the majors of the releases that hold this version of a component."""
        return [r.major for r in self.releases if r.components.get(component) == version]

    @cached_property
    def frameworks(self) -> dict[str, Framework]:
        return {framework.name: framework for framework in self._frameworks.framework}

    @property
    def default_framework(self) -> Framework:
        return self.frameworks[self._frameworks.default]

    @cached_property
    def _by_distribution(self) -> dict[str, Framework]:
        return {
            name: framework
            for framework in self.frameworks.values()
            for major in {release.major for release in self.releases}
            for name in (framework.distribution(major), framework.binary_name(major))
        }

    def framework_named(self, name: str) -> Framework | None:
        """Return the framework that a user means by this name."""
        aliased = (row for row in self.frameworks.values() if name in (row.name, *row.aliases))
        return next(aliased, None) or self.framework_of(name)

    def framework_of(self, distribution: str) -> Framework | None:
        return self._by_distribution.get(distribution)

    def framework_with_part(self, name: str) -> Framework | None:
        """Return the framework of a distribution, or of its plugin's sibling (jax-cuda12-pjrt)."""
        return self.framework_of(name) or self.framework_of(f"{name.rpartition('-')[0]}-plugin")

    def companion_of(self, distribution: str) -> str:
        """Return the name of the framework that a distribution is compiled against, or ""."""
        framework = self.framework_of(distribution)
        return framework.companion_of if framework else ""

    def spellings(self, name: str) -> list[tuple[Ecosystem, str]]:
        """Return the packages that a name on PyPI can mean. pip's is first, as it installs last."""
        row = self.frameworks.get(name)
        names = (row.conda, row.conda_cuda, row.conda_cpu) if row else (name,)
        return [("pypi", name), *(("conda", each) for each in names if each)]

    def conda_framework_of(self, name: str) -> Framework | None:
        rows = self.frameworks.values()
        return next((row for row in rows if name in (row.conda, row.conda_binary_package)), None)

    def framework_by_any_name(self, ecosystem: Ecosystem, name: str) -> Framework | None:
        """Return the framework of a package, counting aliases and conda's metapackages."""
        if ecosystem == "pypi":
            return self.framework_named(name)
        rows = self.frameworks.values()
        selected = (
            row for row in rows if name in (row.conda_cpu, row.conda_cuda, row.cpu_selector)
        )
        return next(selected, None) or self.conda_framework_of(name)

    def is_binary_package(self, distribution: str) -> bool:
        """Tell whether this distribution holds its framework's compiled CUDA code."""
        framework = self.framework_of(distribution)
        major = major_in_name(distribution) or 0
        return framework is not None and framework.binary_name(major) == distribution

    def is_like_a_wheel(self, build: Build) -> bool:
        """Tell whether a conda build is from its framework's channel, and has the wheels' ABI."""
        channel = self.channel_of(build.package)
        return channel is not None and build.source.startswith(channel.build_prefix)

    def limits(self, package: str, version: str, platform: str) -> list[Limit]:
        public = version.partition("+")[0]
        return [
            replace(limit, requires=limit.requires.format(version=public, series=series_of(public)))
            for limit in self._frameworks.limits
            if limit.package == package
            and limit.platform in ("", platform)
            and SpecifierSet(limit.versions).contains(version, prereleases=True)
        ]

    def first_python_beyond(self, bound: str) -> str:
        """Return the oldest Python that has a release beyond a bound such as "numpy<2", or ""."""
        pythons = (
            limit.since_python for limit in self._frameworks.limits if limit.requires == bound
        )
        return max(pythons, key=numbers, default="")

    @cached_property
    def _curated_builds(self) -> dict[tuple[str, str], list[Build]]:
        found = defaultdict(list)
        for build in store.read_curated_builds().rows:
            found[build.package, build.index].append(build)
        return dict(found)

    def builds_named(self, package: str, index: str = "pypi") -> list[Build]:
        """Return a package's builds on one index, for all platforms, oldest first."""
        if index == "pypi":
            return list(self.builds.of(package).values())
        return self._curated_builds.get((package, index), [])

    def builds_on_series(self, series: str, platform: str) -> list[Build]:
        """Return PyPI's builds whose `cuda` is this."""
        key = Catalog.builds_on_series, series
        if key not in self.derived:
            self.derived[key] = list(self.store.all_rows(BUILDS, containing=f'"{series}"'))
        return [row for row in self.derived[key] if (row.cuda, row.platform) == (series, platform)]

    def bundling_builds(self, platform: str) -> list[Build]:
        """Return PyPI's builds that hold CUDA libraries of their own."""
        rows = self.store.all_rows(BUILDS, containing='"bundles"')
        return [row for row in rows if row.bundles and row.platform == platform]

    def builds_of(self, framework: Framework, platform: str) -> Iterator[Build]:
        """Yield a framework's wheels, on PyPI and then on the variant indexes."""
        indexes = ("pypi", *(row.name for row in self.indexes.variant_index))
        on_pypi = [(package, "pypi") for package in self.store.parts(BUILDS)]
        for package, index in (*on_pypi, *self._curated_builds):
            if index in indexes and self.framework_of(package) == framework:
                builds = self.builds_named(package, index)
                yield from (build for build in builds if build.platform == platform)

    def providers_of(self, component: str) -> list[ProviderRow]:
        key = Catalog.providers_of, component
        if key not in self.derived:
            self.derived[key] = self.store.rows(PROVIDERS, component)
        found: list[ProviderRow] = self.derived[key]
        return found

    def sonames(self, component: str, version: str) -> frozenset[str] | None:
        """Return what this version ships, or else what all its nearest relatives do, or None."""
        key = Catalog.sonames, component, version
        if key not in self.derived:
            self.derived[key] = self._nearest_sonames(component, version)
        found: frozenset[str] | None = self.derived[key]
        return found

    def _nearest_sonames(self, component: str, version: str) -> frozenset[str] | None:
        rows = self.providers_of(component)
        for depth in (len(numbers(version)), 2, 1):
            prefix = numbers(version)[:depth]
            found = {frozenset(r.sonames) for r in rows if numbers(r.version)[:depth] == prefix}
            if found:
                return frozenset.intersection(*found) or None
        return None


def open_catalog(*, offline: bool = False) -> Catalog:
    """Return all that this user has of the manifests, as a command begins."""
    fetch_team_manifests(offline=offline)
    return Catalog(own_manifests())
