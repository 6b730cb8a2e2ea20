"""These back ends solve conda's packages first, and the wheels on top of them."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.classify.toolkits import metapackage_rows
from cudalock.findings import Code, Finding, phrase
from cudalock.implied import Concession, ImpliedRequirement
from cudalock.indexes.conda.match_specs import parse_match_spec
from cudalock.indexes.pypi.interpreter import is_free_threaded, parse_requirement
from cudalock.manifests import demands
from cudalock.manifests.schema import ToolkitRelease, ToolkitRow
from cudalock.model import Ecosystem
from cudalock.resolve.backends.from_indexes import PipBackend, other_source
from cudalock.resolve.conda.prefix import Prefix
from cudalock.resolve.conda.record_filter import RecordFilter
from cudalock.resolve.conda.release_pins import conda_range
from cudalock.resolve.conda.solver import CondaRequest, CondaSolver
from cudalock.resolve.conda.unfit_builds import binary_requests
from cudalock.resolve.context import Context, NoSolution, NotOnChannels
from cudalock.resolve.pip.candidate_filter import CandidateFilter
from cudalock.resolve.pip.finder import PackageFinder
from cudalock.resolve.pip.provider import WheelProvider
from cudalock.resolve.pip.solving import solve_wheels
from cudalock.resolve.solved import Solved, SpecChange
from cudalock.resolve.solver.model import combined
from cudalock.rules import framework_builds
from cudalock.spec.model import Listed


class PipOnCondaBackend(PipBackend):
    """The frameworks are wheels, and conda supplies Python and the `conda-packages`."""

    def prepare(self) -> None:
        _read_channels(self._context, [])

    def open_releases(self, releases: list[ToolkitRelease]) -> list[ToolkitRelease]:
        return [r for r in releases if not RecordFilter(self._context, r).excluding_entries()]

    def solve(self, release: ToolkitRelease | None, found: Sequence[ImpliedRequirement]) -> Solved:
        return _Rounds(self._context, release, found, conda_has_frameworks=False).solve()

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

    def solve(self, release: ToolkitRelease | None, found: Sequence[ImpliedRequirement]) -> Solved:
        return _Rounds(self._context, release, found, conda_has_frameworks=True).solve()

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
    wanted = [parse_match_spec(text) for text in (*context.spec.conda_packages, *pins)]
    wanted += [parse_match_spec(text.replace("===", "==").partition("+")[0]) for text in frameworks]
    names = ["pip", "micromamba", *(row.conda_binary_name for row in catalog.frameworks.values())]
    names += [*catalog.naming.conda_release_packages, *catalog.components["cudart"].conda]
    channels.read([*names, *(each.name for each in wanted)])
    if not all(any(each.admits(r.version) for r in channels.records(each.name)) for each in wanted):
        channels.ask_again()


class _Rounds:
    """It solves conda and then the wheels, and goes round again while they need other versions."""

    def __init__(
        self,
        context: Context,
        release: ToolkitRelease | None,
        found: Sequence[ImpliedRequirement],
        *,
        conda_has_frameworks: bool,
    ) -> None:
        self._context, self._release, self._found = context, release, found
        self._conda_has_frameworks = conda_has_frameworks
        self._conda = CondaSolver(context, release, has_frameworks=conda_has_frameworks)
        self._granted: list[CondaRequest] = []
        # These are the distributions and components that conda cannot change any further.
        self._settled: set[str] = set()
        # Had one of these been given up, conda might have granted more.
        self._concessions: set[Concession] = set()

    def solve(self) -> Solved:
        prefix = self._with_fitting_binaries(self._conda.solve())
        while True:
            solved = self._wheels_on(prefix)
            requests = {k: each for k, each in _requests(solved, prefix) if k not in self._settled}
            if not requests:
                return solved
            for key, request in requests.items():
                is_worth_asking = request not in self._granted and self._conda.may_grant(request)
                if is_worth_asking and (changed := self._ask([request])):
                    prefix = changed
                else:
                    self._settled.add(key)

    def _ask(self, requests: list[CondaRequest]) -> Prefix | None:
        try:
            prefix = self._conda.solve([*self._granted, *requests])
        except NotOnChannels as failure:
            self._concessions |= failure.concessions
            return None
        self._granted += requests
        return prefix

    def _with_fitting_binaries(self, prefix: Prefix) -> Prefix:
        """What a package's binaries show can rule its build out, or bound what it depends on."""
        while True:
            wanted = binary_requests(self._context, self._release, prefix)
            bounds = [each for each in wanted if each not in self._granted]
            changed = self._ask(bounds) if bounds else None
            if changed is None:
                return prefix
            prefix = changed

    def _wheels_on(self, prefix: Prefix) -> Solved:
        context, target = self._context, self._context.spec.target
        python = f"{prefix.python}t" if is_free_threaded(target.python) else prefix.python
        finder = PackageFinder(context, replace(target, python=python))
        fixed = [provider for name, provider in prefix.providers.items() if name in self._settled]
        provider = WheelProvider(
            CandidateFilter(context, finder, self._release, fixed),
            prefix,
            frozenset(self._settled),
            awaits_frameworks=self._conda_has_frameworks,
            found=self._found,
        )
        roots = provider.roots(with_frameworks=not self._conda_has_frameworks)
        try:
            solution = solve_wheels(provider, roots)
        except NoSolution as failure:
            failure.concessions |= self._concessions | prefix.concessions
            raise
        return Solved(context, self._release, solution, provider, prefix)


def _requests(solved: Solved, prefix: Prefix) -> Iterator[tuple[str, CondaRequest]]:
    """Yield what conda must change for these wheels, by Python distribution or by component."""
    catalog = solved.context.catalog
    for request in _implied_requests(solved, prefix):
        yield request.spec, request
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
            if package.build and any(framework_builds.shortfalls(catalog, package.build, provider)):
                wanted = demands.accepted_range(catalog, package.build, name, "conda")
                # The last name is the one that every version has.
                yield name, CondaRequest(f"{provider.component.conda[-1]} {conda_range(wanted)}")


def _implied_requests(solved: Solved, prefix: Prefix) -> Iterator[CondaRequest]:
    """Yield the undeclared requirements on conda's own packages that the prefix does not meet."""
    versions = {record.name: record.version for record in prefix.records}
    present = {name: str(each.version) for name, each in prefix.distributions.items()}
    present |= versions | {each.name: str(each.version) for each in solved.wheels}
    for each in solved.provider.dependency_reader.undeclared.learned:
        if each.ecosystem != "conda" or not solved.context.keeps(each.concession):
            continue
        version = present.get(each.package)
        if each.package and not (version and each.binds(each.package, version)):
            continue
        spec = f"{each.name} {conda_range(SpecifierSet(each.specifier))}"
        if each.name in versions:
            is_met = parse_match_spec(spec).admits(versions[each.name])
        else:
            is_met = not each.installs
        if not is_met:
            yield CondaRequest(spec, each.installs)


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
