"""This module orders prebuilt extensions, which have a build for each CUDA and each torch."""

from collections import defaultdict
from collections.abc import Iterable

from packaging.version import Version

from cudalock.classify.tags import BuildTag, build_tag
from cudalock.indexes.pypi.interpreter import Interpreter
from cudalock.indexes.pypi.pages import File
from cudalock.indexes.pypi.versions import ProjectRelease
from cudalock.model import numbers


def by_build(
    releases: Iterable[ProjectRelease], interpreter: Interpreter, series: str
) -> list[ProjectRelease]:
    """Make each build a release. Of one version, those nearest to the CUDA series come first."""
    builds: dict[tuple[Version, BuildTag], list[File]] = defaultdict(list)
    for release in releases:
        for file in release.files:
            builds[release.version, build_tag(str(release.version), file.url)].append(file)

    def rank(key: tuple[Version, BuildTag]) -> tuple[object, ...]:
        version, tag = key
        cuda = numbers(tag.cuda)
        # A build for an older series finds all its symbols; one for a newer may not.
        nearness = (True, cuda) if cuda <= numbers(series) else (False, tuple(-n for n in cuda))
        return Version(version.public), nearness, numbers(tag.torch), version

    ordered = sorted(builds, key=rank, reverse=True)
    return [ProjectRelease.of(key[0], builds[key], interpreter) for key in ordered]
