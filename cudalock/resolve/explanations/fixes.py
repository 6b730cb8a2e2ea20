"""This module looks for changes that mend a refused spec, and offers only those that resolve."""

import dataclasses
import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, zip_longest

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.errors import CudalockError
from cudalock.findings import Code, Finding, error, phrase
from cudalock.implied import Strength
from cudalock.indexes.pypi.interpreter import is_free_threaded, parse_requirement
from cudalock.manifests import demands
from cudalock.model import CPU, numbers, series_of
from cudalock.resolve.attempt import Attempt
from cudalock.resolve.context import Context, Preferences
from cudalock.resolve.explanations.refusal import distance
from cudalock.resolve.relaxing import best_outcome
from cudalock.resolve.search import Search
from cudalock.resolve.solved import SpecChange
from cudalock.rules.support import support
from cudalock.spec.model import Spec

logger = logging.getLogger(__name__)

MOST_FIXES = 3
_MOST_TRIALS = 12
_STEPS_OF_A_TRIAL = 6000


def with_fixes(search: Search, findings: Sequence[Finding]) -> list[Finding]:
    """Make the checked changes the fix of each finding that has none of its own."""
    checked = list(_checked(search, findings))
    if not checked:
        return list(findings)
    text = phrase("checked-changes", changes=[_described(*pair, findings) for pair in checked])
    findings = [*findings, *_driver_limit(search.context.spec, checked, findings)]
    if all(finding.fix for finding in findings):
        return [*findings[:-1], replace(findings[-1], fix=f"{findings[-1].fix}\n{text}")]
    return [finding if finding.fix else replace(finding, fix=text) for finding in findings]


def _checked(search: Search, findings: Sequence[Finding]) -> Iterator[tuple[SpecChange, Attempt]]:
    context = search.context
    outcomes: list[object] = []
    for change in islice(_changes(search, findings), _MOST_TRIALS):
        if len(outcomes) == MOST_FIXES:
            return
        logger.debug("checking a fix: %s", change.words)
        context.progress("Checking changes to the spec")
        budget = context.budget.for_trial(_STEPS_OF_A_TRIAL)
        trial = dataclasses.replace(
            context, spec=change.spec, budget=budget, preferences=Preferences()
        )
        # A fix that cannot be checked is not offered, and the refusal stands either way.
        with suppress(CudalockError):
            # Nor is a change a fix if it works only by giving something else up.
            if attempt := best_outcome(trial, Strength.ASSUMED).attempt:
                target = replace(change.spec.target, driver=None)
                if (outcome := (target, attempt.solved.inventory.packages)) not in outcomes:
                    outcomes.append(outcome)
                    yield change, attempt


def _oldest_driver(attempt: Attempt) -> str:
    found = support(attempt.solved.inventory)
    return found.oldest_driver if found else ""


def _driver_limit(
    spec: Spec, checked: list[tuple[SpecChange, Attempt]], findings: Sequence[Finding]
) -> list[Finding]:
    """Name the driver if a newer one is all that it takes, and no finding says so yet."""
    with_newer = [a for change, a in checked if change.spec.target.driver != spec.target.driver]
    if not with_newer or any(finding.code == Code.DRIVER_TOO_OLD for finding in findings):
        return []
    values = {"required": _oldest_driver(with_newer[0]), "found": spec.target.driver}
    return [error(Code.DRIVER_TOO_OLD, "is-the-limit", component="driver", **values)]


def _described(change: SpecChange, attempt: Attempt, findings: Sequence[Finding]) -> str:
    inventory = attempt.solved.inventory
    gives = [f"{name} {version}" for name, version in attempt.frameworks.items()]
    listed = {parse_requirement(text).name for text in change.spec.packages}
    shown = ({finding.package for finding in findings} & listed) - attempt.frameworks.keys()
    gives += [f"{p.name} {p.version}" for p in inventory.packages if p.name in shown]
    if inventory.release and inventory.uses_cuda:
        gives.append(f"CUDA {inventory.release.version}")
    words = change.words or phrase("upgrade-driver", driver=_oldest_driver(attempt))
    return phrase("gives", change=words, versions=gives)


def _changes(search: Search, findings: Sequence[Finding]) -> Iterator[SpecChange]:
    """Yield the smallest first. Then the kinds take turns, so that none uses up the trials."""
    context, spec = search.context, search.context.spec
    codes = {finding.code for finding in findings}
    blamed = {name for finding in findings for name in (finding.package, *finding.required_by)}
    blamed |= {row.name for row in map(context.catalog.framework_of, blamed) if row}
    kinds = [
        search.backend.changes(blamed, codes),
        _package_changes(spec, blamed),
        _cuda_changes(search),
        _framework_changes(spec, blamed),
        _driver_changes(context),
    ]
    yield from _nearest_releases(search, blamed)
    if codes & {Code.NO_WHEEL, Code.NO_BUILD}:
        targets = _target_changes(spec, findings)
        yield from islice(targets, 1)
        kinds.append(targets)
    yield from filter(None, chain.from_iterable(zip_longest(*kinds)))


def _nearest_releases(search: Search, blamed: Collection[str]) -> Iterator[SpecChange]:
    """Offer a post-release, or else a patch release, in place of a framework's exact pin."""
    spec = search.context.spec
    for entry in spec.framework:
        if entry.name not in blamed or not (
            pin := demands.exact_pin(SpecifierSet(entry.specifier))
        ):
            continue
        patches = replace(entry, specifier=f"=={series_of(pin)}.*")
        found = {
            v for release in search.runnable for v in search.backend.versions(patches, release)
        }
        for version in sorted(v for v in found if v > Version(pin))[:1]:
            nearest = replace(entry, specifier=f"=={version}")
            entries = tuple(nearest if each == entry else each for each in spec.framework)
            words = phrase("change-entry", key="framework", entry=nearest)
            yield SpecChange(words, replace(spec, framework=entries))


def _cuda_changes(search: Search) -> Iterator[SpecChange]:
    spec, releases = search.context.spec, search.context.catalog.releases
    wanted = spec.cuda
    if wanted is None or wanted == CPU:
        return
    if spec.framework:
        open_series = {r.series for r in releases if search.newest_of_all(r) is not None} - {wanted}
        for series in sorted(open_series, key=lambda series: distance(series, wanted))[:2]:
            yield SpecChange(phrase("set", key="cuda", value=series), replace(spec, cuda=series))
    yield SpecChange(phrase("remove-cuda"), replace(spec, cuda=None))


def _framework_changes(spec: Spec, blamed: Collection[str]) -> Iterator[SpecChange]:
    pinned = [entry for entry in reversed(spec.framework) if entry.specifier or entry.major]

    def unpinned(names: set[str]) -> Spec:
        entries = (
            replace(e, specifier="", major=None) if e.name in names else e for e in spec.framework
        )
        return replace(spec, framework=tuple(entries))

    for entry in sorted(pinned, key=lambda entry: entry.name not in blamed):
        yield SpecChange(phrase("unpin", key="framework", entry=entry.name), unpinned({entry.name}))
    if len(pinned) > 1:
        yield SpecChange(phrase("unpin-frameworks"), unpinned({entry.name for entry in pinned}))
    for entry in reversed(spec.framework[1:]):
        rest = tuple(other for other in spec.framework if other != entry)
        yield SpecChange(phrase("remove-framework", name=entry.name), replace(spec, framework=rest))


def _package_changes(spec: Spec, blamed: Collection[str]) -> Iterator[SpecChange]:
    for text in spec.packages:
        requirement = parse_requirement(text)
        if requirement.name in blamed and requirement.specifier:
            bare = text.replace(str(requirement.specifier), "", 1)
            packages = tuple(bare if other == text else other for other in spec.packages)
            words = phrase("unpin", key="packages", entry=bare)
            yield SpecChange(words, replace(spec, packages=packages))


def _driver_changes(context: Context) -> Iterator[SpecChange]:
    """These have no words yet, since only the trial tells which driver it takes."""
    spec, target = context.spec, context.spec.target
    if target.driver:
        floors = [
            r.linux if target.is_linux else r.windows for r in context.catalog.hardware.floors
        ]
        for driver in (*(f for f in floors if numbers(f) > numbers(target.driver)), None):
            yield SpecChange("", replace(spec, target=replace(target, driver=driver)))


def _target_changes(spec: Spec, findings: Sequence[Finding]) -> Iterator[SpecChange]:
    target, minor = spec.target, numbers(spec.target.python)[1]
    glibcs = [finding.required for finding in findings if finding.component == "glibc"]
    for glibc in glibcs[:1]:
        changed = replace(spec, target=replace(target, glibc=glibc))
        yield SpecChange(phrase("set-glibc", glibc=glibc), changed)
    pythons = [f"3.{minor + step}" for step in (-1, 1, -2, 2, -3, -4) if minor + step >= 6]
    # A refusal for want of a wheel lists the Pythons that have one.
    with_wheels = {python for finding in findings for python in finding.found.split(", ")}
    pythons.sort(key=lambda python: python not in with_wheels)
    if is_free_threaded(target.python):
        pythons.insert(0, series_of(target.python))
    for python in pythons:
        changed = replace(spec, target=replace(target, python=python))
        yield SpecChange(phrase("set", key="python", value=python), changed)
