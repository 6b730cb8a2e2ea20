"""This module resolves a spec file and writes its lock."""

import dataclasses
import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from cudalock.errors import BadInput, Unsatisfiable
from cudalock.findings import Code, Finding, warning
from cudalock.indexes.cache import own_manifests
from cudalock.indexes.http import without_credentials
from cudalock.indexes.pypi.repository import open_repository, user_index
from cudalock.lockfile import LOCK_NAME, Environment, Lock, read_lock
from cudalock.manifests.catalog import Catalog
from cudalock.model import CPU, DEFAULT_BUDGET_SECONDS, numbers
from cudalock.resolve import outputs, preferences
from cudalock.resolve.backend import backend_for
from cudalock.resolve.context import Budget, Context, Preferences
from cudalock.resolve.explanations import fixes, held_back, refusal
from cudalock.resolve.record.assemble import assemble
from cudalock.resolve.search import Search
from cudalock.resolve.staleness import default_folder
from cudalock.rules.links import Coverage, coverage
from cudalock.spec import Spec, read_spec

_ALIGNING_ROUNDS = 3


@dataclass(frozen=True)
class Resolution:
    lock: Lock
    folder: Path
    # The lock's own findings, and notes that depend on the day's indexes and so are not stored.
    findings: tuple[Finding, ...]
    # By environment: how much was compared symbol by symbol.
    link_checks: dict[str, Coverage]


class _Locked(NamedTuple):
    environment: Environment
    notes: list[Finding]
    link_check: Coverage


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
    with open_repository(offline=offline) as repository:
        contexts = []
        for spec in specs:
            index = spec.index_url or user_index(spec_path.absolute().parent)
            kept = _kept(catalog, spec, None if upgrade else earlier, upgraded)
            address = repository.http.register(index).rstrip("/")
            contexts.append(
                Context(spec, catalog, repository, address, Budget(budget), progress, kept)
            )
            _validate(contexts[-1], spec_path)
        results = _aligned(contexts, [_lock_one(context) for context in contexts])
    for environment, notes, _ in results:
        findings += (_in_environment(environment.name, f) for f in (*environment.findings, *notes))
    if strict and (warnings := [finding for finding in findings if finding.severity == "warning"]):
        raise Unsatisfiable(replace(finding, severity="error") for finding in warnings)
    lock, texts = outputs.render(tuple(result.environment for result in results))
    outputs.write(folder, texts, earlier)
    link_checks = {result.environment.name: result.link_check for result in results}
    return Resolution(lock, folder, tuple(findings), link_checks)


def _earlier_lock(folder: Path, *, may_be_damaged: bool) -> Lock | None:
    outputs.refuse_if_in_the_way(folder, LOCK_NAME)
    if not (folder / LOCK_NAME).exists():
        return None
    try:
        return read_lock(folder)
    except BadInput as error:
        if may_be_damaged and error.findings[0].code == Code.DAMAGED_LOCK:
            return None
        raise


def _unknown_upgrades(
    catalog: Catalog, earlier: Lock | None, names: list[str]
) -> Iterator[Finding]:
    for name in names if earlier else ():
        assert earlier is not None
        if not any(preferences.upgrades_something(catalog, e, name) for e in earlier.environments):
            yield warning(Code.NOT_IN_LOCK, "upgrade", package=name)


def _kept(catalog: Catalog, spec: Spec, earlier: Lock | None, upgraded: list[str]) -> Preferences:
    environments = {e.name: e for e in earlier.environments} if earlier else {}
    # A spec that gains [environments] starts each from the pins that it had.
    environment = environments.get(spec.name) or environments.get("")
    return preferences.kept(catalog, environment, upgraded) if environment else Preferences()


def _validate(context: Context, path: Path) -> None:
    """Check what the reader cannot judge without py-rattler or the indexes."""
    spec, catalog = context.spec, context.catalog
    for text in spec.conda_packages:
        from cudalock.indexes.conda.records import parse_spec

        try:
            parse_spec(text)
        except ValueError:
            message = without_credentials(f"{path}: conda-packages: {text!r} is not a match spec")
            raise BadInput(
                message, 'Write it like "ffmpeg" or "ffmpeg>=6".', Code.BAD_SPEC
            ) from None
    rows = backend_for(context).newer_toolkits() if spec.cuda != CPU else ()
    if rows := [r for r in rows if len(numbers(r.release)) == 3 and "cudart" in r.components]:
        catalog.add_toolkit_rows(rows)
    if spec.cuda and spec.cuda != CPU and not catalog.releases_within(spec.cuda):
        wanted = spec.cuda
        siblings = [r.version for r in catalog.releases_within(".".join(wanted.split(".")[:2]))]
        series = sorted(
            {r.series for r in catalog.releases}, key=lambda s: refusal.distance(s, wanted)
        )
        nearest = ", ".join(sorted(siblings or series[:3], key=numbers))
        message = f"{path}: cuda: there is no toolkit release {wanted}"
        raise BadInput(message, f"The nearest are {nearest}.", Code.BAD_SPEC)


def _in_environment(name: str, finding: Finding) -> Finding:
    return replace(finding, message=f"[{name}] {finding.message}") if name else finding


def _lock_one(context: Context) -> _Locked:
    context = dataclasses.replace(context, budget=Budget(context.budget.seconds))
    search = Search(context)
    try:
        attempt = search.run()
    except Unsatisfiable as failure:
        findings = list(failure.findings)
    else:
        if attempt:
            notes = [
                n for n in held_back.notes(search, attempt) if not context.policy.acceptance(n)
            ]
            return _Locked(assemble(attempt), notes, coverage(attempt.solved.inventory))
        findings = refusal.explain(search)
    findings = fixes.with_fixes(search, findings)
    raise Unsatisfiable(_in_environment(context.spec.name, finding) for finding in findings)


def _aligned(contexts: list[Context], results: list[_Locked]) -> list[_Locked]:
    """Give ordinary packages the same versions across environments, where each can take them."""
    own = [context.preferences for context in contexts]
    for _ in range(_ALIGNING_ROUNDS if len(contexts) > 1 else 0):
        before = [result.environment for result in results]
        for position, wish in enumerate(preferences.shared(contexts[0].catalog, before, own)):
            if not preferences.already_meets(before[position], wish):
                results[position] = _lock_one(
                    dataclasses.replace(contexts[position], preferences=wish)
                )
        if before == [result.environment for result in results]:
            break
    return results
