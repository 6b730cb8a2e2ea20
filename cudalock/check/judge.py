"""The findings of one environment."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec

from cudalock import rules
from cudalock.check import advice
from cudalock.findings import Code, Finding
from cudalock.formats.read.listing import Place
from cudalock.inventory import Inventory
from cudalock.inventory.files.conda_side import add_conda_packages, framework_of
from cudalock.inventory.files.environments import Environment
from cudalock.inventory.files.pip_side import add_wheels
from cudalock.inventory.files.survey import Survey
from cudalock.manifests.catalog import Catalog
from cudalock.model import CPU
from cudalock.rules import cpu_builds, image, pairings
from cudalock.rules.release import with_likeliest_release

# These rest on something being absent, which an open choice may yet supply.
_ABSENCES = (Code.MISSING_LIBRARY, Code.UNUSED_LIBRARY, Code.CPU_BUILD)
_EMPTY = "no package is listed"
_NO_CUDA = "no CUDA framework or library is named, and dependencies are not followed"
# Worth saying only if it holds for every variant.
NOTHING_TO_CHECK = (_EMPTY, _NO_CUDA)


def take_inventory(survey: Survey) -> Inventory:
    catalog, environment = survey.catalog, survey.environment
    unread = [f for listing in environment.listings for f in listing.unread]
    system = image.system_of(catalog, environment.image, is_fully_read=not unread)
    add_conda_packages(survey)
    add_wheels(survey, system)
    inventory = Inventory(
        catalog, environment.target, tuple(survey.packages.values()), None, system
    )
    stated = environment.lock.release if environment.lock else CPU
    if stated != CPU and (releases := catalog.releases_within(stated)):
        return replace(inventory, release=releases[0])
    return with_likeliest_release(inventory)


def judge(catalog: Catalog, environment: Environment) -> list[Finding]:
    """What holds whatever the installer chooses; then, as warnings, what its likely choice adds."""
    sure = Survey(catalog, environment, is_guessing=False)
    findings = list(_findings(sure))
    if sure.assumptions:
        guess = Survey(catalog, environment, is_guessing=True)
        findings = _with_guesses(findings, list(_findings(guess)), guess.assumptions)
    return list(advice.condensed(_as_accepted(environment, f) for f in dict.fromkeys(findings)))


def _findings(survey: Survey) -> Iterator[Finding]:
    inventory = take_inventory(survey)
    found = (
        *survey.findings,
        *rules.audit(inventory),
        *pairings.faults(survey, inventory),
        *cpu_builds.unwanted(survey, inventory),
        *image.image_findings(survey, inventory),
        *_nothing_to_check(survey, inventory),
    )
    for finding in found:
        if not finding.file:
            place = survey.places.get(finding.package) or _main_place(survey, inventory)
            finding = msgspec.structs.replace(finding, file=place.file, line=place.line)
        yield advice.with_fix(finding, inventory)


def _main_place(survey: Survey, inventory: Inventory) -> Place:
    """For a finding about the whole stack: the package that decides its CUDA."""
    packages = [package for package, _ in inventory.builds]
    packages += [providers[0].package for providers in inventory.providers.values()]
    places = (survey.places[package.name] for package in packages)
    return next(places, Place(survey.environment.listings[0].file))


def _nothing_to_check(survey: Survey, inventory: Inventory) -> Iterator[Finding]:
    catalog, entries = survey.catalog, survey.entries.values()
    is_open = not entries or any(entry.coverage == "open" for entry in entries)
    has_framework = any(framework_of(catalog, entry) for entry in entries)
    if not (survey.environment.image or survey.environment.entries):
        fix = "Check that it was written out whole."
        yield Finding(Code.UNCHECKED, "warning", _EMPTY, fix)
    elif is_open and not (has_framework or inventory.providers):
        fix = "Check a lock, or the output of `pip freeze`, to see all that is installed."
        yield Finding(Code.UNCHECKED, "note", _NO_CUDA, fix)


def _with_guesses(
    sure: list[Finding], guessed: list[Finding], assumptions: list[str]
) -> list[Finding]:
    def key(finding: Finding) -> tuple[str, ...]:
        return finding.code, finding.severity, finding.package

    survives = set(map(key, guessed))
    kept = [f for f in sure if f.code not in _ABSENCES or key(f) in survives]
    known = set(map(key, kept))
    condition = " and ".join(dict.fromkeys(assumptions)).replace(" and pip takes", ",")
    return kept + [
        msgspec.structs.replace(f, severity="warning", message=f"if {condition}: {f.message}")
        for f in guessed
        if key(f) not in known and f.severity != "note" and f.code != Code.UNCHECKED
    ]


def _as_accepted(environment: Environment, finding: Finding) -> Finding:
    for listing in environment.listings:
        for accepted in listing.accepted:
            if accepted.covers(finding):
                message = f"{finding.message} (accepted: {accepted.reason})"
                return msgspec.structs.replace(finding, severity="note", message=message)
    return finding
