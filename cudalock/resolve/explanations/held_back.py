"""This module notes which packages are older than their newest release, and what holds them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from packaging.version import Version

from cudalock.errors import NetworkError
from cudalock.findings import Code, Finding, note, phrase
from cudalock.indexes.pypi.interpreter import parse_requirement
from cudalock.lockfile import THE_SPEC
from cudalock.manifests.schema import ToolkitRelease
from cudalock.model import numbers, series_of
from cudalock.resolve.attempt import Attempt
from cudalock.resolve.explanations.newer_releases import NewerReleases, why_unused
from cudalock.resolve.pip import other_index
from cudalock.resolve.pip.dependency_reader import described
from cudalock.resolve.pip.successors import is_capped
from cudalock.resolve.search import Search
from cudalock.resolve.solved import Solved
from cudalock.resolve.solver.model import combined
from cudalock.rules.framework_builds import OTHER_CUDA
from cudalock.spec.model import Listed


def causes(search: Search, attempt: Attempt) -> dict[str, str]:
    """Return, for the lock, why each package that has newer releases is not at one of them.

    A kept pin is looked at again only if the earlier lock had a cause for it. Otherwise every new
    release on an index would change the lock.
    """
    solved, preferences = attempt.solved, search.context.preferences
    found = {}
    for candidate in solved.wheels:
        if solved.provider.is_locked(candidate) and candidate.name not in preferences.held_back:
            continue
        # The lock needs nothing about releases that it does not use.
        with suppress(NetworkError):
            found[candidate.name] = NewerReleases(search, solved, candidate).all_causes()
    if solved.prefix:
        for record in solved.prefix.records:
            label = f"conda {record.name}"
            is_kept = preferences.version("conda", record.name) == record.version
            if not is_kept or label in preferences.held_back:
                found[label] = _causes_of_conda_package(search, attempt, record.name)
    return {name: "; ".join(_distinct(texts)) for name, texts in sorted(found.items()) if texts}


def _causes_of_conda_package(search: Search, attempt: Attempt, name: str) -> list[str]:
    """Look only at what the spec names, and at what an undeclared requirement limits."""
    solved, context = attempt.solved, search.context
    assert solved.prefix is not None
    for entry in context.spec.framework:
        is_its = (
            search.backend.ecosystem == "conda"
            and context.catalog.frameworks[entry.name].conda == name
        )
        if is_its and solved.release:
            locked = attempt.frameworks[entry.name]
            return list(
                filter(None, [_cause_of_conda_framework(search, solved.release, entry, locked)])
            )
    versions = {record.name: record.version for record in solved.prefix.records}
    implied = [
        phrase(
            "needs",
            who=each.package or THE_SPEC,
            requirement=name + each.specifier,
            reason=each.evidence,
        )
        for each in solved.provider.dependency_reader.undeclared.learned
        if (each.ecosystem, each.name) == ("conda", name) and each.specifier.startswith("<")
    ]
    for distribution, held in solved.prefix.distributions.items():
        if held.record.name == name:
            on_it = solved.solution.requirements.get(distribution, ())
            implied += [
                described(r) for r in on_it if r.by and not r.is_from_conda and is_capped(r)
            ]
    if implied or name not in context.conda_names:
        return implied[-2:]
    newer = [
        r for r in context.channels.records(name) if numbers(r.version) > numbers(versions[name])
    ]
    if not newer:
        return []
    return solved.prefix.against(max(newer, key=lambda each: (numbers(each.version), each.url)))


def notes(search: Search, attempt: Attempt) -> Iterator[Finding]:
    """A pin that an earlier lock had is only kept, whatever else may hold it, and gets no note."""
    context, solved = search.context, attempt.solved
    for candidate in solved.wheels:
        try:
            is_kept = solved.provider.is_locked(candidate)
            if not is_kept and (news := NewerReleases(search, solved, candidate).news()):
                yield _held(candidate.name, candidate.version, news)
        except NetworkError:
            # The lock needs nothing about releases that it does not use.
            yield note(Code.UNCHECKED, "newer-releases", package=candidate.name)
    for entry in context.spec.framework:
        version, name = (
            attempt.frameworks[entry.name],
            search.backend.package_name(entry, solved.release),
        )
        kept = context.preferences.version(search.backend.ecosystem, name)
        if kept.partition("+")[0] == str(version):
            continue
        if any(candidate.name == name for candidate in solved.wheels):
            yield from _variant_note(search, solved, entry, version)
        elif solved.release:
            yield from _conda_note(search, solved.release, entry, version)


def _variant_note(
    search: Search, solved: Solved, entry: Listed, locked: Version
) -> Iterator[Finding]:
    context = search.context
    if not (index := context.catalog.variant_index_of(entry.name)):
        return
    others = [e for e in context.spec.framework if e.name not in index.packages]
    # What ruled a release out would rule out another index's build for it too.
    failed = {series_of(version) for version in search.failures}
    failed |= {s.partition(".")[0] for s in failed} - {str(solved.release and solved.release.major)}
    untried = [r for r in search.scope if r and not {r.series, str(r.major)} & failed]
    shared = (r for r in untried if all(search.newest(e, r) for e in others))
    # A companion's pin moves with its framework; another package's does not.
    requirements = solved.solution.requirements.get(entry.name, ())
    specifier = combined(r for r in requirements if not context.catalog.framework_of(r.by))
    # That index is no help with a version that the default one has for this machine.
    newest = max(search.series(entry, search.runnable).values(), default=locked)
    yield from other_index.newer_build(context, entry.name, specifier & f">{newest}", shared)


def _held(name: str, version: Version, causes: list[str], fix: str = "") -> Finding:
    return note(
        Code.HELD_BACK, "causes", package=name, found=version, causes=_distinct(causes), fix=fix
    )


def _distinct(causes: Iterable[str]) -> list[str]:
    """One pin can be both why another CUDA failed and the limit here."""
    kept: list[str] = []
    for cause in causes:
        if not any(cause in earlier for earlier in kept):
            kept.append(cause)
    return kept


def _conda_note(
    search: Search, toolkit: ToolkitRelease, entry: Listed, locked: Version
) -> Iterator[Finding]:
    if cause := _cause_of_conda_framework(search, toolkit, entry, locked):
        yield _held(entry.name, locked, [cause], _from_conda(search))


def _cause_of_conda_framework(
    search: Search, toolkit: ToolkitRelease, entry: Listed, locked: Version
) -> str:
    releases = search.context.catalog.releases_within(search.context.spec.cuda or "")
    release = max(releases, key=lambda each: search.newest(entry, each) or locked)
    newest = search.newest(entry, release)
    if newest and newest > locked:
        if newest == search.newest(entry, toolkit):
            return phrase("does-not-solve", version=newest)
        why = why_unused(search, release)
        return phrase("fits-other-cuda", version=newest, series=release.series, why=why)
    for version, finding in search.backend.rejections(entry, [toolkit]):
        if version and version > locked and finding.code not in OTHER_CUDA:
            return finding.message
    return ""


def _from_conda(search: Search) -> str:
    """Offer conda's package in place of a wheel that brings a second copy of a library."""
    context = search.context
    listed = {parse_requirement(text).name for text in context.spec.packages}
    names = [
        name
        for failure in search.failures.values()
        for finding in failure.findings
        if finding.code == Code.DUPLICATE_LIBRARY
        for name in finding.required_by
        if name in listed and context.channels.records(name)
    ]
    return phrase("take-from-conda", name=names[0]) if names else ""
