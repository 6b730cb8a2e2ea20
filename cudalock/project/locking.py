"""This module searches for each environment of a spec, and writes their lock."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from cudalock.findings import Code, Finding, phrase, warning
from cudalock.findings.finding import in_environment
from cudalock.implied import ImpliedRequirement
from cudalock.indexes.pypi.repository import Repository, open_repository, user_index
from cudalock.lockfile import FORMAT, Environment, Lock, queries
from cudalock.lockfile.queries import PinChange
from cudalock.manifests import age
from cudalock.manifests.catalog import Catalog
from cudalock.project import alignment, carrying_proofs, changes, outputs, preferences, upgrades
from cudalock.project.leftover_locks import leftover_locks
from cudalock.project.moving_over import foreign_lock
from cudalock.project.resolution import Options, Resolution, assumed_glibc
from cudalock.project.staleness import with_paths_from
from cudalock.resolve.context import Budget, Context, Preferences
from cudalock.resolve.environment import LockedEnvironment, check_spec, lock_environment
from cudalock.resolve.record.own_settings import fallen_through
from cudalock.resolve.solved import Solved
from cudalock.spec.model import Spec


def write_lock(
    catalog: Catalog, specs: list[Spec], earlier: Lock | None, options: Options
) -> Resolution:
    # What is upgraded may need new releases of anything, so every page is asked for again.
    refresh = options.upgrade or bool(options.upgraded)
    with open_repository(offline=options.offline, refresh=refresh) as repository:
        resolution = search(repository, catalog, specs, earlier, options)
    if not options.is_dry_run:
        return written(resolution, earlier)
    if earlier is None:
        # With no files to look at afterwards, every pin is news.
        new = queries.changes(Lock(FORMAT, ()), resolution.lock)
        pins = (PinChange(**vars(change), cause="") for change in new)
        return dataclasses.replace(resolution, changes=tuple(pins))
    return resolution


def written(resolution: Resolution, earlier: Lock | None) -> Resolution:
    """Write the files of a lock that so far is only in memory."""
    lock, texts = outputs.render(resolution.lock.environments)
    is_the_same = all(outputs.holds(resolution.folder / name, text) for name, text in texts.items())
    kept = outputs.write(resolution.folder, texts, earlier)
    findings = (*resolution.findings, *kept)
    return dataclasses.replace(resolution, lock=lock, findings=findings, wrote=not is_the_same)


def search(
    repository: Repository,
    catalog: Catalog,
    specs: list[Spec],
    earlier: Lock | None,
    options: Options,
) -> Resolution:
    """Lock each environment, and write nothing."""
    upgraded = options.upgraded
    findings = list(_unknown_upgrades(catalog, earlier, upgraded)) if earlier else []
    before = [_earlier_environment(earlier, spec) for spec in specs]
    is_first = not (earlier or options.upgrade or upgraded)
    foreign = [foreign_lock(catalog, spec) if is_first else None for spec in specs]
    kept = [other.pins if other else Preferences() for other in foreign]
    for position, each in enumerate(before):
        if each and not options.upgrade:
            kept[position] = preferences.kept(catalog, each, upgraded)
    contexts = []
    for spec, old, pins in zip(specs, before, kept, strict=True):
        context = context_for(repository, catalog, spec, options)
        context = _starting_from(context, old, pins)
        asked = upgrades.bounds(catalog, options.ranges, old, phrase("by-upgrade-package"))
        contexts.append(dataclasses.replace(context, learned=(*context.learned, *asked)))
        check_spec(contexts[-1], options.spec_path)
    results = alignment.lock_together(contexts, options.on_refusal)
    moved: list[PinChange] = []
    environments = []
    for spec, old, other, pins, result in zip(specs, before, foreign, kept, results, strict=True):
        own = [*result.environment.findings, *result.notes]
        own += result.solved.context.policy.applied(spec.reading_notes)
        own += _newer_than_manifests(result.solved)
        if other:
            moved += changes.from_foreign(other, result)
        if old:
            own += changes.other_bytes(old, result.environment, pins, upgraded)
            own += fallen_through(old, result.environment, result.solved)
            moved += changes.explained(old, result, pins)
        findings += (in_environment(spec.name, finding) for finding in own)
        environment = with_paths_from(options.folder, spec, result.environment)
        environment = _with_earlier_causes(environment, old)
        environments.append(carrying_proofs.carried_over(spec, repository, environment, old))
    lock = Lock(FORMAT, tuple(environments))
    findings += alignment.untested_frameworks(environments)
    findings += leftover_locks(options.spec_path.parent, lock)
    options.refuse_errors(findings)
    checks = {result.environment.name: result.link_check for result in results}
    assumed = assumed_glibc(specs)
    about = tuple(moved), assumed, earlier, options.upgrade or bool(upgraded)
    return Resolution(lock, options.folder, tuple(findings), checks, *about)


def _newer_than_manifests(solved: Solved) -> Iterator[Finding]:
    versions = {each.name: str(each.version) for each in solved.wheels}
    requested = (each for each in solved.wheels if each.name in solved.context.named)
    uploads = {each.name: each.file.uploaded for each in requested if each.file}
    return age.beyond_them(solved.context.catalog, versions, uploads)


def context_for(repository: Repository, catalog: Catalog, spec: Spec, options: Options) -> Context:
    """Return the context of a search that keeps no pins."""
    address = spec.url_of(spec.index_url or "") or user_index(Path(spec.folder))
    index = repository.http.register(address).rstrip("/")
    return Context(
        spec,
        catalog,
        repository,
        index,
        Budget(options.budget),
        options.progress,
        reads_binaries=options.reads_binaries,
    )


def relocked(
    context: Context, folder: Path, earlier: Environment, more: Sequence[ImpliedRequirement]
) -> LockedEnvironment:
    """Lock one environment again with more requirements, keeping every pin that they allow."""
    context = _starting_from(context, earlier, preferences.kept(context.catalog, earlier, ()))
    context = dataclasses.replace(context, learned=(*context.learned, *more))
    result = lock_environment(context, explains=False)
    environment = with_paths_from(folder, context.spec, result.environment)
    environment = carrying_proofs.carried_over(
        context.spec, context.repository, environment, earlier
    )
    return dataclasses.replace(result, environment=environment)


def _with_earlier_causes(environment: Environment, earlier: Environment | None) -> Environment:
    """Where nothing has moved, keep the words of the search that first held each pin back."""
    if earlier is None:
        return environment
    before, now = (
        (e.inputs, e.target, [p.key for p in e.packages]) for e in (earlier, environment)
    )
    return replace(environment, held_back=earlier.held_back) if before == now else environment


def _starting_from(context: Context, earlier: Environment | None, pins: Preferences) -> Context:
    context.repository.trust_hashes(pins.hashes)
    target = context.spec.target
    if earlier and (earlier.target.python, earlier.target.platform) != (
        target.python,
        target.platform,
    ):
        # The other Python may have had only an sdist, where this one has a wheel.
        pins = dataclasses.replace(pins, files={})
    carrying_proofs.trust_built_metadata(context.repository, earlier)
    learned = carrying_proofs.requirements_of(earlier)
    if earlier:
        pins = dataclasses.replace(pins, held_back=frozenset(earlier.held_back))
    return dataclasses.replace(context, preferences=pins, learned=learned)


def _earlier_environment(earlier: Lock | None, spec: Spec) -> Environment | None:
    environments = {e.name: e for e in earlier.environments} if earlier else {}
    # A spec that gains [environments] starts each from the pins that it had.
    return environments.get(spec.name) or environments.get("")


def _unknown_upgrades(catalog: Catalog, earlier: Lock, names: list[str]) -> Iterator[Finding]:
    for name in names:
        if not any(preferences.upgrades_something(catalog, e, name) for e in earlier.environments):
            yield warning(Code.NOT_IN_LOCK, "upgrade", package=name)
