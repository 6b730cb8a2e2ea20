"""This module gives the findings of one environment, each at the line that it is about."""

from collections.abc import Iterator
from itertools import groupby

from msgspec.structs import replace

from cudalock import rules
from cudalock.findings import Code, Finding, Place, Severity, phrase
from cudalock.inventory.files import files_inventory
from cudalock.inventory.files.builder import InventoryBuilder
from cudalock.inventory.files.environments import FileEnvironment
from cudalock.manifests.catalog import Catalog
from cudalock.rules.files import advice, sources, unpinned
from cudalock.rules.files.harmless import is_harmless
from cudalock.rules.policy import Policy
from cudalock.rules.release import with_likeliest_release

# These rest on something being absent, which an open choice may yet supply.
_ABSENCES = (Code.MISSING_LIBRARY, Code.UNUSED_LIBRARY, Code.CPU_BUILD)


def judge(catalog: Catalog, environment: FileEnvironment) -> list[Finding]:
    """Return what holds whatever the installer chooses, and warn of what its likely choice adds."""
    policy = Policy.of_inputs(*(listing.inputs for listing in environment.listings))
    sure = InventoryBuilder(catalog, environment, is_guessing=False)
    findings = list(_findings(sure, policy))
    if sure.assumptions:
        guess = InventoryBuilder(catalog, environment, is_guessing=True)
        findings = _with_guesses(findings, list(_findings(guess, policy)), guess)
    return list(advice.condensed(catalog, policy.applied(dict.fromkeys(findings))))


def _findings(builder: InventoryBuilder, policy: Policy) -> Iterator[Finding]:
    inventory = with_likeliest_release(files_inventory(builder))
    places = {build.package: package.place for package, build in inventory.builds}
    places |= {package.name: package.place for package in reversed(inventory.packages)}
    # A finding about the whole stack goes to the package that decides its CUDA.
    deciding = [package for package, _ in inventory.gpu_builds]
    deciding += [providers[0].package for providers in inventory.providers.values()]
    main = (deciding[0].place if deciding else None) or Place(builder.environment.listings[0].file)
    for finding in (
        *sources.misdirected(builder),
        *builder.findings,
        *unpinned.libraries(builder),
        *rules.audit(inventory, policy),
        *unpinned.open_bounds(builder, inventory),
        *unpinned.unlisted_bounds(builder, inventory),
        *unpinned.open_compilers(inventory),
        *unpinned.nothing_to_check(builder, inventory),
    ):
        placed = finding if finding.file else (places.get(finding.package) or main).mark(finding)
        is_note = is_harmless(finding, inventory, builder.environment)
        severity: Severity = "note" if is_note else finding.severity
        yield replace(placed, severity=severity, fix=advice.fix_for(finding, inventory))


def _with_guesses(
    sure: list[Finding], guessed: list[Finding], guess: InventoryBuilder
) -> list[Finding]:
    def key(finding: Finding) -> tuple[str, ...]:
        return finding.code, finding.severity, finding.package

    assumptions = guess.assumptions
    survives = set(map(key, guessed))
    kept = [f for f in sure if f.code not in _ABSENCES or key(f) in survives]
    known = set(map(key, kept))
    runs = [list(run) for _, run in groupby(assumptions, assumptions.get)]
    conditions = [
        text
        for run in runs
        for text in ([phrase("if-pip-takes", releases=run)] if assumptions[run[0]] else run)
    ]
    return kept + [
        replace(
            f,
            severity="note" if f.package in guess.likely_for_the_cpu else "warning",
            message=phrase("guessed", conditions=conditions, finding=f),
        )
        for f in guessed
        if key(f) not in known and f.severity != "note" and f.code != Code.UNCHECKED
    ]
