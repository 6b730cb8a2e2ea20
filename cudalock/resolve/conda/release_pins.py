"""This module puts a toolkit release, and PyPI's version ranges, in conda's terms."""

import re
from collections.abc import Iterable

from packaging.specifiers import SpecifierSet

from cudalock.indexes.conda.match_specs import MatchSpec
from cudalock.indexes.conda.records import Record
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import Component, ToolkitRelease
from cudalock.model import Target


def conda_range(specifier: SpecifierSet) -> str:
    clauses = (str(clause).replace("===", "==").partition("+")[0] for clause in specifier)
    return ",".join(sorted(clauses)) or "*"


def one_of(name: str, records: Iterable[Record]) -> str:
    builds = sorted({re.escape(record.build) for record in records})
    return f"{name}[build='^({'|'.join(builds)})$']" if builds else f"{name} <0"


def family(component: Component, platform: str) -> list[str]:
    """Name the component's packages, with the headers and static libraries that go with them."""
    stem = component.conda[-1]
    parts = ["", "-dev", "-static"]
    if f"{stem}-tools" in component.conda:  # The compiler is split further.
        parts += ["-tools", "-impl"]
    names = [f"{stem}{part}{suffix}" for part in parts for suffix in ("", f"_{platform}")]
    return list(dict.fromkeys((*component.conda, *names)))


class Pins:
    """Pins hold the one version that each CUDA package may have."""

    def __init__(self, catalog: Catalog, release: ToolkitRelease, target: Target) -> None:
        naming = catalog.naming
        self._exact = dict.fromkeys(naming.conda_release_packages, release.version)
        self._series = dict.fromkeys(naming.conda_series_packages, release.series)
        self._series |= dict.fromkeys(naming.follow_major, str(release.major))
        # Package -> the tool that it is part of.
        self.tools: dict[str, str] = {}
        for name, version in release.components.items():
            component = catalog.components[name]
            names = family(component, target.platform)
            self._exact |= dict.fromkeys(names, version)
            self.tools |= dict.fromkeys(names if component.kind == "tool" else (), name)

    def admit(self, dependency: MatchSpec, *, strictly: bool = False) -> bool:
        """Be false only if it is sure to exclude the release, or `strictly` the release's tools."""
        name = dependency.name
        if name in self._exact and (strictly or name not in self.tools):
            return dependency.admits(self._exact[name])
        series = self._series.get(name, "")
        return "." not in series or name == "cudatoolkit-dev" or dependency.admits(series)

    def constraints(self, tools: dict[str, str] | None = None) -> list[str]:
        """`tools` gives other version ranges to some tools."""
        ranges = {name: f"=={version}" for name, version in self._exact.items()}
        ranges |= {name: f"{series}.*" for name, series in self._series.items()}
        ranges |= {
            name: tools[tool] for name, tool in self.tools.items() if tools and tool in tools
        }
        return [f"{name} {versions}" for name, versions in ranges.items()]
