"""This module solves the conda packages for one toolkit release."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from packaging.specifiers import SpecifierSet

from cudalock.classify.tags import conda_tag
from cudalock.findings import Code, Finding, error
from cudalock.implied import Concession, Strength
from cudalock.indexes.conda.channels import NoCondaSolution
from cudalock.indexes.conda.match_specs import parse_match_spec
from cudalock.indexes.conda.records import Record
from cudalock.indexes.pypi.interpreter import is_free_threaded
from cudalock.manifests import demands
from cudalock.manifests.known_requirements import known_requirements, of_conda_build
from cudalock.manifests.schema import Framework, ToolkitRelease
from cudalock.model import numbers
from cudalock.resolve.conda.prefix import Prefix
from cudalock.resolve.conda.record_filter import (
    RecordFilter,
    gpu_frameworks,
    unwanted_cpu_builds,
)
from cudalock.resolve.conda.release_pins import conda_range, one_of
from cudalock.resolve.context import Context, NoSolution, NotOnChannels
from cudalock.rules import hardware
from cudalock.spec import Listed

_EXPLANATION_LINES = 7
# A solve takes about as long as this many of the wheel solver's steps.
_STEPS_OF_A_SOLVE = 100


@dataclass(frozen=True)
class CondaRequest:
    """It asks conda to install a match spec or, if not `installs`, only to keep to it."""

    spec: str
    installs: bool = False


def _built_for(record: Record) -> tuple[int, ...]:
    return numbers(conda_tag(record.build).cuda)


class CondaSolver:
    def __init__(
        self, context: Context, release: ToolkitRelease | None, *, has_frameworks: bool
    ) -> None:
        """With `has_frameworks`, the spec's frameworks and its compiler come from conda."""
        self._has_frameworks = has_frameworks
        self._context, self._release = context, release
        self._spec, self._catalog, self._channels = context.spec, context.catalog, context.channels
        self._filter = RecordFilter(context, release)
        self._pins = self._filter.pins
        self._frameworks = self._spec.framework if has_frameworks else ()
        # These are the listed packages whose CUDA builds have been asked for.
        self._gpu_builds: set[Concession] = set()

    def solve(self, requests: Sequence[CondaRequest] = ()) -> Prefix:
        try:
            specs, records = self._tools_alone(requests) or self._completed(list(requests))
        except NoCondaSolution as failure:
            finding = self._explained(failure, self._release)
            raise NotOnChannels([finding], self._concessions(failure)) from None
        asked = [parse_match_spec(text).name for text in specs]
        return Prefix(self._context, self._release, records, asked, frozenset(self._gpu_builds))

    def _concessions(self, failure: NoCondaSolution) -> set[Concession]:
        glibcs = re.findall(r"__glibc >=(2\.\d+)", str(failure))
        return self._gpu_builds | self._context.glibc_concessions(glibcs)

    def may_grant(self, request: CondaRequest) -> bool:
        """Tell, without a solve, whether the request leaves each listed framework a version."""
        wanted = parse_match_spec(request.spec)
        return all(
            any(map(wanted.admits, self._ordered(entry)))
            for entry in self._frameworks
            if self._catalog.frameworks[entry.name].conda == wanted.name
        )

    def check_listed_packages(self) -> None:
        """Refuse if the conda packages have no solution with any CUDA."""
        try:
            self._run(self._base_specs(()), [], self._catalog.releases[0].series)
        except NoCondaSolution as failure:
            raise NoSolution([self._explained(failure, None)], self._concessions(failure)) from None

    def _base_specs(self, requests: Sequence[CondaRequest]) -> list[str]:
        python = self._spec.target.python
        specs = [f"python {python.removesuffix('t')}.*", *self._spec.conda_packages]
        if is_free_threaded(python):
            specs.append("python-freethreading")
        if self._channels.records("pip"):
            specs.append("pip")
        return specs + [request.spec for request in requests if request.installs]

    def _run(self, specs: list[str], constraints: list[str], cuda: str | None) -> list[Record]:
        self._context.budget.spend("solving the conda packages", _STEPS_OF_A_SOLVE)
        return self._channels.solve(specs, constraints, cuda, self._kept)

    @cached_property
    def _kept(self) -> list[tuple[str, str, str]]:
        """A preference that names no build stands for that version's latest."""
        kept = []
        for name, (version, build) in self._context.preferences.conda.items():
            builds = (
                [build]
                if build
                else [r.build for r in self._filter.candidates(name) if r.version == version]
            )
            builds.sort(key=lambda build: (numbers(build.rpartition("_")[2]), build))
            kept += [(name, version, latest) for latest in builds[-1:]]
        return kept

    def _tools_alone(
        self, requests: Sequence[CondaRequest]
    ) -> tuple[list[str], list[Record]] | None:
        """Beside pip's frameworks, conda's packages are first tried with no GPU in sight."""
        if self._has_frameworks:
            return None
        specs, frameworks = self._base_specs(requests), gpu_frameworks(self._context)
        try:
            records = self._run(
                specs, [request.spec for request in requests if not request.installs], None
            )
        except NoCondaSolution:
            return None
        if any(self._cuda_variants(records)):
            return None
        for record in records:
            is_cuda = self._catalog.conda_components(record.name) or record.name.startswith("cuda")
            if is_cuda or record.name in frameworks:
                return None
        return specs, records

    def _cuda_variants(self, records: list[Record]) -> Iterator[CondaRequest]:
        """Ask for CUDA builds, unless they are given up or would bring a CUDA beside pip's."""
        if self._spec.framework and not self._has_frameworks:
            return
        for record, builds in unwanted_cpu_builds(self._context, self._release, records):
            gpu_build = Concession(Strength.PREFERRED, "gpu-build", record.name)
            if self._context.keeps(gpu_build):
                self._gpu_builds.add(gpu_build)
                yield CondaRequest(one_of(record.name, builds))

    def _completed(self, requests: list[CondaRequest]) -> tuple[list[str], list[Record]]:
        """Solve, then again with whatever the solution turns out to need and not declare."""
        while True:
            specs = self._base_specs(requests) + self._framework_specs
            records = self._newest_in_order(
                specs, [each.spec for each in requests if not each.installs]
            )
            more = [
                request
                for request in dict.fromkeys(self._undeclared(records))
                if request not in requests
            ]
            if not more:
                return specs, records
            requests += more

    @cached_property
    def _framework_specs(self) -> list[str]:
        specs = []
        for entry in self._frameworks:
            row = self._catalog.frameworks[entry.name]
            specs.append(row.conda)
            if self._release:
                specs += row.conda_adds
        return specs

    def _newest_in_order(self, specs: list[str], constraints: list[str]) -> list[Record]:
        """The solver has no priorities, so each framework in turn is raised as far as it goes."""
        constraints = constraints + self._gpu_constraints
        options = {
            self._catalog.frameworks[e.name].conda: self._ordered(e) for e in self._frameworks
        }
        for name, versions in options.items():
            constraints.append(f"{name} {'|'.join(f'=={v}' for v in versions) or '<0'}")
        # Usually the best of each solves, and the steps below then have nothing left to try.
        try:
            records = self._with_tools(specs, [*constraints, *self._best_builds(options)])
        except NoCondaSolution:
            records = self._with_tools(specs, constraints)
        for name, versions in options.items():
            reached = next(record.version for record in records if record.name == name)
            for version in versions[: versions.index(reached)]:
                with suppress(NoCondaSolution):
                    records = self._with_tools(specs, [*constraints, f"{name} =={version}"])
                    reached = version
                    break
            constraints.append(f"{name} =={reached}")
        for entry in self._frameworks:
            for choice in self._nearer_builds(self._catalog.frameworks[entry.name], records):
                with suppress(NoCondaSolution):
                    records = self._with_tools(specs, [*constraints, choice])
                    constraints.append(choice)
                    break
        return records

    def _best_builds(self, options: dict[str, list[str]]) -> Iterator[str]:
        for entry in self._frameworks:
            framework = self._catalog.frameworks[entry.name]
            for version in options[framework.conda][:1]:
                yield f"{framework.conda} =={version}"
                if self._context.preferences.version("conda", framework.conda) != version:
                    yield from islice(self._builds_by_series(framework, version), 1)

    def _nearer_builds(self, framework: Framework, records: list[Record]) -> Iterator[str]:
        name = framework.conda_binary_name
        for got in (record for record in records if record.name == name):
            if self._context.preferences.conda.get(name) != (got.version, got.build):
                yield from self._builds_by_series(framework, got.version, _built_for(got))

    def _builds_by_series(
        self, framework: Framework, version: str, after: tuple[int, ...] = ()
    ) -> Iterator[str]:
        """Solvers rank by build number, though a build for a later series knows more GPUs."""
        by_series = defaultdict(list)
        for record in self._filter.fitting(framework):
            if record.version == version and _built_for(record) > after:
                by_series[_built_for(record)].append(record)
        for series in sorted(by_series, reverse=True):
            yield one_of(framework.conda_binary_name, by_series[series])

    def _ordered(self, entry: Listed) -> list[str]:
        name = self._catalog.frameworks[entry.name].conda
        kept = self._context.preferences.conda.get(name, ("", ""))[0]
        return sorted(
            (text for _, text in self._filter.versions(entry)), key=lambda text: text != kept
        )

    @cached_property
    def _gpu_constraints(self) -> list[str]:
        """Solvers quietly fall back to CPU builds, so the builds that will do are spelt out."""
        constraints = []
        for name, framework in gpu_frameworks(self._context).items():
            constraints.append(one_of(name, self._filter.fitting(framework)))
        for component, since in hardware.library_caps(self._catalog, self._spec.target).items():
            constraints += [
                f"{name} <{since}" for name in self._catalog.components[component].conda
            ]
        return constraints

    def _with_tools(self, specs: list[str], constraints: list[str]) -> list[Record]:
        """With the release's own tools, or else with the oldest newer ones that do."""
        release, pins = self._release, self._pins
        if release is None or pins is None:
            return self._run(specs, constraints, None)

        def run(tools: dict[str, str]) -> list[Record]:
            return self._run(specs, constraints + pins.constraints(tools), release.series)

        try:
            return run({})
        except NoCondaSolution as failure:
            # conda names each constraint that had a part in the conflict.
            if pins.tools.keys().isdisjoint(str(failure).split()):
                raise
        options = {t: demands.tool_versions(self._catalog, release, t) for t in pins.tools.values()}
        ranges = {tool: f">={v[0]},<{numbers(v[0])[0] + 1}" for tool, v in options.items()}
        records = run(ranges)
        for tool in sorted({pins.tools[r.name] for r in records if r.name in pins.tools}):
            for version in options[tool]:
                with suppress(NoCondaSolution):
                    records = run(ranges | {tool: f"=={version}"})
                    ranges[tool] = f"=={version}"
                    break
        return records

    def _bounds_of_frameworks(self, by_name: dict[str, Record]) -> Iterator[CondaRequest]:
        catalog, platform = self._catalog, self._spec.target.platform
        for framework in catalog.frameworks.values():
            if (record := by_name.get(framework.conda)) is None:
                continue
            release = framework.distribution(0), record.version, platform
            of_build = of_conda_build(catalog, *release, record.build)
            for each in (*known_requirements(catalog, *release), *of_build):
                if each.source == "manifest":
                    known = catalog.frameworks.get(each.name)
                    name = known.conda if known else each.name
                    yield CondaRequest(f"{name} {conda_range(SpecifierSet(each.specifier))}")

    def _undeclared(self, records: list[Record]) -> Iterator[CondaRequest]:
        catalog, by_name = self._catalog, {record.name: record for record in records}
        yield from self._bounds_of_frameworks(by_name)
        yield from self._cuda_variants(records)
        if self._release is None or not self._has_frameworks:
            return
        provided = {c.name for name in by_name for c in catalog.conda_components(name)}
        rows = [catalog.frameworks[entry.name] for entry in self._frameworks]
        needed = {name for row in rows for name in row.needs}
        if any(row.xla for row in rows):
            needed.add("nvcc")
        wanted = [catalog.components[name].conda for name in sorted(needed - provided)]
        if self._spec.compiler:
            wanted.append(catalog.components["nvcc"].conda[-1:])
            libraries = [catalog.components[name] for name in sorted(provided | {"cudart"})]
            wanted += [(f"{c.conda[-1]}-dev",) for c in libraries if c.kind == "library"]
        for names in wanted:
            if existing := next(filter(self._exists, names), None):
                yield CondaRequest(existing, installs=True)

    def _exists(self, name: str) -> bool:
        """Tell whether the channels have the package for this release."""
        pins = self._pins
        assert pins is not None
        return any(
            pins.admit(parse_match_spec(f"{name} =={record.version}"), strictly=True)
            and all(map(pins.admit, record.dependencies))
            for record in self._channels.records(name)
        )

    def _explained(self, failure: NoCondaSolution, release: ToolkitRelease | None) -> Finding:
        """Name the spec's entries that the solver's tree begins with, and then show its head."""
        lines = str(failure).removeprefix("Cannot solve the request because of: ").splitlines()
        shown = [
            re.sub(r"\^\(.*?\)\$", "(a CUDA build)", line)[:150] for line in lines if line.strip()
        ]
        entries = dict(zip(self._context.conda_names, self._spec.conda_packages, strict=True))
        entries |= {self._catalog.frameworks[e.name].conda: str(e) for e in self._frameworks}
        heads = " ".join(line for line in lines if not line.startswith((" ", "│"))).split()
        blamed = {name: text for name, text in entries.items() if name in heads} or entries
        return error(
            Code.UNSATISFIABLE,
            "conda",
            package=next(iter(blamed), "python"),
            required_by=list(blamed),
            required=list(blamed.values()) or f"python {self._spec.target.python}",
            cuda=release.version if release else "",
            tree=shown[:_EXPLANATION_LINES],
        )
