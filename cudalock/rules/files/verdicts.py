"""This module gives the findings of one environment, each at the line that it is about."""

from collections.abc import Iterator

from msgspec.structs import replace

from cudalock import rules
from cudalock.findings import Code, Finding, Place, Severity, phrase
from cudalock.inventory.files import files_inventory
from cudalock.inventory.files.builder import InventoryBuilder
from cudalock.inventory.files.environments import FileEnvironment
from cudalock.manifests.catalog import Catalog
from cudalock.rules.files import advice, extra_indexes, image_gaps, installing, unpinned
from cudalock.rules.files.harmless import is_harmless, is_idle
from cudalock.rules.policy import Policy
from cudalock.rules.release import with_likeliest_release

_ABSENCES = (Code.MISSING_LIBRARY, Code.UNUSED_LIBRARY, Code.CPU_BUILD)


def judge(catalog: Catalog, environment: FileEnvironment) -> list[Finding]:
    """Return what holds whatever the installer chooses, and warn of what its likely choice adds."""
    policy = Policy.of_inputs(*(listing.inputs for listing in environment.listings))
    sure = InventoryBuilder(catalog, environment, is_guessing=False)
    findings = list(_findings(sure, policy))
    if sure.assumptions or sure.likely_releases:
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
        *extra_indexes.misdirected(builder),
        *builder.findings,
        *unpinned.libraries(builder),
        *rules.audit(inventory, policy),
        *installing.unpublished(builder),
        *installing.without_wheels(builder, inventory),
        *installing.built_before_their_framework(builder),
        *installing.beyond_their_framework(builder, inventory),
        *image_gaps.gaps(builder, inventory),
        *unpinned.open_bounds(builder, inventory),
        *unpinned.unlisted_bounds(builder, inventory),
        *unpinned.open_compilers(inventory),
        *unpinned.nothing_to_check(builder, inventory),
    ):
        if is_idle(finding, inventory):
            continue
        placed = finding if finding.file else (places.get(finding.package) or main).mark(finding)
        fix = advice.fix_for(finding, inventory)
        has_no_step = finding.severity == "warning" and fix == phrase("ask-doctor")
        is_note = has_no_step or is_harmless(finding, inventory, builder.environment)
        severity: Severity = "note" if is_note else finding.severity
        yield replace(placed, severity=severity, fix=fix)


def _with_guesses(
    sure: list[Finding], guessed: list[Finding], guess: InventoryBuilder
) -> list[Finding]:
    survives = set(map(_key, guessed))
    findings = [each for each in sure if not _may_be_mended(each) or _key(each) in survives]
    known = set(map(_key, findings))
    for finding in guessed:
        if _key(finding) in known or finding.severity == "note" or finding.code == Code.UNCHECKED:
            continue
        severity: Severity = "note" if finding.package in guess.likely_for_the_cpu else "warning"
        message = phrase("guessed", conditions=_conditions(finding, guess), finding=finding)
        findings.append(replace(finding, severity=severity, message=message))
    return findings


def _key(finding: Finding) -> tuple[str, ...]:
    return finding.code, finding.severity, finding.package


def _may_be_mended(finding: Finding) -> bool:
    """An open choice may yet supply what is absent, or a bound that is."""
    is_open_bound = (finding.code, finding.severity) == (Code.ABI_MISMATCH, "warning")
    return finding.code in _ABSENCES or is_open_bound


def _conditions(finding: Finding, guess: InventoryBuilder) -> list[str]:
    """Word the guesses. Of the releases of other packages, only those in the finding count."""
    releases = [text for text, is_release in guess.assumptions.items() if is_release]
    others = [text for text, is_release in guess.assumptions.items() if not is_release]
    for name, version in guess.likely_releases.items():
        if name in (finding.package, *finding.required_by):
            releases.append(f"{name} {version}")
    if not (releases or others):
        return [phrase("if-pip-takes-the-newest")]
    return [*others, phrase("if-pip-takes", releases=releases)] if releases else others
