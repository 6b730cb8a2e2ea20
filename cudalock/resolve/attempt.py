"""Trying to build the whole environment on one toolkit release."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cudalock import rules
from cudalock.errors import Unsatisfiable
from cudalock.findings import Code, Finding
from cudalock.inventory import Inventory, Package
from cudalock.manifests import demands
from cudalock.manifests.schema import ToolkitRelease
from cudalock.resolve.context import Context
from cudalock.resolve.explanations import conflicts
from cudalock.resolve.pip import solver
from cudalock.resolve.pip.candidate_filter import Screen
from cudalock.resolve.pip.finder import Shelf
from cudalock.resolve.pip.provider import WheelSource
from cudalock.resolve.pip.requirements import FIRST_MAJOR_WITH_NVCC_WHEEL
from cudalock.resolve.pip.solver import Choice, Need, Solution, combined

if TYPE_CHECKING:
    from cudalock.resolve.conda.prefix import Prefix
    from cudalock.resolve.conda.solver import Wish


@dataclass(frozen=True)
class Attempt:
    source: WheelSource
    solution: Solution
    inventory: Inventory
    findings: list[Finding]

    @property
    def wheels(self) -> list[Choice]:
        return [choice for choice in self.solution.choices.values() if choice.file]


def attempt(context: Context, release: ToolkitRelease | None) -> Attempt:
    context.progress(f"Trying CUDA {release.version}" if release else "Resolving")
    if context.spec.uses_conda:
        source, solution = _with_conda(context, release)
    else:
        source = WheelSource(Screen(context, Shelf(context, context.spec.target), release))
        solution = solve_wheels(source, source.demands.roots())
    packages = (
        *(source.prefix.packages if source.prefix else ()),
        *_wheel_packages(source, solution),
    )
    inventory = Inventory(context.catalog, context.spec.target, packages, release)
    findings = [*rules.audit(inventory, complete=True), *_missing_compiler(context, inventory)]
    if errors := context.errors(findings):
        raise Unsatisfiable(_with_origin(solution, finding) for finding in errors)
    return Attempt(source, solution, inventory, findings)


def _with_origin(solution: Solution, finding: Finding) -> Finding:
    """Name the entry of the spec that brings in the package at fault."""
    trail = [finding.package]
    for name in trail:
        parents = [need.by for need in solution.needs.get(name, ()) if not need.is_bound]
        if "" in parents:
            origin = f"; {name} brings in {finding.package}" if name != finding.package else ""
            return replace(finding, message=finding.message + origin)
        trail += [parent for parent in parents if parent not in trail]
    return finding


def solve_wheels(source: WheelSource, roots: list[Need]) -> Solution:
    try:
        source.warm(roots)
        return solver.solve(roots, source)
    except solver.Conflict as conflict:
        raise Unsatisfiable(conflicts.explain(source, conflict.needs)) from None
    finally:
        source.close()


def _wheel_packages(source: WheelSource, solution: Solution) -> Iterator[Package]:
    context = source.screen.context
    for name, choice in solution.choices.items():
        if choice.file:
            extras = frozenset(extra for need in solution.needs[name] for extra in need.extras)
            build = source.build(Choice(name, choice.version, choice.file, extras))
            framework = context.catalog.framework_of(name)
            listed = framework is not None and context.listed(framework.name) is not None
            yield Package("pypi", name, str(choice.version), build, listed)


def _with_conda(context: Context, release: ToolkitRelease | None) -> tuple[WheelSource, Solution]:
    """conda first, then the wheels on top; and round again while the wheels need other versions."""
    from cudalock.resolve.conda.solver import CondaSide

    conda = CondaSide(context, release)
    granted: list[Wish] = []
    settled: set[str] = set()
    prefix = conda.solve()
    while True:
        shelf = Shelf(context, replace(context.spec.target, python=prefix.python))
        providers = [p for name, p in prefix.providers.items() if name in settled]
        source = WheelSource(Screen(context, shelf, release, providers), prefix, frozenset(settled))
        solution = solve_wheels(source, source.demands.roots())
        wishes = {k: w for k, w in _wishes(source, solution, prefix) if k not in settled}
        if not wishes:
            return source, solution
        for key, wish in wishes.items():
            try:
                if wish in granted:
                    raise Unsatisfiable([])
                prefix = conda.solve([*granted, wish])
                granted.append(wish)
            except Unsatisfiable:
                context.budget.check("solving the conda packages")
                settled.add(key)


def _wishes(
    source: WheelSource, solution: Solution, prefix: "Prefix"
) -> Iterator[tuple[str, "Wish"]]:
    """What conda must change for these wheels, by Python distribution or by component."""
    from cudalock.resolve.conda.pins import conda_range
    from cudalock.resolve.conda.solver import Wish

    catalog = source.screen.context.catalog
    for name, choice in solution.choices.items():
        wanted = combined(solution.needs[name])
        if source.is_awaited(name) and choice.file is None:
            yield (
                name,
                Wish(f"{catalog.frameworks[name].conda} {conda_range(wanted)}", installs=True),
            )
        elif choice.file is None and not wanted.contains(choice.version, prereleases=True):
            yield name, Wish(f"{prefix.distributions[name].record.name} {conda_range(wanted)}")
    for package in _wheel_packages(source, solution):
        for name, provider in prefix.providers.items():
            if package.build and any(rules.builds.shortfalls(catalog, package.build, provider)):
                wanted = demands.accepted_range(catalog, package.build, name, "conda")
                # The last name is the one that every version has.
                yield name, Wish(f"{provider.component.conda[-1]} {conda_range(wanted)}")


def _missing_compiler(context: Context, inventory: Inventory) -> Iterator[Finding]:
    release, nvcc = inventory.release, context.catalog.components["nvcc"]
    if not context.spec.compiler or release is None:
        return
    names = {(package.ecosystem, package.name) for package in inventory.packages}
    has_wheel = release.major >= FIRST_MAJOR_WITH_NVCC_WHEEL and ("pypi", nvcc.wheel) in names
    if has_wheel or ("conda", nvcc.conda[-1]) in names:
        return
    if context.spec.source == "pip":
        message = f"no wheel has a working nvcc for CUDA {release.series}; they hold only ptxas"
        fix = f'Set source = "conda", or use CUDA {FIRST_MAJOR_WITH_NVCC_WHEEL}.'
    else:
        message = f"the channels have no {nvcc.conda[-1]} for CUDA {release.version}"
        fix = "conda-forge has it from CUDA 12 on, and the nvidia channel from 11.3."
    yield Finding(Code.COMPILER_MISMATCH, "error", message, fix)
