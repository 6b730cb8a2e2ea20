"""This module lists a project's wheels, as the scrapers go through them."""

from collections import defaultdict

from packaging.version import Version

from cudalock.indexes.pypi.interpreter import wheel_platforms
from cudalock.indexes.pypi.pages import File
from cudalock.indexes.pypi.repository import Repository
from cudalock.indexes.pypi.versions import file_version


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
