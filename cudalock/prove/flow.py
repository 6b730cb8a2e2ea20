"""This flow proves each environment of a spec, and writes the lock only if none fails."""

import dataclasses
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from cudalock import lockfile
from cudalock.classify.project_imports import project_imports
from cudalock.errors import BadInput, CudalockError
from cudalock.findings import Code, Finding, error, note, warning
from cudalock.findings.finding import in_environment
from cudalock.host import Host, read_host
from cudalock.indexes.pypi.repository import Repository, open_repository
from cudalock.lockfile import Environment, Lock
from cudalock.lockfile.proofs import Lesson, Proof
from cudalock.manifests.catalog import Catalog, open_catalog
from cudalock.model import DEFAULT_BUDGET_SECONDS, PROVING_BUDGET_SECONDS, numbers
from cudalock.project import changes, locking, preferences, staleness
from cudalock.project.flow import current_resolution, earlier_lock, out_of_the_builds_way
from cudalock.project.resolution import Options, Resolution
from cudalock.prove import lessons, reporting
from cudalock.prove.mending import DeadEnd, Mending, Settled
from cudalock.prove.sandbox import OutOfTime, Sandbox, network_guard
from cudalock.prove.scratch import ScratchPrefix, scratch_folder
from cudalock.prove.sdists import MetadataBuilder
from cudalock.prove.trials import users_trials
from cudalock.prove.tries import Tried
from cudalock.prove.workbench import Workbench
from cudalock.resolve.environment import LockedEnvironment
from cudalock.spec.location import find_spec
from cudalock.spec.lock_folder import lock_folder
from cudalock.spec.model import Spec
from cudalock.spec.reader import read_spec


@dataclass
class EnvironmentProof:
    name: str
    # It is None if a trial failed, or if this host cannot run the environment.
    proof: Proof | None = None
    # These are what this run added to the lock.
    learned: list[Lesson] = field(default_factory=list)
    tried: list[Tried] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


@dataclass(frozen=True)
class Proving:
    # This is the lock that was written. It is None with `check`, or if a trial failed.
    resolution: Resolution | None
    environments: tuple[EnvironmentProof, ...]
    findings: tuple[Finding, ...]


def prove(
    spec_path: str | os.PathLike[str] = ".",
    folder: str | os.PathLike[str] | None = None,
    *,
    environment: str | None = None,
    check: bool = False,
    budget: float = PROVING_BUDGET_SECONDS,
    progress: Callable[[str], None] = lambda _: None,
) -> Proving:
    """Resolve if need be, run the trials, and mend the lock until they pass.

    A trial that fails is returned as an error among the findings, and nothing is then written.
    With `check`, the lock must be current, and is neither mended nor written.
    """
    spec_path, catalog = find_spec(Path(spec_path)), open_catalog()
    is_default = not folder
    folder = Path(folder) if folder else lock_folder(spec_path)
    specs = read_spec(spec_path, catalog)
    names = [spec.name for spec in specs]
    if environment is not None and environment not in names:
        fix = f"It has {', '.join(filter(None, names)) or 'none'}."
        raise BadInput(f"{spec_path} has no environment {environment}", fix, Code.USAGE)
    if check and (stale := staleness.check(spec_path, folder)):
        raise CudalockError(stale)
    seconds = min(budget, DEFAULT_BUDGET_SECONDS)
    options = Options(spec_path, folder, False, [], False, False, seconds, progress)
    with open_repository() as repository, scratch_folder() as scratch:
        sandbox = Sandbox(scratch, time.monotonic() + budget)
        prover = _Prover(catalog, repository, sandbox, options, specs)
        chosen = [spec for spec in specs if environment in (None, spec.name)]
        if check:
            return prover.check(chosen)
        return prover.prove(chosen, may_rename_folder=is_default)


class _Prover:
    def __init__(
        self,
        catalog: Catalog,
        repository: Repository,
        sandbox: Sandbox,
        options: Options,
        specs: list[Spec],
    ) -> None:
        self._catalog, self._repository, self._sandbox = catalog, repository, sandbox
        self._options, self._specs, self._host = options, specs, read_host()
        imports = project_imports(Path(specs[0].folder))
        self._users_trials = {spec.name: users_trials(imports, spec.test) for spec in specs}

    def check(self, chosen: list[Spec]) -> Proving:
        lock = lockfile.read_lock(self._options.folder)
        results = [self._run(spec, lock, may_mend=False)[0] for spec in chosen]
        return Proving(None, tuple(results), _findings_of(results))

    def prove(self, chosen: list[Spec], *, may_rename_folder: bool) -> Proving:
        options = self._options
        builder = MetadataBuilder(self._repository, self._sandbox, options.progress)
        self._repository.metadata_builder = builder
        earlier, is_sealed = earlier_lock(options.folder, may_be_damaged=False)
        resolution = self._resolved(earlier, is_sealed)
        results = []
        for spec in chosen:
            result, locked = self._run(spec, resolution.lock, may_mend=True)
            results.append(result)
            if result.proof:
                resolution = self._with_proof(resolution, earlier, result, locked)
        findings = _findings_of(results)
        if any(finding.severity == "error" for finding in findings):
            return Proving(None, tuple(results), findings)
        resolution = locking.written(resolution, earlier)
        if may_rename_folder:
            resolution = out_of_the_builds_way(resolution)
        return Proving(resolution, tuple(results), (*resolution.findings, *findings))

    def _resolved(self, earlier: Lock | None, is_sealed: bool) -> Resolution:
        """Return the earlier lock if it is current, and otherwise a new one that is not written."""
        catalog, specs, options = self._catalog, self._specs, self._options
        kept = earlier and replace(earlier, environments=self._without_ended_lessons(earlier))
        if kept == earlier and (
            found := current_resolution(catalog, specs, earlier, is_sealed, options)
        ):
            return found
        options.progress("Resolving")
        quiet = dataclasses.replace(options, progress=lambda _: None)
        try:
            return locking.search(self._repository, catalog, specs, kept, quiet)
        except OutOfTime:
            raise CudalockError([error(Code.NOT_PROVEN, "out-of-time")]) from None
        finally:
            self._repository.limit_time(None)

    def _without_ended_lessons(self, lock: Lock) -> tuple[Environment, ...]:
        environments = []
        for each in lock.environments:
            statements = {trial.statement for trial in self._users_trials.get(each.name, ())}
            environments.append(
                replace(each, learned=lessons.still_asked(each.learned, statements))
            )
        return tuple(environments)

    def _run(
        self, spec: Spec, lock: Lock, *, may_mend: bool
    ) -> tuple[EnvironmentProof, LockedEnvironment | None]:
        """Run one environment's trials. Return its new lock too, if it was mended."""
        environment, result = _named(lock, spec.name), EnvironmentProof(spec.name)
        if misfit := _misfit(self._host, environment):
            result.findings.append(misfit)
            return result, None
        bench = self._workbench(spec, lock)
        mending = Mending(bench)
        result.tried = mending.tried
        try:
            if may_mend:
                outcome = mending.run(environment)
            else:
                outcome = Settled(bench.examine(environment, None), None, ())
        except OutOfTime:
            if mending.first_fault:
                first = reporting.failure(mending.first_fault, mending.tried, was_mending=True)
                result.findings.append(first)
            result.findings.append(error(Code.NOT_PROVEN, "out-of-time"))
            return result, None
        if bench.stub_problem:
            result.findings.append(note(Code.UNCHECKED, "no-stubs", why=bench.stub_problem))
        if isinstance(outcome, DeadEnd):
            if mending.first_fault and mending.first_fault != outcome.found:
                result.findings.append(reporting.hiding(mending.first_fault))
            result.findings.append(reporting.failure(outcome.found, result.tried, was_mending=True))
            for each in outcome.unknown_imports:
                result.findings.append(reporting.failure(each, was_mending=True))
            return result, None
        examination = outcome.examination
        result.learned += outcome.lessons
        result.findings += reporting.mended(outcome.lessons)
        result.findings += reporting.remaining(examination, was_mending=may_mend)
        if not examination.essential:
            not_passed = len(examination.faults) + len(examination.excused)
            result.proof = Proof(examination.passed, not_passed, spec.test.digest)
        return result, outcome.locked

    def _workbench(self, spec: Spec, lock: Lock) -> Workbench:
        options, trials = self._options, self._users_trials[spec.name]

        def progress(text: str) -> None:
            options.progress(f"[{spec.name}] {text}" if spec.name else text)

        # Installing the project runs its build, which only its own tests are a reason for.
        has_test = any(trial.is_the_specs_test for trial in trials)
        scratch = ScratchPrefix(self._sandbox.folder, options.folder, has_project=has_test)
        others = (each for each in lock.environments if each.name != spec.name)
        elsewhere = frozenset(package.name for each in others for package in each.packages)
        context = locking.context_for(self._repository, self._catalog, spec, options)
        return Workbench(context, self._host, self._sandbox, scratch, trials, progress, elsewhere)

    def _with_proof(
        self,
        resolution: Resolution,
        earlier: Lock | None,
        result: EnvironmentProof,
        locked: LockedEnvironment | None,
    ) -> Resolution:
        """Return the resolution with one environment marked as proven, and mended if it was."""
        name = result.name
        before = _named(resolution.lock, name)
        after = replace(locked.environment if locked else before, proof=result.proof)
        environments = (after if each is before else each for each in resolution.lock.environments)
        lock = replace(resolution.lock, environments=tuple(environments))
        if locked is None:
            return dataclasses.replace(resolution, lock=lock)
        # With no earlier lock, the changes are from what a plain resolve would have given.
        old = (
            next((e for e in earlier.environments if e.name == name), before) if earlier else before
        )
        moved = changes.explained(old, locked, preferences.kept(self._catalog, old, ()))
        ended = {in_environment(name, finding) for finding in before.findings}
        findings = [f for f in resolution.findings if f not in ended and f.code != Code.HELD_BACK]
        return dataclasses.replace(
            resolution,
            lock=lock,
            findings=(*findings, *(in_environment(name, finding) for finding in after.findings)),
            link_checks=resolution.link_checks | {name: locked.link_check},
            changes=(*(each for each in resolution.changes if each.environment != name), *moved),
        )


def _named(lock: Lock, name: str) -> Environment:
    return next(each for each in lock.environments if each.name == name)


def _misfit(host: Host, environment: Environment) -> Finding | None:
    target = environment.target
    if host.platform != target.platform:
        return warning(Code.NOT_PROVEN, "other-host", required=target.platform, found=host.platform)
    if target.is_linux and numbers(host.glibc or "0") < numbers(target.glibc):
        wanted, found = f"glibc {target.glibc}", f"glibc {host.glibc or 'unknown'}"
        return warning(Code.NOT_PROVEN, "other-host", required=wanted, found=found)
    return None


def _findings_of(results: list[EnvironmentProof]) -> tuple[Finding, ...]:
    findings = [in_environment(each.name, finding) for each in results for finding in each.findings]
    if any(each.proof for each in results) and not network_guard():
        findings.append(note(Code.UNCHECKED, "network-was-open"))
    return tuple(findings)
