"""This module finds parts of one product that a solution has at different versions.

A core and its plugin, or a front end and its kernels, often state no bound on each other. They are
known by their shared versions, together with a shared project, a shared name or a link.
"""

from collections.abc import Collection, Iterator
from functools import cache
from itertools import combinations

from packaging.version import Version

from cudalock.classify import siblings
from cudalock.implied import ImpliedRequirement
from cudalock.indexes.remote_zip import read_member, remote_zip
from cudalock.linking.facts import LinkFacts
from cudalock.manifests.extensions import shows_signs
from cudalock.resolve.pip.successors import is_capped
from cudalock.resolve.solved import Solved
from cudalock.resolve.solver.model import Candidate, Requirement


def requirements(solved: Solved) -> Iterator[ImpliedRequirement]:
    for one, other in _pairs(solved):
        if one.version.release == other.version.release or _have_a_bound(solved, one, other):
            continue
        shared = _shared_versions(solved, one, other)
        if shared and _are_of_one_project(solved, one, other):
            yield from siblings.requirements(one.name, other.name, shared)


def _pairs(solved: Solved) -> Iterator[tuple[Candidate, Candidate]]:
    """Yield the pairs that are worth a look, which are few and have to do with the GPU."""
    catalog = solved.context.catalog
    wheels = [
        each
        for each in solved.wheels
        if not (each.url or each.needs_build or catalog.companion_of(each.name))
        if catalog.wheel_component(each.name) is None
        and each.name not in catalog.naming.follow_major
    ]
    for_the_gpu = {each.name for each in wheels if _is_for_the_gpu(solved, each)}
    linked = {each.name: _other_sonames(solved, each) for each in wheels}
    for one, other in combinations(wheels, 2):
        if one.name in for_the_gpu or other.name in for_the_gpu:
            is_namesake = siblings.first_word(one.name) == siblings.first_word(other.name)
            if is_namesake or _on_each_other(solved, one, other):
                yield one, other
                continue
        if (linked[one.name] or linked[other.name]) and _are_linked(solved, one, other):
            yield one, other


def _is_for_the_gpu(solved: Solved, candidate: Candidate) -> bool:
    metadata, facts = solved.provider.metadata(candidate), _facts(solved, candidate)
    if facts and facts.is_for_the_gpu:
        return True
    return shows_signs(candidate.name, metadata.topics, *metadata.required_names)


def _facts(solved: Solved, candidate: Candidate) -> LinkFacts | None:
    return solved.inventory.by_name["pypi", candidate.name].facts


def _other_sonames(solved: Solved, candidate: Candidate) -> set[str]:
    facts = _facts(solved, candidate)
    if facts is None:
        return set()
    return {soname for needs in facts.all_needs() for soname in needs.other_sonames}


def _are_linked(solved: Solved, one: Candidate, other: Candidate) -> bool:
    for needer, supplier in ((one, other), (other, one)):
        facts = _facts(solved, supplier)
        if facts and not _other_sonames(solved, needer).isdisjoint(facts.provides):
            return True
    return False


def _on_each_other(solved: Solved, one: Candidate, other: Candidate) -> list[Requirement]:
    """Return what the two declare of each other."""
    on = solved.solution.requirements
    both = [each for each in on[one.name] if each.by == other.name]
    both += [each for each in on[other.name] if each.by == one.name]
    return [each for each in both if not (each.implied and each.implied.source == "sibling")]


def _have_a_bound(solved: Solved, one: Candidate, other: Candidate) -> bool:
    """Where the maintainers have stated one, they know best."""
    return any(map(is_capped, _on_each_other(solved, one, other)))


def _shared_versions(solved: Solved, *pair: Candidate) -> list[Version]:
    """Dating every release is slow, so the versions that both have are looked at first."""
    one, other = (_version_numbers(solved, each) for each in pair)
    if not siblings.shared_versions(*(_history(solved, each, one & other) for each in pair)):
        return []
    return siblings.shared_versions(*(_history(solved, each, one | other) for each in pair))


def _version_numbers(solved: Solved, candidate: Candidate) -> set[tuple[int, ...]]:
    releases = solved.finder.releases(candidate.name, solved.release)
    return {_without_zeros(each.version.release) for each in releases}


@cache
def _without_zeros(numbers: tuple[int, ...]) -> tuple[int, ...]:
    """1.0 and 1.0.0 are one version."""
    while numbers[-1:] == (0,):
        numbers = numbers[:-1]
    return numbers


def _history(
    solved: Solved, candidate: Candidate, wanted: Collection[tuple[int, ...]]
) -> siblings.History:
    dates: dict[Version, float | None] = {}
    for release in solved.finder.releases(candidate.name, solved.release):
        version = release.version
        if _without_zeros(version.release) not in wanted or version.is_prerelease:
            continue
        if release.files:
            # A post-release mends one part alone, and the oldest of a version comes last.
            dates[Version(version.base_version)] = release.files[0].uploaded
    return siblings.History(candidate.name, dates)


def _are_of_one_project(solved: Solved, one: Candidate, other: Candidate) -> bool:
    if _are_linked(solved, one, other):
        return True
    pages = _project_pages(solved, one), _project_pages(solved, other)
    if all(pages):
        return not set(pages[0]).isdisjoint(pages[1])
    return siblings.first_word(one.name) == siblings.first_word(other.name)


def _project_pages(solved: Solved, candidate: Candidate) -> list[str]:
    repository, file = solved.context.repository, candidate.file
    assert file is not None

    def read() -> list[str]:
        with remote_zip(repository.http, file.url) as archive:
            for name in archive.namelist():
                if name.endswith(".dist-info/METADATA") and name.count("/") == 1:
                    return siblings.project_pages(read_member(archive, name))
        return []

    return repository.cache.remember("project-pages", file.sha256 or file.url, list[str], read)
