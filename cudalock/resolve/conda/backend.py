"""These back ends solve conda's packages first, and the wheels on top of them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace
from packaging.version import Version

from cudalock.classify.toolkits import metapackage_rows
from cudalock.findings import Code, Finding, phrase
from cudalock.indexes.conda.records import parse_spec
from cudalock.indexes.pypi.interpreter import is_free_threaded, parse_requirement
from cudalock.manifests import demands
from cudalock.manifests.schema import ToolkitRelease, ToolkitRow
from cudalock.model import Ecosystem
from cudalock.resolve.conda.binaries import binary_requests
from cudalock.resolve.conda.candidate_filter import RecordFilter
from cudalock.resolve.conda.pins import conda_range
from cudalock.resolve.conda.prefix import Prefix
from cudalock.resolve.conda.solver import CondaRequest, CondaSolver
from cudalock.resolve.context import Context, NotOnChannels
from cudalock.resolve.pip.backend import PipBackend, other_source, solve_wheels
from cudalock.resolve.pip.candidate_filter import CandidateFilter
from cudalock.resolve.pip.finder import PackageFinder
from cudalock.resolve.pip.provider import WheelProvider
from cudalock.resolve.solved import Solved, SpecChange
from cudalock.resolve.solver.model import combined
from cudalock.rules import builds
from cudalock.spec.model import Listed


class PipOnCondaBackend(PipBackend):
    """The frameworks are wheels, and conda supplies Python and the `conda-packages`."""

    def prepare(self) -> None:
        _read_channels(self._context, [])

    def open_releases(self, releases: list[ToolkitRelease]) -> list[ToolkitRelease]:
        return [r for r in releases if not RecordFilter(self._context, r).excluding_entries()]

    def solve(self, release: ToolkitRelease | None) -> Solved:
        return _solve(self._context, release, conda_has_frameworks=False)

    def check_without_cuda(self) -> None:
        CondaSolver(self._context, None, has_frameworks=False).check_listed_packages()

    def changes(self, blamed: Collection[str], codes: Collection[Code]) -> Iterator[SpecChange]:
        yield from _without_cuda_packages(self._context)
        if self._context.spec.framework or Code.COMPILER_MISMATCH in codes:
            yield other_source(self._context.spec, "conda")


class CondaBackend:
    """The frameworks and CUDA's libraries are conda packages."""

    ecosystem: Ecosystem = "conda"

    def __init__(self, context: Context) -> None:
        self._context, self._catalog = context, context.catalog

    def prepare(self) -> None:
        entries = self._context.spec.framework
        _read_channels(self._context, [self.package_name(e, None) + e.specifier for e in entries])

    def newer_toolkits(self) -> Iterable[ToolkitRow]:
        known = {release.version for release in self._catalog.releases}
        rows = metapackage_rows(self._catalog, self._context.channels)
        return [row for row in rows if row.release not in known]

    def open_releases(self, releases: list[ToolkitRelease]) -> list[ToolkitRelease]:
        filters = [(release, RecordFilter(self._context, release)) for release in releases]
        allowed = [(release, each) for release, each in filters if not each.excluding_entries()]
        return [r for r, each in allowed if each.is_carried()] or [r for r, _ in allowed]

    def package_name(self, entry: Listed, release: ToolkitRelease | None) -> str:
        return self._catalog.frameworks[entry.name].conda

    def versions(self, entry: Listed, release: ToolkitRelease | None) -> Iterator[Version]:
        return (version for version, _ in RecordFilter(self._context, release).versions(entry))

    def rejections(
        self, entry: Listed, releases: Sequence[ToolkitRelease | None]
    ) -> list[tuple[Version | None, Finding]]:
        filters = [RecordFilter(self._context, release) for release in releases]
        found = [pair for each in filters for pair in each.rejections_of(entry)]
        # Where there are CUDA builds, the CPU builds beside them explain nothing.
        found = [pair for pair in found if pair[1].code != Code.CPU_BUILD] or found
        found.sort(key=lambda pair: pair[0], reverse=True)
        return [*found] or [(None, filters[0].absence(entry))]

    def solve(self, release: ToolkitRelease | None) -> Solved:
        return _solve(self._context, release, conda_has_frameworks=True)

    def check_without_cuda(self) -> None:
        CondaSolver(self._context, None, has_frameworks=True).check_listed_packages()

    def changes(self, blamed: Collection[str], codes: Collection[Code]) -> Iterator[SpecChange]:
        spec = self._context.spec
        yield from _without_cuda_packages(self._context)
        for text in spec.packages:
            requirement = parse_requirement(text)
            if requirement.name in blamed and not requirement.url:
                rest = tuple(other for other in spec.packages if other != text)
                conda_packages = (*spec.conda_packages, requirement.name)
                moved = replace(spec, packages=rest, conda_packages=conda_packages)
                yield SpecChange(phrase("move-to-conda", name=requirement.name), moved)
        if spec.framework:
            yield other_source(spec, "pip")


def _read_channels(context: Context, frameworks: list[str]) -> None:
    """Ask for the records that every attempt needs in one query, which is much the quicker."""
    catalog, channels = context.catalog, context.channels
    pins = [f"{name} =={version}" for name, (version, _) in context.preferences.conda.items()]
    wanted = [parse_spec(text) for text in (*context.spec.conda_packages, *pins)]
    wanted += [parse_spec(text.replace("===", "==").partition("+")[0]) for text in frameworks]
    names = ["pip", "micromamba", *(row.conda_binary_name for row in catalog.frameworks.values())]
    names += [*catalog.naming.conda_release_packages, *catalog.components["cudart"].conda]
    channels.read([*names, *(each.name for each in wanted)])
    if not all(any(each.admits(r.version) for r in channels.records(each.name)) for each in wanted):
        channels.ask_again()


def _solve(
    context: Context, release: ToolkitRelease | None, *, conda_has_frameworks: bool
) -> Solved:
    """Solve conda and then the wheels, and go round again while the wheels need other versions."""
    conda = CondaSolver(context, release, has_frameworks=conda_has_frameworks)
    granted: list[CondaRequest] = []
    # These are the distributions and components that conda cannot change any further.
    settled: set[str] = set()
    prefix = conda.solve()
    # What a package's binaries show can rule its build out, or bound what it depends on.
    while bounds := [
        each for each in binary_requests(context, release, prefix) if each not in granted
    ]:
        try:
            prefix = conda.solve([*granted, *bounds])
        except NotOnChannels:
            break
        granted += bounds
    while True:
        python = prefix.python + "t" * is_free_threaded(context.spec.target.python)
        finder = PackageFinder(context, replace(context.spec.target, python=python))
        fixed = [provider for name, provider in prefix.providers.items() if name in settled]
        provider = WheelProvider(
            CandidateFilter(context, finder, release, fixed),
            prefix,
            frozenset(settled),
            awaits_frameworks=conda_has_frameworks,
        )
        roots = provider.dependency_reader.roots(with_frameworks=not conda_has_frameworks)
        solved = Solved(context, release, solve_wheels(provider, roots), provider, prefix)
        requests = {key: each for key, each in _requests(solved, prefix) if key not in settled}
        if not requests:
            return solved
        for key, request in requests.items():
            if request not in granted and conda.may_grant(request):
                with suppress(NotOnChannels):
                    prefix = conda.solve([*granted, request])
                    granted.append(request)
                    continue
            settled.add(key)


def _requests(solved: Solved, prefix: Prefix) -> Iterator[tuple[str, CondaRequest]]:
    """Yield what conda must change for these wheels, by Python distribution or by component."""
    catalog = solved.context.catalog
    for name, candidate in solved.solution.candidates.items():
        wanted = combined(solved.solution.requirements[name])
        if solved.provider.is_awaited(name) and candidate.file is None:
            spec = f"{catalog.frameworks[name].conda} {conda_range(wanted)}"
            yield name, CondaRequest(spec, installs=True)
        elif candidate.file is None and not wanted.contains(candidate.version, prereleases=True):
            record = prefix.distributions[name].record
            yield name, CondaRequest(f"{record.name} {conda_range(wanted)}")
    for package in solved.wheel_packages():
        for name, provider in prefix.providers.items():
            if package.build and any(builds.shortfalls(catalog, package.build, provider)):
                wanted = demands.accepted_range(catalog, package.build, name, "conda")
                # The last name is the one that every version has.
                yield name, CondaRequest(f"{provider.component.conda[-1]} {conda_range(wanted)}")


def _without_cuda_packages(context: Context) -> Iterator[SpecChange]:
    spec, naming = context.spec, context.catalog.naming
    toolkits = (*naming.conda_release_packages, *naming.conda_series_packages)
    by_text = dict(zip(spec.conda_packages, context.conda_names, strict=True))
    cuda = {
        t: n for t, n in by_text.items() if n in toolkits or context.catalog.conda_components(n)
    }
    rest, names = tuple(text for text in by_text if text not in cuda), list(cuda.values())
    if cuda and (rest or spec.framework or spec.packages):
        yield SpecChange(phrase("remove-conda", names=names), replace(spec, conda_packages=rest))
    if any(text != name for text, name in cuda.items()):
        unpinned = replace(spec, conda_packages=(*rest, *names))
        yield SpecChange(phrase("unpin-conda", names=names), unpinned)
