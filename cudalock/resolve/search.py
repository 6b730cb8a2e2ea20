"""The search chooses the toolkit release: newest frameworks in their order, then newest release."""

import logging
from collections.abc import Iterable
from functools import cached_property
from itertools import chain

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.errors import Unsatisfiable
from cudalock.implied import Concession
from cudalock.manifests.schema import ToolkitRelease
from cudalock.model import CPU, numbers
from cudalock.resolve.attempt import Attempt, attempt
from cudalock.resolve.backends import backend_for
from cudalock.resolve.context import Context, NoSolution, OutOfBudget, WhateverTheCuda
from cudalock.rules import hardware
from cudalock.spec.model import Listed

logger = logging.getLogger(__name__)

Versions = tuple[Version, ...]


class Search:
    """It insists on all that its context has not given up."""

    def __init__(self, context: Context) -> None:
        self.context, self.backend = context, backend_for(context)
        # What went wrong with each release that was tried, most promising first.
        self.failures: dict[str, Unsatisfiable] = {}
        # This is set if the search ended early, since no release would have done.
        self.verdict: Unsatisfiable | None = None
        # These failed in an earlier search, over something that is now given up.
        self._worth_another_try: set[str] = set()
        self._newest: dict[tuple[Listed, str], Version | None] = {}

    def concessions(self) -> set[Concession]:
        """Return what had a part in a failure of this search, and could be given up."""
        if self.verdict:
            return _concessions(self.verdict) - self.context.given_up
        found = set().union(*map(_concessions, self.failures.values()))
        for entry in self.context.spec.framework:
            if not self.series(entry, self.runnable):
                causes = (cause for _, cause in self.backend.rejections(entry, self.runnable))
                glibcs = (cause.required for cause in causes if cause.component == "glibc")
                found |= self.context.glibc_concessions(glibcs)
        return found - self.context.given_up

    def giving_up(self, concession: Concession) -> "Search":
        """Return a search without it. A failure in which it had no part still stands."""
        search = Search(self.context.giving_up([concession]))
        if search.context.spec.target == self.context.spec.target:
            search.failures = dict(self.failures)
            search._worth_another_try = self._worth_another_try | {
                label for label, each in self.failures.items() if concession in _concessions(each)
            }
        return search

    @cached_property
    def scope(self) -> list[ToolkitRelease | None]:
        """These are the releases that the spec leaves open, newest first."""
        cuda = self.context.spec.cuda
        if cuda == CPU:
            return [None]
        return [*self.backend.open_releases(self.context.catalog.releases_within(cuda or ""))]

    @cached_property
    def runnable(self) -> list[ToolkitRelease | None]:
        """These are the ones that the machine can run, or else all, so that the rules say why."""
        context = self.context

        def runs(release: ToolkitRelease) -> bool:
            findings = hardware.fit(context.catalog, release, context.spec.target, None)
            return not context.policy.errors(findings)

        return [release for release in self.scope if release is None or runs(release)] or self.scope

    def newest(self, entry: Listed, release: ToolkitRelease | None) -> Version | None:
        """Return the framework's newest version that is compatible with the release."""
        key = entry, _label(release)
        if key not in self._newest:
            self._newest[key] = next(self.backend.versions(entry, release), None)
        return self._newest[key]

    def newest_of_all(self, release: ToolkitRelease | None) -> Versions | None:
        found = []
        for entry in self.context.spec.framework:
            if (version := self.newest(entry, release)) is None:
                return None
            found.append(version)
        return tuple(found)

    def series(
        self, entry: Listed, releases: Iterable[ToolkitRelease | None]
    ) -> dict[str, Version]:
        """Return the framework's newest version for each series that it has one for."""
        newest: dict[str, Version] = {}
        for release in releases:
            if version := self.newest(entry, release):
                key = release.series if release else CPU
                newest[key] = max(version, newest.get(key, version))
        return newest

    def run(self) -> Attempt | None:
        """Return the best attempt, or None. Then `verdict`, `failures` or the back end says why."""
        self.context.progress("Reading the indexes")
        try:
            return self._keeping_pins() or self._best()
        except OutOfBudget:
            raise
        except Unsatisfiable as verdict:
            self.verdict = verdict.with_traceback(None)
            return None

    def _keeping_pins(self) -> Attempt | None:
        """Try the earlier lock's release, and then those that can keep its frameworks."""
        earlier = self.context.preferences.release
        kept = [
            r for r in self.runnable if _label(r) == earlier and self.newest_of_all(r) is not None
        ]
        others = (r for r in self.runnable if r not in kept and self._keeps_frameworks(r))
        return next(filter(None, map(self._try, chain(kept, others))), None)

    def _keeps_frameworks(self, release: ToolkitRelease | None) -> bool:
        preferences, verdicts = self.context.preferences, []
        for entry in self.context.spec.framework:
            name = self.backend.package_name(entry, release)
            pin = preferences.version(self.backend.ecosystem, name)
            if pin and SpecifierSet(entry.specifier).contains(pin, prereleases=True):
                versions = self.backend.versions(entry, release)
                verdicts.append(Version(Version(pin).public) in versions)
        return bool(verdicts) and all(verdicts) and self.newest_of_all(release) is not None

    def _best(self) -> Attempt | None:
        """A release is tried only while it could still beat the best so far."""
        plans = [(top, r) for r in self.runnable if (top := self.newest_of_all(r)) is not None]
        plans.sort(key=lambda plan: plan[0], reverse=True)
        best: Attempt | None = None
        best_rank: tuple[Versions, tuple[int, ...]] | None = None
        for top, release in plans:
            newness = numbers(_label(release))
            if best_rank and (top, newness) <= best_rank:
                break
            if self._has_failed(release):
                continue
            if found := self._try(release):
                rank = tuple(found.frameworks.values()), newness
                if best_rank is None or rank > best_rank:
                    best, best_rank = found, rank
            elif len(self.failures) == 1 and best is None and len(plans) > 1:
                # Packages that clash among themselves would fail on every release in turn.
                self.backend.check_without_cuda()
        return best

    def _has_failed(self, release: ToolkitRelease | None) -> bool:
        return _label(release) in self.failures.keys() - self._worth_another_try

    def _try(self, release: ToolkitRelease | None) -> Attempt | None:
        if self._has_failed(release):
            return None
        label = _label(release)
        self._worth_another_try.discard(label)
        try:
            found = attempt(self.context, self.backend, release)
        except (OutOfBudget, WhateverTheCuda):
            raise
        except Unsatisfiable as refusal:
            logger.debug("%s will not do: %s", label, refusal)
            self.failures[label] = refusal.with_traceback(None)
            return None
        self.failures.pop(label, None)
        return found


def _concessions(failure: Unsatisfiable) -> set[Concession]:
    return failure.concessions if isinstance(failure, NoSolution) else set()


def _label(release: ToolkitRelease | None) -> str:
    return release.version if release else CPU
