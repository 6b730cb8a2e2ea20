"""This module resolves a spec file, unless its lock is current and still passes the rules."""

import dataclasses
import logging
import os
from collections.abc import Callable, Collection
from pathlib import Path

from cudalock import lockfile, rules
from cudalock.errors import BadInput
from cudalock.findings import Code, Finding, note
from cudalock.findings.finding import in_environment
from cudalock.inventory.lock import is_for_the_gpu, lock_inventory
from cudalock.lockfile import LOCK_NAME, Environment, Lock
from cudalock.manifests.catalog import Catalog, open_catalog
from cudalock.model import DEFAULT_BUDGET_SECONDS
from cudalock.project import merging, staleness, upgrades
from cudalock.project.leftover_locks import leftover_locks
from cudalock.project.outputs import refuse_if_in_the_way
from cudalock.project.resolution import Options, Resolution, assumed_glibc
from cudalock.rules.linkage import Coverage, coverage
from cudalock.rules.policy import Policy
from cudalock.spec.location import find_spec
from cudalock.spec.lock_folder import BESIDE_PACKAGES, lock_folder
from cudalock.spec.model import Spec
from cudalock.spec.reader import read_spec

logger = logging.getLogger(__name__)


def resolve(
    spec_path: str | os.PathLike[str] = ".",
    folder: str | os.PathLike[str] | None = None,
    *,
    upgrade: bool = False,
    upgrade_packages: Collection[str] = (),
    offline: bool = False,
    strict: bool = False,
    budget: float = DEFAULT_BUDGET_SECONDS,
    progress: Callable[[str], None] = lambda _: None,
    read_binaries: bool = True,
    dry_run: bool = False,
    on_refusal: Callable[[list[Finding]], None] | None = None,
) -> Resolution:
    """Write the lock, or raise a `CudalockError` and write nothing. A dry run never writes."""
    spec_path, catalog = find_spec(Path(spec_path)), open_catalog(offline=offline)
    is_default = not folder
    folder = Path(folder) if folder else lock_folder(spec_path)
    specs = read_spec(spec_path, catalog)
    ranges = upgrades.ranges_by_name(upgrade_packages)
    options = Options(
        *(spec_path, folder, upgrade, list(ranges), offline, strict, budget, progress),
        reads_binaries=read_binaries,
        ranges=ranges,
        is_dry_run=dry_run,
        on_refusal=on_refusal,
    )
    done = resolve_specs(catalog, specs, options)
    return out_of_the_builds_way(done) if is_default and not dry_run else done


def out_of_the_builds_way(done: Resolution) -> Resolution:
    """Rename a folder that setuptools would take for a package. Its relative paths still hold."""
    if not staleness.must_move(done.folder, done.lock):
        return done
    folder = done.folder.with_name(BESIDE_PACKAGES)
    if folder.exists():
        message = f"{folder} is in the way: setuptools takes {done.folder} for a package"
        raise BadInput(message, "Move one of the two.", Code.FILE_IN_THE_WAY)
    done.folder.rename(folder)
    moved = note(Code.STALE_LOCK, "renamed", path=done.folder, found=folder)
    return dataclasses.replace(done, folder=folder, findings=(*done.findings, moved), wrote=True)


def resolve_specs(catalog: Catalog, specs: list[Spec], options: Options) -> Resolution:
    earlier, is_sealed = earlier_lock(options.folder, may_be_damaged=options.upgrade)
    if current := current_resolution(catalog, specs, earlier, is_sealed, options):
        return current
    # The search and the indexes take longer to import than all of the above takes to run.
    from cudalock.project.locking import write_lock

    return write_lock(catalog, specs, earlier, options)


def current_resolution(
    catalog: Catalog, specs: list[Spec], earlier: Lock | None, is_sealed: bool, options: Options
) -> Resolution | None:
    """Return the earlier lock if it suits the spec and passes the rules. No index is asked."""
    if earlier is None or earlier.revision != lockfile.REVISION:
        return None
    if options.upgrade or options.upgraded:
        return None
    if staleness.differences(specs, options.folder, earlier, is_sealed):
        return None
    if options.reads_binaries and _left_binaries_unread(earlier):
        return None
    tests, checks = {spec.name: spec.test.digest for spec in specs}, {}
    for environment in earlier.environments:
        if environment.proof and environment.proof.test != tests.get(environment.name):
            return None
        checked = _recheck(catalog, environment)
        if checked is None:
            return None
        checks[environment.name] = checked
    logger.debug("the lock is current and passes the rules, so no index is asked")
    findings = [in_environment(e.name, f) for e in earlier.environments for f in e.findings]
    findings += leftover_locks(options.spec_path.parent, earlier)
    options.refuse_errors(findings)
    assumed = assumed_glibc(specs)
    return Resolution(earlier, options.folder, tuple(findings), checks, (), assumed, earlier)


def _left_binaries_unread(lock: Lock) -> bool:
    findings = (f for e in lock.environments if e.target.is_linux for f in e.findings)
    return any(f.code == Code.UNCHECKED and f.component == "binaries" for f in findings)


def earlier_lock(folder: Path, *, may_be_damaged: bool) -> tuple[Lock | None, bool]:
    refuse_if_in_the_way(folder, LOCK_NAME)
    if not (folder / LOCK_NAME).exists():
        return None, False
    try:
        sides = merging.conflicted_sides(folder)
        return (merging.merged(sides), False) if sides else lockfile.read_with_seal(folder)
    except BadInput as failure:
        if may_be_damaged and failure.findings[0].code == Code.DAMAGED_LOCK:
            return None, False
        raise


def _recheck(catalog: Catalog, environment: Environment) -> Coverage | None:
    """Return None if today's manifests and rules find something that the lock does not record."""
    inventory = lock_inventory(catalog, environment)
    policy = Policy.of_inputs(environment.inputs, is_exact=True)
    recorded = {(each.code, each.package, each.severity) for each in environment.findings}
    for finding in policy.applied(rules.audit(inventory, policy, complete=True)):
        if (
            finding.severity != "note"
            and (finding.code, finding.package, finding.severity) not in recorded
        ):
            logger.debug("searching again, since %s", finding.message)
            return None
    checked = coverage(inventory)
    # Only the index could tell what these are, and they passed when they were locked.
    unknown = [
        package.name
        for package in inventory.packages
        if not package.build
        and is_for_the_gpu(catalog, environment, package.ecosystem, package.name)
    ]
    return dataclasses.replace(checked, unchecked=tuple(sorted({*checked.unchecked, *unknown})))
