"""Changes to a refused spec. Only those that cudalock has resolved are offered."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, zip_longest

from msgspec.structs import replace

from cudalock.errors import CudalockError
from cudalock.findings import Code, Finding
from cudalock.indexes.pypi.interpreter import parse_requirement
from cudalock.model import CPU, numbers
from cudalock.resolve.attempt import Attempt
from cudalock.resolve.context import Budget, Context, Preferences
from cudalock.resolve.explanations.refusal import distance
from cudalock.resolve.search import Search, framework_versions
from cudalock.rules import machine
from cudalock.spec import Spec

MOST_FIXES = 3
_MOST_TRIES = 10
_SECONDS_FOR_ALL = 45.0
_SECONDS_FOR_ONE = 20.0
# The floors that wheels are built for.
_GLIBCS = ("2.28", "2.34", "2.39")
_UPGRADE_DRIVER = "upgrade the driver to {driver}"

Change = tuple[str, Spec]


def with_fixes(search: Search, findings: Sequence[Finding]) -> list[Finding]:
    """The findings, the checked changes being the fix of each that has none of its own."""
    checked = list(_checked(search, findings))
    if not checked:
        return list(findings)
    text = "cudalock has resolved each of these changes:" + "".join(f"\n- {c}" for c in checked)
    if all(finding.fix for finding in findings):
        return [*findings[:-1], replace(findings[-1], fix=f"{findings[-1].fix}\n{text}")]
    return [finding if finding.fix else replace(finding, fix=text) for finding in findings]


def _checked(search: Search, findings: Sequence[Finding]) -> Iterator[str]:
    context = search.context
    budget = Budget(min(_SECONDS_FOR_ALL, context.budget.left))
    outcomes: list[object] = []
    for _, (words, spec) in zip(range(_MOST_TRIES), _changes(search, findings), strict=False):
        if len(outcomes) == MOST_FIXES or budget.left <= 0:
            return
        context.progress(f"Checking a fix: {words}")
        own_budget = Budget(min(_SECONDS_FOR_ONE, budget.left))
        trial = dataclasses.replace(
            context, spec=spec, budget=own_budget, preferences=Preferences()
        )
        # A fix that cannot be checked is not offered, and the refusal stands either way.
        with suppress(CudalockError):
            attempt = Search(trial).run()
            if (
                attempt
                and (outcome := (replace(spec.target, driver=None), attempt.inventory.packages))
                not in outcomes
            ):
                outcomes.append(outcome)
                yield _described(words, attempt, findings)


def _described(words: str, attempt: Attempt, findings: Sequence[Finding]) -> str:
    context, inventory = attempt.source.screen.context, attempt.inventory
    versions = zip(context.spec.framework, framework_versions(context, attempt), strict=True)
    gives = [f"{entry.name} {version}" for entry, version in versions]
    shown = {finding.package for finding in findings} - {e.name for e in context.spec.framework}
    listed = {parse_requirement(text).name for text in context.spec.packages}
    gives += [f"{p.name} {p.version}" for p in inventory.packages if p.name in shown & listed]
    if inventory.release and inventory.uses_cuda:
        gives.append(f"CUDA {inventory.release.version}")
        if words == _UPGRADE_DRIVER:
            words = words.format(driver=machine.support(inventory, inventory.release).oldest_driver)
    return f"{words} (gives {', '.join(gives)})" if gives else words


def _changes(search: Search, findings: Sequence[Finding]) -> Iterator[Change]:
    """Nearest first, the kinds taking turns so that no one kind uses up the tries."""
    codes = {finding.code for finding in findings}
    kinds = [
        _conda_changes(search, codes),
        _package_changes(search.context.spec, findings),
        _cuda_changes(search),
        _framework_changes(search.context.spec, findings),
        _machine_changes(search.context, codes),
    ]
    return filter(None, chain.from_iterable(zip_longest(*kinds)))


def _cuda_changes(search: Search) -> Iterator[Change]:
    spec, releases = search.context.spec, search.context.catalog.releases
    wanted = spec.cuda
    if wanted is None or wanted == CPU:
        return
    if spec.framework:
        open_series = {r.series for r in releases if search.ceilings(r) is not None} - {wanted}
        for series in sorted(open_series, key=lambda series: distance(series, wanted))[:2]:
            yield f'cuda = "{series}"', replace(spec, cuda=series)
    yield "remove `cuda`", replace(spec, cuda=None)


def _framework_changes(spec: Spec, findings: Sequence[Finding]) -> Iterator[Change]:
    blamed = {finding.package for finding in findings}
    pinned = [entry for entry in reversed(spec.framework) if entry.specifier or entry.major]

    def unpinned(names: set[str]) -> Spec:
        entries = (
            replace(e, specifier="", major=None) if e.name in names else e for e in spec.framework
        )
        return replace(spec, framework=tuple(entries))

    for entry in sorted(pinned, key=lambda entry: entry.name not in blamed):
        yield f'in `framework`, just "{entry.name}"', unpinned({entry.name})
    if len(pinned) > 1:
        yield "in `framework`, no versions", unpinned({entry.name for entry in pinned})
    for entry in reversed(spec.framework[1:]):
        rest = tuple(other for other in spec.framework if other != entry)
        yield (
            f"remove {entry.name}, which can have an environment of its own",
            replace(spec, framework=rest),
        )


def _package_changes(spec: Spec, findings: Sequence[Finding]) -> Iterator[Change]:
    words = {word.strip(",;:") for finding in findings for word in finding.message.split()}
    words |= {finding.package for finding in findings}
    for text in spec.packages:
        requirement = parse_requirement(text)
        name, rest = requirement.name, tuple(other for other in spec.packages if other != text)
        if not {name, text} & words:
            continue
        if requirement.specifier:
            bare = text.replace(str(requirement.specifier), "", 1)
            yield f'in `packages`, just "{bare}"', replace(spec, packages=(*rest, bare))
        if spec.source == "conda" and not requirement.url:
            moved = replace(spec, packages=rest, conda_packages=(*spec.conda_packages, name))
            yield f"move {name} to `conda-packages`", moved


def _conda_changes(search: Search, codes: set[Code]) -> Iterator[Change]:
    context, spec = search.context, search.context.spec
    naming = context.catalog.naming
    toolkits = (*naming.conda_release_packages, *naming.conda_series_packages)
    by_text = dict(zip(spec.conda_packages, context.conda_names, strict=True))
    cuda = {
        t: n for t, n in by_text.items() if n in toolkits or context.catalog.conda_components(n)
    }
    rest = tuple(text for text in by_text if text not in cuda)
    if cuda and (rest or spec.framework or spec.packages):
        words = f"remove {', '.join(cuda.values())} from `conda-packages`"
        yield words, replace(spec, conda_packages=rest)
    if any(text != name for text, name in cuda.items()):
        words = f"in `conda-packages`, no version on {', '.join(cuda.values())}"
        yield words, replace(spec, conda_packages=(*rest, *cuda.values()))
    if spec.framework and spec.source == "conda":
        yield 'source = "pip"', replace(spec, source="pip")
    elif (spec.framework and spec.uses_conda) or Code.COMPILER_MISMATCH in codes:
        yield 'source = "conda"', replace(spec, source="conda")


def _machine_changes(context: Context, codes: set[Code]) -> Iterator[Change]:
    spec, target = context.spec, context.spec.target
    if Code.DRIVER_TOO_OLD in codes:
        rows = context.catalog.hardware.floors
        floors = [row.linux if target.is_linux else row.windows for row in rows]
        for driver in (*(f for f in floors if numbers(f) > numbers(target.driver or "")), None):
            yield _UPGRADE_DRIVER, replace(spec, target=replace(target, driver=driver))
    if not codes & {Code.NO_WHEEL, Code.NO_BUILD}:
        return
    for glibc in [g for g in _GLIBCS if target.is_linux and numbers(g) > numbers(target.glibc)][:1]:
        words = f'machine.glibc = "{glibc}", if the machine has it'
        yield words, replace(spec, target=replace(target, glibc=glibc))
    minor = numbers(target.python)[1]
    for python in (f"3.{minor + step}" for step in (-1, 1, -2, 2, -3, -4) if minor + step >= 6):
        yield f'python = "{python}"', replace(spec, target=replace(target, python=python))
