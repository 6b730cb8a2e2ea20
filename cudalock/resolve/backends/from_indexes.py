"""This back end takes the frameworks and CUDA's libraries from Python indexes."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Literal

from msgspec.structs import replace
from packaging.version import Version

from cudalock.classify.toolkits import metapackage_wheels, wheel_row
from cudalock.findings import Code, Finding, error, phrase
from cudalock.implied import ImpliedRequirement, Strength
from cudalock.indexes.pypi.interpreter import parse_requirement
from cudalock.manifests.schema import ToolkitRelease, ToolkitRow
from cudalock.model import CPU, Ecosystem
from cudalock.resolve.context import Context
from cudalock.resolve.pip import conflict_findings
from cudalock.resolve.pip.candidate_filter import CandidateFilter, NoFilter
from cudalock.resolve.pip.dependency_reader import as_requirement, framework_requirement
from cudalock.resolve.pip.finder import PackageFinder
from cudalock.resolve.pip.provider import WheelProvider
from cudalock.resolve.pip.solving import solve_wheels
from cudalock.resolve.solved import Solved, SpecChange
from cudalock.spec.model import Listed, Spec


class PipBackend:
    ecosystem: Ecosystem = "pypi"

    def __init__(self, context: Context) -> None:
        self._context, self._catalog = context, context.catalog
        self._finder = PackageFinder(context, context.spec.target)
        self._filters: dict[str, CandidateFilter] = {}

    def prepare(self) -> None:
        spec, newest = self._context.spec, self._catalog.releases[0]
        wanted = [as_requirement(parse_requirement(text)) for text in spec.requirements]
        if spec.cuda != CPU:
            wanted += [framework_requirement(self._catalog, e, newest) for e in spec.framework]
        if spec.uses_conda:
            return
        for each in wanted:
            if not each.url:
                self._context.repository.ahead(partial(self._finder.page, each.name))

    def newer_toolkits(self) -> Iterable[ToolkitRow]:
        repository, known = self._context.repository, {r.version for r in self._catalog.releases}
        return [
            wheel_row(self._catalog, repository, release, file)
            for release, file in metapackage_wheels(repository, self._context.default_index).items()
            if release not in known
        ]

    def open_releases(self, releases: list[ToolkitRelease]) -> list[ToolkitRelease]:
        return releases

    def package_name(self, entry: Listed, release: ToolkitRelease | None) -> str:
        return framework_requirement(self._catalog, entry, release).name

    def versions(self, entry: Listed, release: ToolkitRelease | None) -> Iterator[Version]:
        if release is None or self._has_major(entry, release):
            wanted = framework_requirement(self._catalog, entry, release)
            candidate_filter = self._filter(release)
            kept = self._context.preferences.pypi.get(wanted.name)
            self._finder.expect(wanted.name, release, wanted.specifier, kept)
            for each in candidate_filter.matching(wanted.name, [wanted]):
                if candidate_filter.admits(wanted.name, each):
                    yield Version(each.version.public)

    def rejections(
        self, entry: Listed, releases: Sequence[ToolkitRelease | None]
    ) -> list[tuple[Version | None, Finding]]:
        found: list[tuple[Version, Finding]] = []
        absences = []
        for release in releases:
            if release and not self._has_major(entry, release):
                absences.append(
                    error(Code.MIXED_CUDA_MAJORS, "no-build", package=entry, required=release.major)
                )
                continue
            candidate_filter = self._filter(release)
            wanted = framework_requirement(self._catalog, entry, release)
            matching = candidate_filter.matching(wanted.name, [wanted])
            if not matching:
                absences.append(conflict_findings.absence(self._finder, release, [wanted]))
            for each in matching:
                if rejection := candidate_filter.rejection(wanted.name, each):
                    found.append((each.version, rejection))
        absences.sort(key=lambda finding: finding.code != Code.NO_WHEEL)
        return [*sorted(found, key=lambda pair: pair[0], reverse=True)] or [
            (None, f) for f in absences
        ]

    def solve(self, release: ToolkitRelease | None, found: Sequence[ImpliedRequirement]) -> Solved:
        provider = WheelProvider(self._filter(release), found=found)
        solution = solve_wheels(provider, provider.roots(with_frameworks=True))
        return Solved(self._context, release, solution, provider)

    def check_without_cuda(self) -> None:
        # A variant index has other releases for each CUDA series.
        if not self._context.spec.variant_indexes:
            context = dataclasses.replace(self._context, weakest_kept=Strength.CERTAIN)
            provider = WheelProvider(NoFilter(context, self._finder, None))
            solve_wheels(provider, provider.dependency_reader.listed_packages())

    def changes(self, blamed: Collection[str], codes: Collection[Code]) -> Iterator[SpecChange]:
        if Code.COMPILER_MISMATCH in codes:
            yield other_source(self._context.spec, "conda")

    def _has_major(self, entry: Listed, release: ToolkitRelease) -> bool:
        majors = self._catalog.frameworks[entry.name].majors
        return entry.major in (None, release.major) and release.major >= min(majors, default=0)

    def _filter(self, release: ToolkitRelease | None) -> CandidateFilter:
        key = release.version if release else CPU
        if key not in self._filters:
            self._filters[key] = CandidateFilter(self._context, self._finder, release)
        return self._filters[key]


def other_source(spec: Spec, source: Literal["pip", "conda"]) -> SpecChange:
    return SpecChange(phrase("set", key="source", value=source), replace(spec, source=source))
