"""This module lists a project's wheels, as the scrapers go through them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from packaging.version import Version

from cudalock.indexes.pypi.interpreter import wheel_platforms
from cudalock.indexes.pypi.pages import File
from cudalock.indexes.pypi.repository import Repository
from cudalock.indexes.pypi.versions import file_version
from cudalock.model import LINUX


@dataclass(frozen=True)
class CompiledRelease:
    """One of its wheels is read, since those for other Pythons link alike."""

    version: Version
    platform: str
    file: File
    files: list[File]


def wheels_by_release(
    repository: Repository, index: str, name: str
) -> dict[tuple[Version, str], list[File]]:
    """Group the wheels by final version and platform. The last is compiled, and so says most."""
    files = [file for file in repository.files(index, name) if file.is_wheel]
    files.sort(key=lambda file: (not file.name.endswith("-any.whl"), file.name))
    wheels = defaultdict(list)
    for file in files:
        version = file_version(name, file)
        if version and not (version.is_prerelease or version.local):
            for platform in wheel_platforms(file.name):
                wheels[version, platform].append(file)
    return wheels


def compiled_releases(
    wheels: Mapping[tuple[Version, str], list[File]],
) -> Iterator[CompiledRelease]:
    """Yield the releases that have binaries for Linux, and are not yanked."""
    for (version, platform), files in wheels.items():
        compiled = [file for file in files if not file.name.endswith("-any.whl")]
        if platform not in LINUX or not compiled:
            continue
        file = next((each for each in reversed(compiled) if "-cp311-" in each.name), compiled[-1])
        if not file.yanked:
            yield CompiledRelease(version, platform, file, compiled)
