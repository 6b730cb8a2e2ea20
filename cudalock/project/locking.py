"""This module searches for each environment of a spec, and writes their lock."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from cudalock.findings import Code, Finding, warning
from cudalock.findings.finding import in_environment
from cudalock.indexes.pypi.repository import open_repository, user_index
from cudalock.lockfile import Environment, Lock
from cudalock.lockfile.queries import PinChange
from cudalock.manifests.catalog import Catalog
from cudalock.project import changes, outputs, preferences
from cudalock.project.moving_over import foreign_lock
from cudalock.project.resolution import Options, Resolution, assumed_glibc
from cudalock.project.staleness import with_paths_from
from cudalock.resolve.context import Budget, Context, Preferences
from cudalock.resolve.environment import LockedEnvironment, check_spec, lock_environment
from cudalock.spec.model import Spec

_ALIGNING_ROUNDS = 3


def write_lock(
    catalog: Catalog, specs: list[Spec], earlier: Lock | None, options: Options
) -> Resolution:
    upgraded = options.upgraded
    findings = list(_unknown_upgrades(catalog, earlier, upgraded)) if earlier else []
    before = [_earlier_environment(earlier, spec) for spec in specs]
    is_first = not (earlier or options.upgrade or upgraded)
    foreign = [foreign_lock(catalog, spec) if is_first else None for spec in specs]
    kept = [other.pins if other else Preferences() for other in foreign]
    for position, each in enumerate(before):
        if each and not options.upgrade:
            kept[position] = preferences.kept(catalog, each, upgraded)
    # What is upgraded may need new releases of anything, so every page is asked for again.
    refresh = options.upgrade or bool(upgraded)
    with open_repository(offline=options.offline, refresh=refresh) as repository:
        contexts, budget = [], Budget(options.budget)
        for spec, pins in zip(specs, kept, strict=True):
            address = spec.url_of(spec.index_url or "") or user_index(Path(spec.folder))
            index = repository.http.register(address).rstrip("/")
            repository.trust_hashes(pins.hashes)
            contexts.append(
                Context(
                    spec,
                    catalog,
                    repository,
                    index,
                    budget,
                    options.progress,
                    pins,
                    reads_binaries=options.reads_binaries,
                )
            )
            check_spec(contexts[-1], options.spec_path)
        results = _aligned(contexts, [lock_environment(context) for context in contexts])
        moved: list[PinChange] = []
        for old, other, pins, result in zip(before, foreign, kept, results, strict=True):
            own = [*result.environment.findings, *result.notes]
            own += result.solved.context.policy.applied(result.solved.context.spec.reading_notes)
            moved += changes.from_foreign(other, result) if other else ()
            if old:
                own += changes.other_bytes(old, result.environment, pins, upgraded)
                moved += changes.explained(old, result, pins)
            findings += (in_environment(result.environment.name, finding) for finding in own)
    options.refuse_errors(findings)
    environments = (
        with_paths_from(options.folder, spec, result.environment)
        for spec, result in zip(specs, results, strict=True)
    )
    lock, texts = outputs.render(tuple(environments))
    outputs.write(options.folder, texts, earlier)
    checks = {result.environment.name: result.link_check for result in results}
    assumed = assumed_glibc(specs)
    return Resolution(lock, options.folder, tuple(findings), checks, tuple(moved), assumed)


def _earlier_environment(earlier: Lock | None, spec: Spec) -> Environment | None:
    environments = {e.name: e for e in earlier.environments} if earlier else {}
    # A spec that gains [environments] starts each from the pins that it had.
    return environments.get(spec.name) or environments.get("")


def _unknown_upgrades(catalog: Catalog, earlier: Lock, names: list[str]) -> Iterator[Finding]:
    for name in names:
        if not any(preferences.upgrades_something(catalog, e, name) for e in earlier.environments):
            yield warning(Code.NOT_IN_LOCK, "upgrade", package=name)


def _aligned(contexts: list[Context], results: list[LockedEnvironment]) -> list[LockedEnvironment]:
    """Give ordinary packages the same versions across environments, where each can take them."""
    own = [context.preferences for context in contexts]
    for _ in range(_ALIGNING_ROUNDS if len(contexts) > 1 else 0):
        before = [result.environment for result in results]
        for position, shared in enumerate(preferences.shared(contexts[0].catalog, before, own)):
            if not preferences.already_meets(before[position], shared):
                context = dataclasses.replace(contexts[position], preferences=shared)
                results[position] = lock_environment(context)
        if before == [result.environment for result in results]:
            break
    return results
