"""This module sorts a lock's Python packages by the way in which each is installed."""

from collections.abc import Collection
from pathlib import PurePosixPath

from cudalock.lockfile import Environment, PypiPackage
from cudalock.lockfile.source_builds import SourceBuild

DEFAULT_GROUP = "dev"


def groups(environment: Environment) -> list[str]:
    return sorted({group for package in environment.pypi for group in package.groups})


def of_group(environment: Environment, group: str = "") -> list[PypiPackage]:
    """List what a dependency group adds. With no group, list what is needed without any."""
    return [p for p in environment.pypi if group in (p.groups or ("",))]


def with_groups(environment: Environment, chosen: Collection[str]) -> list[PypiPackage]:
    return [p for p in environment.pypi if not p.groups or set(p.groups) & set(chosen)]


def builds(environment: Environment) -> dict[str, SourceBuild]:
    """Return the builds that need the environment, in the order in which they are made."""
    listed = environment.source_builds.packages if environment.source_builds else ()
    return {build.name: build for build in listed if build.in_environment}


def folder_of(environment: Environment, package: PypiPackage) -> str:
    """Return a local package's path from the folder that holds the environment's files."""
    path = PurePosixPath(".." if environment.name else ".", package.path).as_posix()
    # Without a dot in front, an installer would take the path for a name on an index.
    return path if path in (".", "..") or path.startswith(("../", "/")) else f"./{path}"


def needs_build_script(environment: Environment) -> bool:
    keeps_toolchain = environment.source_builds and environment.source_builds.keeps_toolchain
    return bool(builds(environment) or keeps_toolchain)
