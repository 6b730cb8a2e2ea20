"""This module says what keeps one locked wheel from its newer releases."""

from collections.abc import Iterator
from typing import NamedTuple

from packaging.version import Version

from cudalock.findings import Finding, phrase
from cudalock.indexes.pypi.versions import ProjectRelease
from cudalock.manifests.catalog import TOOLKIT_WHEEL
from cudalock.manifests.schema import ToolkitRelease
from cudalock.resolve.pip import conflict_findings
from cudalock.resolve.pip.candidate_filter import CandidateFilter
from cudalock.resolve.pip.dependency_reader import described
from cudalock.resolve.pip.solving import newer_than
from cudalock.resolve.search import Search
from cudalock.resolve.solved import Solved
from cudalock.resolve.solver.model import Candidate, Requirement, combined
from cudalock.rules.framework_builds import OTHER_CUDA

_MOST_CLASHES = 3


class _Cause(NamedTuple):
    # Of two causes of one kind, only one is told.
    kind: str
    text: str
    # Otherwise it is every resolver's business, and only `why` tells it.
    is_news: bool = True


def why_unused(search: Search, release: ToolkitRelease) -> str:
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


class NewerReleases:
    def __init__(self, search: Search, solved: Solved, candidate: Candidate) -> None:
        self._search, self._solved, self._candidate = search, solved, candidate
        self._name, self._provider = candidate.name, solved.provider
        self._context, self._catalog = search.context, search.context.catalog
        self._filter, self._finder = solved.provider.filter, solved.finder
        self._requirements = solved.solution.requirements[candidate.name]
        self._extras = solved.extras(candidate.name)
        self._is_listed = any(not each.by for each in self._requirements)

    def news(self) -> list[str]:
        """Return the causes that are worth a note."""
        if not self._is_worth_a_note():
            return []
        ordinary = [
            each
            for each in self._requirements
            if not each.by or not (self._is_listed or each.is_constraint)
        ]
        causes = self._causes(
            [each for each in self._newer() if each.version in combined(ordinary)]
        )
        return [cause.text for cause in causes if cause.is_news]

    def all_causes(self) -> list[str]:
        """Return why the next release up is not locked, and why the newest is not."""
        newer = self._newer()
        if not newer:
            return []
        # A requirement that rules the next release out needs no look at that release.
        nearest = newer[-1].version
        limits = [each for each in self._requirements if nearest not in each.specifier]
        firm = [described(each) for each in limits if newer[0].version not in each.specifier]
        if firm or not self._is_worth_a_note():
            return firm[:_MOST_CLASHES]
        return [cause.text for cause in self._causes(newer)]

    def _newer(self) -> list[ProjectRelease]:
        if self._candidate.url:
            return []
        locked, releases = (
            self._candidate.version,
            self._finder.releases(self._name, self._solved.release),
        )
        return [
            each
            for each in newer_than(releases, locked)
            if not each.version.is_prerelease
            and Version(each.version.public) > Version(locked.public)
            if not all(file.yanked for file in each.files)
        ]

    def _is_worth_a_note(self) -> bool:
        """A release's components are old on purpose, and a framework's parts move with it."""
        component = self._catalog.wheel_component(self._name)
        framework = self._catalog.framework_of(self._name)
        is_inner = framework and self._context.listed(framework.name) and not self._is_listed
        is_toolkit = self._name in (TOOLKIT_WHEEL, *self._catalog.naming.follow_major)
        return not (is_inner or is_toolkit or (component and component.kind != "independent"))

    def _causes(self, newer: list[ProjectRelease]) -> list[_Cause]:
        """The newest release and the next one up can be held by different things."""
        if not newer:
            return []
        by_kind: dict[str, _Cause] = {}
        for release in (newer[0], newer[-1]):
            if cause := self._cause(release):
                by_kind.setdefault(cause.kind, cause)
        causes = list(by_kind.values())
        stepped_back = self._solved.solution.stepped_back.get(self._name)
        if stepped_back and not any(cause.is_news for cause in causes):
            clashes = [described(each) for each in stepped_back.clashes[:_MOST_CLASHES]]
            text = phrase("with-version", version=stepped_back.best.version, clashes=clashes)
            # This is what the solver itself ran into, so it replaces a guess.
            causes = [cause for cause in causes if cause.kind != "locked"]
            causes.append(_Cause("clash", text, is_news=self._is_listed))
        return causes

    def _cause(self, release: ProjectRelease) -> _Cause | None:
        name = self._name
        if release.file is None or (release.is_compiled and not release.has_wheel):
            finding = conflict_findings.uninstallable(self._finder, name, release)
            # That an ordinary package has left the spec's Python behind is no news.
            is_framework = self._is_listed and self._catalog.framework_of(name)
            is_news = bool(finding.component or is_framework)
            return _Cause(finding.component or "target", finding.message, is_news)
        if all(release.version != each.version for each in self._filter.matching(name, ())):
            return None
        if rejection := self._filter.rejection(name, release, self._extras):
            if rejection.code not in OTHER_CUDA:
                return _Cause(rejection.code, rejection.message)
            return self._follows_its_framework(release) or self._other_cuda(
                name, release, rejection
            )
        if limits := [each for each in self._requirements if release.version not in each.specifier]:
            return _Cause("limit", described(limits[0]))
        if rejection := self._provider.rejection(name, release, self._requirements):
            return _Cause(rejection.code, rejection.message, is_news=self._is_listed)
        return self._unmet_requirement(release)

    def _follows_its_framework(self, release: ProjectRelease) -> _Cause | None:
        framework = self._solved.solution.candidates.get(self._catalog.companion_of(self._name))
        if framework is None or release.file is None:
            return None
        for each in self._finder.metadata(self._name, release.version, release.file).requirements(
            ()
        ):
            if each.name == framework.name and not each.specifier.contains(framework.version, True):
                own = Requirement(
                    each.name, each.specifier, by=self._name, by_version=str(release.version)
                )
                return _Cause("need", phrase("but-locked", need=described(own), locked=framework))
        return None

    def _other_cuda(self, name: str, release: ProjectRelease, rejection: Finding) -> _Cause:
        """Say why the toolkit release that the build is for was not taken."""
        toolkits = self._catalog.releases_within(self._context.spec.cuda or "")
        # One that was tried has the most to tell.
        toolkits.sort(key=lambda each: each.version not in self._search.failures)
        for toolkit in toolkits:
            other = CandidateFilter(self._context, self._finder, toolkit)
            there = other.rejection(
                name, release, self._solved.extras(name) if name == self._name else ()
            )
            if there and there.code in OTHER_CUDA:
                continue
            if there and toolkit in self._search.scope:
                return _Cause("cuda", there.message)
            texts = rejection.message, why_unused(self._search, toolkit)
            return _Cause("cuda", "; ".join(filter(None, texts)))
        # A release that `cuda` itself rules out is no news.
        return _Cause("cuda", rejection.message, is_news=not self._context.spec.cuda)

    def _requirements_of(self, release: ProjectRelease) -> Iterator[Requirement]:
        candidate = Candidate(self._name, release.version, release.file)
        for extras in dict.fromkeys((frozenset[str](), self._extras)):
            yield from self._provider.dependencies(candidate, extras)

    def _unmet_requirement(self, release: ProjectRelease) -> _Cause | None:
        """Find a requirement of that release which the stack or the other packages rule out."""
        requirements = list(self._requirements_of(release))
        for own in requirements:
            if rejection := self._filter.name_rejection(own.name):
                return _Cause("cuda", f"{described(own)}; {rejection.message}")
        unmet = list(filter(self._is_unmet, requirements))
        causes = [*filter(None, map(self._clash, unmet)), *filter(None, map(self._no_build, unmet))]
        if causes:
            return max(causes, key=lambda cause: cause.is_news)
        if unmet:
            locked = self._solved.solution.candidates[unmet[0].name]
            text = phrase("but-locked", need=described(unmet[0]), locked=locked)
            return _Cause("locked", text, is_news=False)
        return None

    def _is_unmet(self, own: Requirement) -> bool:
        locked = self._solved.solution.candidates.get(own.name)
        return locked is not None and not own.specifier.contains(locked.version, prereleases=True)

    def _clash(self, own: Requirement) -> _Cause | None:
        on = self._solved.solution.requirements
        entries = {"", *(name for name, found in on.items() if any(not each.by for each in found))}
        is_cuda = self._catalog.framework_of(own.name) or self._catalog.wheel_component(own.name)
        for other in sorted(on[own.name], key=lambda each: each.by not in entries):
            if other.by != self._name and combined((own, other)).is_unsatisfiable():
                is_news = other.by in entries and bool(is_cuda or self._is_listed)
                return _Cause("need", f"{described(own)}; {described(other)}", is_news)
        return None

    def _no_build(self, own: Requirement) -> _Cause | None:
        """Say why a framework that the release needs has no build that fits."""
        if not self._filter.gpu_framework(own.name) or self._provider.is_from_conda(own.name):
            return None
        releases = self._filter.matching(own.name, [own])
        if any(self._filter.admits(own.name, each) for each in releases):
            return None
        for release in releases:
            if rejection := self._filter.rejection(own.name, release):
                cause = _Cause(rejection.code, rejection.message)
                if rejection.code in OTHER_CUDA:
                    cause = self._other_cuda(own.name, release, rejection)
                return _Cause("cuda", f"{described(own)}; {cause.text}", is_news=self._is_listed)
        return None
