"""Solving the conda packages for one toolkit release."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from packaging.specifiers import SpecifierSet

from cudalock.errors import Unsatisfiable
from cudalock.findings import Code, Finding
from cudalock.indexes.conda.channels import NoCondaSolution
from cudalock.indexes.conda.records import Record, parse_spec
from cudalock.manifests import demands
from cudalock.manifests.schema import Framework, ToolkitRelease
from cudalock.model import numbers
from cudalock.resolve.conda import conda_frameworks
from cudalock.resolve.conda.candidate_filter import CondaScreen
from cudalock.resolve.conda.pins import conda_range, one_of
from cudalock.resolve.conda.prefix import Prefix
from cudalock.resolve.context import Context
from cudalock.rules import machine
from cudalock.spec import Listed

_EXPLANATION_LINES = 7


@dataclass(frozen=True)
class Wish:
    """A match spec to install, or, if not `installs`, only to hold where it applies."""

    spec: str
    installs: bool = False


class CondaSide:
    def __init__(self, context: Context, release: ToolkitRelease | None) -> None:
        self._context, self._release = context, release
        self._spec, self._catalog, self._channels = context.spec, context.catalog, context.channels
        self._screen = CondaScreen(context, release)
        self._pins = self._screen.pins
        self._frameworks = self._spec.framework if self._spec.source == "conda" else ()

    def solve(self, wishes: Sequence[Wish] = ()) -> Prefix:
        try:
            specs, records = self._tools_alone(wishes) or self._completed(list(wishes))
        except NoCondaSolution as error:
            within = f" with CUDA {self._release.version}" if self._release else ""
            raise Unsatisfiable([explain(error, within)]) from None
        return Prefix(self._context, self._release, records, [parse_spec(s).name for s in specs])

    def check_listed_packages(self) -> None:
        """Refuse if the conda packages have no solution with any CUDA."""
        try:
            self._run(self._base_specs(()), [], self._catalog.releases[0].series)
        except NoCondaSolution as error:
            raise Unsatisfiable([explain(error, "")]) from None

    def _base_specs(self, wishes: Sequence[Wish]) -> list[str]:
        specs = [f"python {self._spec.target.python}.*", *self._spec.conda_packages]
        specs += ["pip"] if self._channels.records("pip") else []
        return specs + [wish.spec for wish in wishes if wish.installs]

    def _run(self, specs: list[str], constraints: list[str], cuda: str | None) -> list[Record]:
        self._context.budget.check("solving the conda packages")
        return self._channels.solve(specs, constraints, cuda, self._kept)

    @cached_property
    def _kept(self) -> list[tuple[str, str, str]]:
        """A preference that names no build stands for that version's latest."""
        kept = []
        for name, (version, build) in self._context.preferences.conda.items():
            builds = (
                [build]
                if build
                else [r.build for r in self._screen.candidates(name) if r.version == version]
            )
            builds.sort(key=lambda build: (numbers(build.rpartition("_")[2]), build))
            kept += [(name, version, latest) for latest in builds[-1:]]
        return kept

    def _tools_alone(self, wishes: Sequence[Wish]) -> tuple[list[str], list[Record]] | None:
        """Beside pip's frameworks, conda's packages are first tried with no GPU in sight."""
        if self._spec.source == "conda":
            return None
        specs, frameworks = self._base_specs(wishes), conda_frameworks.in_gpu_use(self._context)
        try:
            records = self._run(specs, [wish.spec for wish in wishes if not wish.installs], None)
        except NoCondaSolution:
            return None
        for record in records:
            is_cuda = self._catalog.conda_components(record.name) or record.name.startswith("cuda")
            if is_cuda or record.name in frameworks:
                return None
        return specs, records

    def _completed(self, wishes: list[Wish]) -> tuple[list[str], list[Record]]:
        """Solve, then again with whatever the solution turns out to need and not declare."""
        while True:
            specs = self._base_specs(wishes) + self._framework_specs
            records = self._newest_in_order(specs, [w.spec for w in wishes if not w.installs])
            more = [wish for wish in dict.fromkeys(self._undeclared(records)) if wish not in wishes]
            if not more:
                return specs, records
            wishes += more

    @cached_property
    def _framework_specs(self) -> list[str]:
        rows = [self._catalog.frameworks[entry.name] for entry in self._frameworks]
        return [n for row in rows for n in (row.conda, *(row.conda_adds if self._release else ()))]

    def _newest_in_order(self, specs: list[str], constraints: list[str]) -> list[Record]:
        """The solver has no priorities, so each framework in turn is raised as far as it goes."""
        constraints = constraints + self._gpu_constraints
        options = {
            self._catalog.frameworks[e.name].conda: self._ordered(e) for e in self._frameworks
        }
        for name, versions in options.items():
            constraints.append(f"{name} {'|'.join(f'=={v}' for v in versions) or '<0'}")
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

    def _nearer_builds(self, framework: Framework, records: list[Record]) -> Iterator[str]:
        """Solvers rank by build number, though a build for a later series knows more GPUs."""
        name = framework.conda_carrier_name
        for got in (record for record in records if record.name == name):
            if self._context.preferences.conda.get(name) == (got.version, got.build):
                return
            by_cuda = defaultdict(list)
            for record in self._screen.fitting(framework):
                if record.version == got.version:
                    by_cuda[conda_frameworks.built_for(record)].append(record)
            for cuda in sorted(by_cuda, reverse=True):
                if cuda > conda_frameworks.built_for(got):
                    yield one_of(name, by_cuda[cuda])

    def _ordered(self, entry: Listed) -> list[str]:
        name = self._catalog.frameworks[entry.name].conda
        kept = self._context.preferences.conda.get(name, ("", ""))[0]
        return sorted(
            (text for _, text in self._screen.versions(entry)), key=lambda text: text != kept
        )

    @cached_property
    def _gpu_constraints(self) -> list[str]:
        """Solvers quietly fall back to CPU builds, so the builds that will do are spelt out."""
        constraints = []
        for name, framework in conda_frameworks.in_gpu_use(self._context).items():
            constraints.append(one_of(name, self._screen.fitting(framework)))
        for component, since in machine.library_caps(self._catalog, self._spec.target).items():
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

        with suppress(NoCondaSolution):
            return run({})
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

    def _undeclared(self, records: list[Record]) -> Iterator[Wish]:
        catalog, platform = self._catalog, self._spec.target.platform
        by_name = {record.name: record for record in records}
        for framework in catalog.frameworks.values():
            record = by_name.get(framework.conda)
            limits = (
                catalog.limits(framework.distribution(0), record.version, platform)
                if record
                else []
            )
            for limit in limits:
                if (
                    record
                    and limit.requires
                    and fnmatch.fnmatch(record.build, limit.conda_build or "*")
                ):
                    name, versions = limit.bound
                    known = catalog.frameworks.get(name)
                    yield Wish(
                        f"{known.conda if known else name} {conda_range(SpecifierSet(versions))}"
                    )
        if self._release is None or self._spec.source != "conda":
            return
        provided = {c.name for name in by_name for c in catalog.conda_components(name)}
        rows = [catalog.frameworks[entry.name] for entry in self._frameworks]
        needed = {name for row in rows for name in (*row.needs, *(["nvcc"] if row.xla else []))}
        wanted = [catalog.components[name].conda for name in sorted(needed - provided)]
        if self._spec.compiler:
            wanted.append(catalog.components["nvcc"].conda[-1:])
            libraries = [catalog.components[name] for name in sorted(provided | {"cudart"})]
            wanted += [(f"{c.conda[-1]}-dev",) for c in libraries if c.kind == "library"]
        for names in wanted:
            if existing := next(filter(self._exists, names), None):
                yield Wish(existing, installs=True)

    def _exists(self, name: str) -> bool:
        """Whether the channels have the package for this release."""
        pins = self._pins
        assert pins is not None
        return any(
            pins.admit(parse_spec(f"{name} =={record.version}"), strictly=True)
            and all(map(pins.admit, record.dependencies))
            for record in self._channels.records(name)
        )


def explain(error: NoCondaSolution, within: str) -> Finding:
    """The head of the solver's tree, which is where the cause is."""
    lines = str(error).removeprefix("Cannot solve the request because of: ").splitlines()
    shown = [re.sub(r"\^\(.*?\)\$", "(a CUDA build)", line)[:150] for line in lines if line.strip()]
    tree = "\n".join(shown[:_EXPLANATION_LINES])
    return Finding(
        Code.UNSATISFIABLE, "error", f"the conda packages have no solution{within}:\n{tree}"
    )
