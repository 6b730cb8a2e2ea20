"""This module notes which packages are older than their newest release, and what holds them."""

from collections.abc import Iterator
from itertools import takewhile

from packaging.version import Version

from cudalock.errors import NetworkError
from cudalock.findings import Code, Finding, note, phrase
from cudalock.indexes.pypi.interpreter import parse_requirement
from cudalock.indexes.pypi.versions import ProjectRelease
from cudalock.manifests.catalog import TOOLKIT_WHEEL
from cudalock.manifests.schema import ToolkitRelease
from cudalock.model import series_of
from cudalock.resolve.attempt import Attempt
from cudalock.resolve.pip import conflict_findings, other_index
from cudalock.resolve.pip.candidate_filter import CandidateFilter
from cudalock.resolve.pip.dependency_reader import described
from cudalock.resolve.search import Search
from cudalock.resolve.solved import Solved
from cudalock.resolve.solver.model import Candidate, combined
from cudalock.rules.framework_builds import OTHER_CUDA
from cudalock.spec.model import Listed


def notes(search: Search, attempt: Attempt) -> Iterator[Finding]:
    """A pin that an earlier lock had is only kept, whatever else may hold it, and gets no note."""
    context, solved = search.context, attempt.solved
    for candidate in solved.wheels:
        try:
            if not solved.provider.is_locked(candidate):
                yield from _Wheel(search, solved, candidate).note()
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
    # One pin can be both why another CUDA failed and the limit here.
    fresh = [cause for at, cause in enumerate(causes) if cause not in "; ".join(causes[:at])]
    return note(Code.HELD_BACK, "causes", package=name, found=version, causes=fresh, fix=fix)


def _why_unused(search: Search, release: ToolkitRelease) -> str:
    spec = search.context.spec
    if release not in search.scope:
        return phrase("ruled-out-by-conda-packages")
    for entry in spec.framework:
        if search.newest(entry, release) is None:
            return phrase("no-build-there", entry=entry)
    if failure := search.failures.get(release.version):
        return phrase("failed-there", cause=failure.findings[0].message.splitlines()[0].rstrip(":"))
    if search.context.preferences.release:
        return phrase("cuda-is-kept")
    return phrase("earlier-entry-is-older") if spec.framework else ""


def _conda_note(
    search: Search, toolkit: ToolkitRelease, entry: Listed, locked: Version
) -> Iterator[Finding]:
    releases = search.context.catalog.releases_within(search.context.spec.cuda or "")
    release = max(releases, key=lambda each: search.newest(entry, each) or locked)
    if (newest := search.newest(entry, release)) and newest > locked:
        if newest == search.newest(entry, toolkit):
            yield _held(entry.name, locked, [phrase("does-not-solve", version=newest)])
        else:
            why = _why_unused(search, release)
            cause = phrase("fits-other-cuda", version=newest, series=release.series, why=why)
            yield _held(entry.name, locked, [cause], _from_conda(search))
        return
    for version, finding in search.backend.rejections(entry, [toolkit]):
        if version and version > locked and finding.code not in OTHER_CUDA:
            yield _held(entry.name, locked, [finding.message])
            return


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


class _Wheel:
    def __init__(self, search: Search, solved: Solved, candidate: Candidate) -> None:
        self._search, self._solved, self._candidate = search, solved, candidate
        self._name, self._provider = candidate.name, solved.provider
        self._context, self._catalog = search.context, search.context.catalog
        self._filter, self._finder = solved.provider.filter, solved.finder
        self._requirements = solved.solution.requirements[candidate.name]
        self._extras = solved.extras(candidate.name)
        self._is_listed = any(not each.by for each in self._requirements)

    def note(self) -> Iterator[Finding]:
        name, version = self._name, self._candidate.version
        if self._candidate.url or not self._is_worth_a_note():
            return
        # Ordinary pins on a dependency are every resolver's business, and not worth a note.
        allowed = combined(
            each
            for each in self._requirements
            if not each.by or not (self._is_listed or each.is_constraint)
        )
        releases = self._finder.releases(name, self._solved.release)
        newer = [
            each
            for each in takewhile(lambda each: each.version > version, releases)
            if not each.version.is_prerelease and each.version in allowed
            if Version(each.version.public) > Version(version.public)
            if not all(file.yanked for file in each.files)
        ]
        if not newer:
            return
        # The newest release and the next one up can be held by different things.
        found = [self._cause(each) for each in (newer[0], newer[-1])]
        causes = {kind: text for kind, text in reversed(found) if kind}
        stepped_back = self._solved.solution.stepped_back.get(name)
        if self._is_listed and stepped_back and not causes:
            clashes = [described(each) for each in stepped_back.clashes[:3]]
            causes[""] = phrase("with-version", version=stepped_back.best.version, clashes=clashes)
        if causes:
            yield _held(name, version, list(reversed(causes.values())))

    def _is_worth_a_note(self) -> bool:
        """A release's components are old on purpose, and a framework's parts move with it."""
        component = self._catalog.wheel_component(self._name)
        framework = self._catalog.framework_of(self._name)
        is_inner = framework and self._context.listed(framework.name) and not self._is_listed
        is_toolkit = self._name in (TOOLKIT_WHEEL, *self._catalog.naming.follow_major)
        return not (is_inner or is_toolkit or (component and component.kind != "independent"))

    def _cause(self, release: ProjectRelease) -> tuple[str, str]:
        """Return its kind and its words. The kind is empty for a cause that is not worth a note."""
        name = self._name
        if release.file is None or (release.is_compiled and not release.has_wheel):
            finding = conflict_findings.uninstallable(self._finder, name, release)
            # That an ordinary package has left the spec's Python behind is no news.
            is_news = self._is_listed and self._catalog.framework_of(name)
            return finding.component or ("target" if is_news else ""), finding.message
        if all(release.version != each.version for each in self._filter.matching(name, ())):
            return "", ""
        if rejection := self._filter.rejection(name, release, self._extras):
            if rejection.code in OTHER_CUDA:
                return self._other_cuda(release, rejection)
            return rejection.code, rejection.message
        if limits := [each for each in self._requirements if release.version not in each.specifier]:
            return "limit", described(limits[0])
        if rejection := self._provider.rejection(name, release, self._requirements):
            return rejection.code if self._is_listed else "", rejection.message
        return self._unmet_requirement(release)

    def _other_cuda(self, release: ProjectRelease, rejection: Finding) -> tuple[str, str]:
        for toolkit in self._catalog.releases_within(self._context.spec.cuda or ""):
            other = CandidateFilter(self._context, self._finder, toolkit)
            there = other.rejection(self._name, release, self._extras)
            if there and there.code in OTHER_CUDA:
                continue
            if there and toolkit in self._search.scope:
                return "cuda", there.message
            return "cuda", "; ".join(
                filter(None, [rejection.message, _why_unused(self._search, toolkit)])
            )
        # A release that `cuda` itself rules out is no news.
        return "" if self._context.spec.cuda else "cuda", rejection.message

    def _unmet_requirement(self, release: ProjectRelease) -> tuple[str, str]:
        """Find a requirement of that release which the stack or the spec's entries rule out."""
        catalog, on = self._catalog, self._solved.solution.requirements
        entries = {"", *(name for name, found in on.items() if any(not each.by for each in found))}
        candidate = Candidate(self._name, release.version, release.file)
        for extras in dict.fromkeys((frozenset(), self._extras)):
            for own in self._provider.dependencies(candidate, extras):
                if rejection := self._filter.name_rejection(own.name):
                    return "cuda", f"{described(own)}; {rejection.message}"
                is_cuda = catalog.framework_of(own.name) or catalog.wheel_component(own.name)
                for other in on.get(own.name, ()) if is_cuda or self._is_listed else ():
                    is_firm = other.by in entries and other.by != self._name
                    if is_firm and combined((own, other)).is_unsatisfiable():
                        return "need", f"{described(own)}; {described(other)}"
        return "", ""
