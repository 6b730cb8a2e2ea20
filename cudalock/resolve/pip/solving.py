"""This module runs the solver on wheels, and says what could be given up where it fails."""

from collections.abc import Iterable, Iterator
from itertools import takewhile

from packaging.version import Version

from cudalock.implied import Concession
from cudalock.indexes.pypi.versions import ProjectRelease
from cudalock.manifests.build_rows import build_rows
from cudalock.manifests.catalog import TOOLKIT_WHEEL, Catalog
from cudalock.resolve import solver
from cudalock.resolve.context import NoSolution, WhateverTheCuda
from cudalock.resolve.pip import conflict_findings, optional_use
from cudalock.resolve.pip.provider import WheelProvider
from cudalock.resolve.solver.model import Obstacle, Requirement, Solution


def solve_wheels(provider: WheelProvider, roots: list[Requirement]) -> Solution:
    """Return a solution, or raise `NoSolution`."""
    try:
        return solver.solve(roots, provider)
    except solver.Conflict as conflict:
        findings = conflict_findings.explain(provider, conflict)
        concessions = concessions_in(provider, conflict.obstacle)
        if _may_depend_on_cuda(provider, conflict.obstacle):
            raise NoSolution(findings, concessions) from None
        raise WhateverTheCuda(findings, concessions) from None
    finally:
        provider.close()


def concessions_in(provider: WheelProvider, obstacle: Obstacle) -> set[Concession]:
    """Return what a search could give up, of all that had a part in a conflict."""
    found = {each.concession for each in obstacle.requirements if each.concession}
    for name in obstacle.exhausted:
        found |= provider.withheld[name]
    found.update(map(optional_use.loading_of, _optional_dependencies(provider, obstacle)))
    if provider.context.spec.is_glibc_assumed:
        found |= provider.context.glibc_concessions(_wanted_glibcs(provider, obstacle))
    return found


def _optional_dependencies(provider: WheelProvider, obstacle: Obstacle) -> Iterator[str]:
    """Yield the dependencies whose binaries are in the way, and whose newest asker does without."""
    context = provider.context
    for name in sorted(filter(context.binaries.is_extension, obstacle.exhausted)):
        on_it = [
            each for each in obstacle.requirements if each.name == name and not each.is_constraint
        ]
        askers = list(filter(None, map(provider.asker_of, on_it)))
        if not on_it or len(askers) < len(on_it):
            continue
        asker = max(askers, key=lambda each: (each.name, each.version))
        wanted = [each for each in on_it if provider.asker_of(each) == asker]
        release = next(iter(provider.filter.matching(name, wanted)), None)
        if not (release and release.file and context.binaries.known(name, release.file)):
            continue
        has_own_range = any(
            each.by == name and each.implied and each.implied.source == "binaries"
            for each in obstacle.requirements
        )
        is_in_the_way = has_own_range or provider.filter.rejection(name, release)
        if is_in_the_way and optional_use.is_optional(context, name, release.file, [asker]):
            yield name


def newer_than(releases: Iterable[ProjectRelease], version: Version) -> list[ProjectRelease]:
    """Return those of a package's releases, newest first, that came after the version."""
    return list(takewhile(lambda release: release.version > version, releases))


def glibc_for(provider: WheelProvider, name: str, release: ProjectRelease) -> str:
    """Return the newer glibc that a release's wheel needs, by its tag or its binaries, or ""."""
    if not release.has_wheel:
        return provider.finder.newer_glibc(release)
    rejection = provider.filter.rejection(name, release)
    return rejection.required if rejection and rejection.component == "glibc" else ""


def _wanted_glibcs(provider: WheelProvider, obstacle: Obstacle) -> Iterator[str]:
    for each in obstacle.requirements:
        is_from_index = not (each.url or provider.is_from_conda(each.name))
        if each.name not in obstacle.exhausted or not is_from_index:
            continue
        if provider.filter.name_rejection(each.name):
            continue
        releases = provider.finder.releases(each.name, provider.release)
        if newest := next((r for r in releases if r.version in each.specifier and r.files), None):
            yield glibc_for(provider, each.name, newest)


def _may_depend_on_cuda(provider: WheelProvider, obstacle: Obstacle) -> bool:
    context = provider.context
    if provider.prefix or any(provider.withheld[name] for name in obstacle.exhausted):
        return True
    # Which GPUs such a source release compiles for depends on its nvcc.
    if any(build_rows(context.catalog, name) for name in obstacle.exhausted):
        return True
    return any(
        is_cuda(context.catalog, name) or context.binaries.is_extension(name)
        for name in obstacle.names
    )


def is_cuda(catalog: Catalog, name: str) -> bool:
    """Tell whether the toolkit release has a say in which versions of a wheel are candidates."""
    is_toolkit = name == TOOLKIT_WHEEL or name in catalog.naming.follow_major
    return is_toolkit or bool(catalog.framework_of(name) or catalog.wheel_major(name))
