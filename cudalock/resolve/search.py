"""The search chooses the toolkit release: newest frameworks in their order, then newest release."""

import dataclasses
import logging
from collections.abc import Iterable
from functools import cached_property
from itertools import chain

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.errors import Unsatisfiable
from cudalock.manifests.schema import ToolkitRelease
from cudalock.model import CPU, numbers
from cudalock.resolve.attempt import Attempt, attempt
from cudalock.resolve.backend import backend_for
from cudalock.resolve.context import Context, OutOfBudget, WhateverTheCuda
from cudalock.rules import machine
from cudalock.spec.model import Listed

logger = logging.getLogger(__name__)

Versions = tuple[Version, ...]


class Search:
    def __init__(self, context: Context) -> None:
        self.context, self.backend = context, backend_for(context)
        # What went wrong with each release that was tried, most promising first.
        self.failures: dict[str, Unsatisfiable] = {}
        self._newest: dict[tuple[Listed, str], Version | None] = {}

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
            findings = machine.fit(context.catalog, release, context.spec.target, None)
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

    def run(self, *, may_escape: bool = True) -> Attempt | None:
        """Return the best attempt. If there is none, `failures` and the back end can say why.

        With `may_escape`, the last resort is a release that predates its package's bounds.
        """
        self.context.progress("Reading the indexes")
        if found := self._keeping_pins() or self._best():
            return found
        if not (may_escape and self.context.bounds_inherited):
            return None
        logger.debug("trying again with the releases that predate their packages' bounds")
        return Search(dataclasses.replace(self.context, inherits_bounds=False)).run()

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
            if _label(release) in self.failures:
                continue
            if found := self._try(release):
                rank = tuple(found.frameworks.values()), newness
                if best_rank is None or rank > best_rank:
                    best, best_rank = found, rank
            elif len(self.failures) == 1 and best is None and len(plans) > 1:
                # Packages that clash among themselves would fail on every release in turn.
                self.backend.check_without_cuda()
        return best

    def _try(self, release: ToolkitRelease | None) -> Attempt | None:
        try:
            return attempt(self.context, self.backend, release)
        except (OutOfBudget, WhateverTheCuda):
            raise
        except Unsatisfiable as refusal:
            logger.debug("%s will not do: %s", _label(release), refusal)
            self.failures[_label(release)] = refusal.with_traceback(None)
            return None


def _label(release: ToolkitRelease | None) -> str:
    return release.version if release else CPU
