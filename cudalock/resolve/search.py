"""Choosing the toolkit release: the newest frameworks in their order, then the newest release."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.errors import Unsatisfiable
from cudalock.findings import Finding
from cudalock.manifests.schema import ToolkitRelease
from cudalock.model import CPU, numbers
from cudalock.resolve.attempt import Attempt, attempt, solve_wheels
from cudalock.resolve.context import Context, OutOfTime
from cudalock.resolve.pip.candidate_filter import Screen, Unscreened
from cudalock.resolve.pip.finder import Shelf
from cudalock.resolve.pip.provider import WheelSource
from cudalock.resolve.pip.requirements import framework_need
from cudalock.spec import Listed

Versions = tuple[Version, ...]


@dataclass
class Search:
    context: Context
    # What went wrong with each release that was tried, most promising first.
    failures: dict[str, tuple[Finding, ...]] = field(default_factory=dict)
    _ceilings: dict[tuple[Listed, str], Version | None] = field(default_factory=dict)
    _screens: dict[str, Screen] = field(default_factory=dict)

    def screen(self, release: ToolkitRelease | None) -> Screen:
        key, context = release.version if release else CPU, self.context
        if key not in self._screens:
            self._screens[key] = Screen(context, Shelf(context, context.spec.target), release)
        return self._screens[key]

    def scope(self) -> list[ToolkitRelease | None]:
        """The releases that `cuda` and the listed conda packages leave open, newest first."""
        return self._scope

    @cached_property
    def _scope(self) -> list[ToolkitRelease | None]:
        context, spec = self.context, self.context.spec
        if spec.cuda == CPU:
            return [None]
        releases: list[ToolkitRelease | None] = [*context.catalog.releases_within(spec.cuda or "")]
        if spec.uses_conda:
            from cudalock.resolve.conda.candidate_filter import CondaScreen

            releases = [r for r in releases if not CondaScreen(context, r).listed_misfits()]
            if spec.source == "conda":
                releases = [r for r in releases if CondaScreen(context, r).is_carried()] or releases
        return releases

    def has_major(self, entry: Listed, release: ToolkitRelease) -> bool:
        majors = self.context.catalog.frameworks[entry.name].majors
        return entry.major in (None, release.major) and release.major >= min(majors, default=0)

    def _versions(self, entry: Listed, release: ToolkitRelease | None) -> Iterator[Version]:
        """Of a framework, those that might work with the release, newest first."""
        context = self.context
        if context.spec.source == "conda":
            from cudalock.resolve.conda.candidate_filter import CondaScreen

            yield from (version for version, _ in CondaScreen(context, release).versions(entry))
        elif release is None or self.has_major(entry, release):
            screen = self.screen(release)
            need = framework_need(context.catalog.frameworks[entry.name], entry, release)
            for offer in screen.matching(need.name, [need]):
                if not screen.objection(need.name, offer):
                    yield Version(offer.version.public)

    def ceiling(self, entry: Listed, release: ToolkitRelease | None) -> Version | None:
        key = entry, release.version if release else CPU
        if key not in self._ceilings:
            self._ceilings[key] = next(self._versions(entry, release), None)
        return self._ceilings[key]

    def ceilings(self, release: ToolkitRelease | None) -> Versions | None:
        found = []
        for entry in self.context.spec.framework:
            if (version := self.ceiling(entry, release)) is None:
                return None
            found.append(version)
        return tuple(found)

    def series(
        self, entry: Listed, releases: Iterable[ToolkitRelease | None]
    ) -> dict[str, Version]:
        """The framework's newest version for each series that it has one for."""
        newest: dict[str, Version] = {}
        for release in releases:
            if version := self.ceiling(entry, release):
                key = release.series if release else CPU
                newest[key] = max(version, newest.get(key, version))
        return newest

    def run(self) -> Attempt | None:
        self.context.progress("Reading the indexes")
        plans = [(top, r) for r in self.scope() if (top := self.ceilings(r)) is not None]
        plans.sort(key=lambda plan: plan[0], reverse=True)
        return self._keeping_pins([release for _, release in plans]) or self._best(plans)

    def _keeping_pins(self, releases: list[ToolkitRelease | None]) -> Attempt | None:
        """The earlier release if it still does, else one that keeps the earlier frameworks."""
        earlier = self.context.preferences.release
        kept = [release for release in releases if release and release.version == earlier]
        others = (r for r in releases if r not in kept and self._keeps_frameworks(r))
        return next(filter(None, map(self._try, chain(kept, others))), None)

    def _keeps_frameworks(self, release: ToolkitRelease | None) -> bool:
        context, pins = self.context, self.context.preferences
        verdicts = []
        for entry in context.spec.framework:
            framework = context.catalog.frameworks[entry.name]
            if context.spec.source == "conda":
                pin = pins.conda.get(framework.conda, ("", ""))[0]
            else:
                pin = pins.pypi.get(framework_need(framework, entry, release).name, "")
            if pin and SpecifierSet(entry.specifier).contains(pin, prereleases=True):
                verdicts.append(Version(Version(pin).public) in self._versions(entry, release))
        return bool(verdicts) and all(verdicts)

    def _best(self, plans: list[tuple[Versions, ToolkitRelease | None]]) -> Attempt | None:
        """A release is tried only while it could still beat the best so far."""
        context = self.context
        best: Attempt | None = None
        best_rank: tuple[Versions, tuple[int, ...]] | None = None
        for top, release in plans:
            newness = numbers(release.version) if release else ()
            if best_rank and (top, newness) <= best_rank:
                break
            if (release.version if release else CPU) in self.failures:
                continue
            if found := self._try(release):
                rank = framework_versions(context, found), newness
                if best_rank is None or rank > best_rank:
                    best, best_rank = found, rank
            elif len(self.failures) == 1 and best is None and len(plans) > 1:
                self._refuse_if_cuda_is_not_the_cause()
        return best

    def _try(self, release: ToolkitRelease | None) -> Attempt | None:
        try:
            return attempt(self.context, release)
        except OutOfTime:
            raise
        except Unsatisfiable as refusal:
            self.failures[release.version if release else CPU] = refusal.findings
            return None

    def _refuse_if_cuda_is_not_the_cause(self) -> None:
        """Packages that clash among themselves would fail on every release in turn."""
        context = self.context
        if context.spec.uses_conda:
            from cudalock.resolve.conda.solver import CondaSide

            CondaSide(context, None).check_listed_packages()
            return
        source = WheelSource(Unscreened(context, Shelf(context, context.spec.target), None))
        if not context.spec.pytorch_index:
            solve_wheels(source, source.demands.listed_packages())


def framework_versions(context: Context, found: Attempt) -> Versions:
    release = found.inventory.release
    installed = {(p.ecosystem, p.name): p.version for p in found.inventory.packages}
    versions = []
    for entry in context.spec.framework:
        framework = context.catalog.frameworks[entry.name]
        if context.spec.source == "conda":
            version = installed["conda", framework.conda]
        else:
            version = str(
                found.solution.choices[framework_need(framework, entry, release).name].version
            )
        versions.append(Version(Version(version).public))
    return tuple(versions)
