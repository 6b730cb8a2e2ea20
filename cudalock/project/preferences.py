"""This module decides which of an earlier lock's choices a resolve tries to keep."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from packaging.version import Version

from cudalock.indexes.pypi.git import split_revision
from cudalock.lockfile import Environment, PypiPackage
from cudalock.lockfile.source_builds import SourceBuilds
from cudalock.manifests.catalog import Catalog
from cudalock.model import numbers
from cudalock.resolve.context import Preferences
from cudalock.resolve.glibc import of_tags


def _commits(packages: Iterable[PypiPackage]) -> dict[str, str]:
    return {p.requested: split_revision(p.url)[1] for p in packages if p.is_git}


def _is_chosen(package: PypiPackage) -> bool:
    """A folder has only the one version, but a local file may be one of several beside it."""
    return not package.path or bool(package.sha256)


def _is_fallback(package: PypiPackage) -> bool:
    """A pure wheel stands in for compiled ones that cannot load, which each search judges anew."""
    return package.by_url and package.follows_settings and package.file.endswith("-any.whl")


def _pins(environment: Environment) -> Preferences:
    builds = environment.source_builds or SourceBuilds()
    conda = (*environment.conda, *filter(None, [environment.installer or builds.installer]))
    return Preferences(
        environment.cuda,
        {package.name: package.version for package in environment.pypi if _is_chosen(package)},
        {package.name: (package.version, package.build) for package in conda},
        _commits(environment.pypi),
        {package.key: package.sha256 for package in environment.files},
        of_tags(environment),
        {package.name: package.version for build in builds.packages for package in build.requires},
        tuple((package.name, package.version, package.build) for package in builds.toolchain),
        {package.name: package.file for package in environment.pypi if not _is_fallback(package)},
    )


def _family(catalog: Catalog, name: str) -> str | None:
    """Name the framework whose packages must move together with this one."""
    framework = catalog.framework_named(name) or catalog.conda_framework_of(name)
    return (framework.companion_of or framework.name) if framework else None


def _is_cuda(catalog: Catalog, name: str) -> bool:
    naming = catalog.naming
    toolkits = (*naming.conda_release_packages, *naming.conda_series_packages, *naming.follow_major)
    is_provider = catalog.wheel_component(name) or catalog.conda_components(name)
    return bool(is_provider) or name in toolkits or name in catalog.components


def upgrades_something(catalog: Catalog, environment: Environment, name: str) -> bool:
    is_local = any(package.path for package in environment.pypi if package.name == name)
    return is_local or kept(catalog, environment, [name]) != _pins(environment)


def kept(catalog: Catalog, environment: Environment, upgrade: Collection[str]) -> Preferences:
    """Return the environment's pins, less the upgraded ones and those that move with them."""
    pins = _pins(environment)
    families = {_family(catalog, name) for name in upgrade} - {None}
    moves_cuda = bool(families) or any(_is_cuda(catalog, name) for name in upgrade)

    def stays(name: str) -> bool:
        moves = name in upgrade or _family(catalog, name) in families
        return not moves and not (moves_cuda and _is_cuda(catalog, name))

    return Preferences(
        "" if moves_cuda else pins.release,
        {name: pin for name, pin in pins.pypi.items() if stays(name)},
        {name: pin for name, pin in pins.conda.items() if stays(name)},
        _commits(package for package in environment.pypi if stays(package.name)),
        {p.key: p.sha256 for p in environment.files if stays(p.name)},
        pins.glibc,
        {name: pin for name, pin in pins.build_requirements.items() if stays(name)},
        tuple(pin for pin in pins.toolchain if stays(pin[0])),
        {name: file for name, file in pins.files.items() if stays(name)},
    )


def shared(
    catalog: Catalog, environments: Sequence[Environment], own: Sequence[Preferences]
) -> list[Preferences]:
    """Return each environment's own pins, and a common version of every other ordinary package.

    The common version is one that some environment keeps, or else the oldest that any got: the
    others were free to take it, and that one could take nothing newer.
    """

    def common(pins: Iterable[Preferences]) -> tuple[dict[str, str], dict[str, str]]:
        pypi, conda = defaultdict(list), defaultdict(list)
        for one in pins:
            for name, version in one.pypi.items():
                pypi[name].append(version)
            for name, (version, _) in one.conda.items():
                conda[name].append(version)
        return (
            {name: min(found, key=Version) for name, found in pypi.items() if is_ordinary(name)},
            {name: min(found, key=numbers) for name, found in conda.items() if is_ordinary(name)},
        )

    def is_ordinary(name: str) -> bool:
        return name != "python" and not _family(catalog, name) and not _is_cuda(catalog, name)

    (got_pypi, got_conda), (kept_pypi, kept_conda) = common(map(_pins, environments)), common(own)
    pypi, conda = got_pypi | kept_pypi, got_conda | kept_conda
    result = []
    for environment, mine in zip(environments, own, strict=True):
        now = _pins(environment)
        moved = {n: (conda[n], "") for n, (v, _) in now.conda.items() if conda.get(n, v) != v}
        aligned = {name: pypi.get(name, version) for name, version in now.pypi.items()}
        conda_pins = {**now.conda, **moved, **mine.conda}
        result.append(dataclasses.replace(now, pypi={**aligned, **mine.pypi}, conda=conda_pins))
    return result


def already_meets(environment: Environment, preferences: Preferences) -> bool:
    now = _pins(environment)
    return all(preferences.pypi.get(name) == pin for name, pin in now.pypi.items()) and all(
        preferences.conda.get(name) == pin for name, pin in now.conda.items()
    )
