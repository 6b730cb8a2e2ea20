"""This module resolves a spec file and writes its lock."""

import dataclasses
import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from cudalock.errors import BadInput, Unsatisfiable
from cudalock.findings import Code, Finding, warning
from cudalock.indexes.cache import own_manifests
from cudalock.indexes.pypi.repository import open_repository, user_index
from cudalock.lockfile import LOCK_NAME, Environment, Lock, read_lock
from cudalock.manifests.catalog import Catalog
from cudalock.model import DEFAULT_BUDGET_SECONDS
from cudalock.resolve import changes, outputs, preferences
from cudalock.resolve.changes import PinChange
from cudalock.resolve.context import Budget, Context, Preferences
from cudalock.resolve.environment import (
    LockedEnvironment,
    check_spec,
    in_environment,
    lock_environment,
)
from cudalock.resolve.staleness import default_folder
from cudalock.rules.links import Coverage
from cudalock.rules.policy import Policy
from cudalock.spec.model import Spec
from cudalock.spec.reader import read_spec

_ALIGNING_ROUNDS = 3


@dataclass(frozen=True)
class Resolution:
    lock: Lock
    folder: Path
    # The lock's own findings, and notes that depend on the day's indexes and so are not stored.
    findings: tuple[Finding, ...]
    # By environment: how much was compared symbol by symbol.
    link_checks: dict[str, Coverage]
    # How the lock differs from the one that it replaced.
    changes: tuple[PinChange, ...] = ()
    # The environments whose spec names no glibc.
    assumed_glibc: frozenset[str] = frozenset()


def resolve(
    spec_path: str | os.PathLike[str] = "spec.toml",
    folder: str | os.PathLike[str] | None = None,
    *,
    upgrade: bool = False,
    upgrade_packages: Collection[str] = (),
    offline: bool = False,
    strict: bool = False,
    budget: float = DEFAULT_BUDGET_SECONDS,
    progress: Callable[[str], None] = lambda _: None,
) -> Resolution:
    """Write the lock, or raise a `CudalockError` and write nothing."""
    spec_path, catalog = Path(spec_path), Catalog(own_manifests())
    folder = Path(folder) if folder else default_folder(spec_path)
    specs = read_spec(spec_path, catalog)
    earlier = _earlier_lock(folder, may_be_damaged=upgrade)
    upgraded: list[str] = [canonicalize_name(name) for name in upgrade_packages]
    findings = list(_unknown_upgrades(catalog, earlier, upgraded))
    before = [_earlier_environment(earlier, spec) for spec in specs]
    kept = [
        preferences.kept(catalog, each, upgraded) if each and not upgrade else Preferences()
        for each in before
    ]
    # What is upgraded may need new releases of anything, so every page is asked for again.
    with open_repository(offline=offline, refresh=upgrade or bool(upgraded)) as repository:
        contexts = []
        for spec, pins in zip(specs, kept, strict=True):
            index = repository.http.register(
                spec.index_url or user_index(spec_path.absolute().parent)
            )
            repository.trust_hashes(pins.hashes)
            context = Context(
                spec, catalog, repository, index.rstrip("/"), Budget(budget), progress, pins
            )
            check_spec(context, spec_path)
            contexts.append(context)
        results = _aligned(contexts, [lock_environment(context) for context in contexts])
        moved: list[PinChange] = []
        for old, pins, result in zip(before, kept, results, strict=True):
            own = [*result.environment.findings, *result.notes]
            if old:
                own += changes.other_bytes(old, result.environment, pins, upgraded)
                moved += changes.explained(old, result, pins)
            findings += (in_environment(result.environment.name, finding) for finding in own)
    policy = Policy(strict=strict)
    if errors := policy.errors(policy.applied(findings)):
        raise Unsatisfiable(errors)
    lock, texts = outputs.render(tuple(result.environment for result in results))
    outputs.write(folder, texts, earlier)
    link_checks = {result.environment.name: result.link_check for result in results}
    assumed = frozenset(spec.name for spec in specs if spec.is_glibc_assumed)
    return Resolution(lock, folder, tuple(findings), link_checks, tuple(moved), assumed)


def _earlier_lock(folder: Path, *, may_be_damaged: bool) -> Lock | None:
    outputs.refuse_if_in_the_way(folder, LOCK_NAME)
    if not (folder / LOCK_NAME).exists():
        return None
    try:
        return read_lock(folder)
    except BadInput as failure:
        if may_be_damaged and failure.findings[0].code == Code.DAMAGED_LOCK:
            return None
        raise


def _earlier_environment(earlier: Lock | None, spec: Spec) -> Environment | None:
    environments = {e.name: e for e in earlier.environments} if earlier else {}
    # A spec that gains [environments] starts each from the pins that it had.
    return environments.get(spec.name) or environments.get("")


def _unknown_upgrades(
    catalog: Catalog, earlier: Lock | None, names: list[str]
) -> Iterator[Finding]:
    for name in names if earlier else ():
        assert earlier is not None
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
