"""This module tells which releases and packages have a symbol or a soname, from the link facts."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby

from cudalock.linking.library_rows import links_of
from cudalock.manifests.catalog import CONDA_MONOLITH, Catalog
from cudalock.manifests.link_names import component_of, conventions, stem
from cudalock.model import Ecosystem, numbers


@dataclass(frozen=True)
class PackageVersions:
    ecosystem: Ecosystem
    package: str
    # Its known versions with and without it, oldest first.
    has: tuple[str, ...]
    lacks: tuple[str, ...]

    def __str__(self) -> str:
        ordered = sorted((*self.has, *self.lacks), key=numbers)
        runs = [(has, list(run)) for has, run in groupby(ordered, self.has.__contains__)]
        parts = (
            f"{'in' if has else 'not in'} {run[0]}{f' to {run[-1]}' if run[1:] else ''}"
            for has, run in runs
        )
        kind = "conda" if self.ecosystem == "conda" else "wheel"
        return f"{kind} {self.package}: {'; '.join(parts)}"


@dataclass(frozen=True)
class Availability:
    # Empty if the question is about the library itself.
    symbol: str
    soname: str
    component: str
    # The oldest known toolkit release with it; empty for a library that is in no toolkit.
    first_release: str
    first_version: str
    # The name of this field is a key of the JSON output.
    holders: tuple[PackageVersions, ...]


def availability(catalog: Catalog, platform: str, soname: str, symbol: str = "") -> Availability:
    """`soname` may be a bare name such as libcublas, to ask of all its versions."""
    links, component = links_of(catalog), component_of(soname) or ""
    verdicts: dict[tuple[Ecosystem, str], dict[str, bool]] = defaultdict(dict)
    for row, file in links.copies(stem(soname), platform):
        is_bare = not numbers(soname.partition(".so.")[2])
        is_named = is_bare or f"{soname}.".startswith(f"{file.soname}.")
        # Of a symbol, other sonames say nothing; a framework's bundled copy cannot be had alone.
        if (is_named or not symbol) and not catalog.framework_of(row.package):
            has = is_named and (not symbol or symbol in links.exports(file))
            known = verdicts[row.ecosystem, _owner(row.package)]
            known[row.version] = has or known.get(row.version, False)
    packages = []
    for key in sorted(verdicts, key=lambda key: (key[0] != "pypi", key)):
        known, ordered = verdicts[key], sorted(verdicts[key], key=numbers)
        lacks = tuple(version for version in ordered if not known[version])
        packages.append(PackageVersions(*key, tuple(filter(known.get, ordered)), lacks))
    versions = {v for each in packages if each.package != CONDA_MONOLITH for v in each.has}
    monoliths = {v for each in packages if each.package == CONDA_MONOLITH for v in each.has}
    releases = [
        release
        for release in reversed(catalog.releases)
        if release.version in monoliths or release.components.get(component) in versions
    ]
    release, version = "", min(versions, key=numbers, default="")
    if releases:
        release, version = releases[0].version, releases[0].components.get(component, "")
    return Availability(symbol, soname, component, release, version, tuple(packages))


def _owner(package: str) -> str:
    """Return the package that users install, for one that holds its files."""
    parts = conventions().conda_parts
    return next((owner for owner in parts if package in parts[owner]), package)
