"""The workbench locks, installs and runs versions of one environment, all in one scratch prefix."""

import dataclasses
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cudalock.doctor import launching
from cudalock.errors import NetworkError
from cudalock.host import Host
from cudalock.implied import ImpliedRequirement
from cudalock.indexes.pypi.interpreter import parse_requirement
from cudalock.inventory.lock import lock_inventory
from cudalock.lockfile import Environment
from cudalock.manifests.kernels import KernelCheck, compile_checks, launch_checks
from cudalock.model import numbers
from cudalock.prefixes.activation import activated
from cudalock.project.locking import relocked
from cudalock.prove import verdict
from cudalock.prove.blame import Blamed, blame
from cudalock.prove.contents import PrefixFiles
from cudalock.prove.runner import Runner
from cudalock.prove.sandbox import Sandbox
from cudalock.prove.scratch import ScratchPrefix
from cudalock.prove.stub_driver import stub_driver
from cudalock.prove.trials import Kind, Trial, kernel_trials, packages_trials
from cudalock.prove.verdict import Weighed, Weight
from cudalock.resolve.context import Budget, Context
from cudalock.resolve.environment import LockedEnvironment

_MOST_BYSTANDERS = 6


@dataclass(frozen=True)
class Examination:
    """This is what one run of the trials showed."""

    environment: Environment
    contents: PrefixFiles
    passed: int
    failed: list[Trial]
    # These failures count, and the weightiest comes first.
    faults: list[Weighed]
    # These need what this host lacks, so they show nothing of the lock.
    excused: list[Weighed]

    @property
    def essential(self) -> list[Weighed]:
        return [each for each in self.faults if each.weight == Weight.ESSENTIAL]


@dataclass
class Workbench:
    context: Context
    host: Host
    sandbox: Sandbox
    scratch: ScratchPrefix
    # These come from the project's imports and the spec's [test].
    users_trials: list[Trial]
    progress: Callable[[str], None]
    # The spec's other environments have these packages, so a project's import may be for them.
    elsewhere: frozenset[str] = frozenset()
    # It says why the stubs could not be had, if they were wanted.
    stub_problem: str = field(default="", init=False)

    def __post_init__(self) -> None:
        self.catalog = self.context.catalog

    @cached_property
    def project_extras(self) -> list[Requirement]:
        """These are what the project itself declares as optional."""
        projects = [each for each in self.context.spec.local.values() if each.is_project]
        declared = (parse_requirement(text) for each in projects for text in each.requires or ())
        return [each for each in declared if "extra" in str(each.marker)]

    def relock(
        self, environment: Environment, more: Sequence[ImpliedRequirement]
    ) -> LockedEnvironment:
        """Resolve again, keeping the environment's pins and lessons wherever `more` allows."""
        self.sandbox.check_time()
        seconds = min(self.context.budget.seconds, self.sandbox.deadline - time.monotonic())
        context = dataclasses.replace(self.context, budget=Budget(seconds), progress=lambda _: None)
        try:
            return relocked(context, self.scratch.lock_folder, environment, more)
        finally:
            context.repository.limit_time(None)

    def trials(self, environment: Environment, contents: PrefixFiles) -> list[Trial]:
        trials = packages_trials(self.catalog, self.context.spec, environment, contents)
        trials += self.users_trials
        trials += kernel_trials(self.catalog, self._kernel_checks(environment), contents)
        return sorted(dict.fromkeys(trials), key=lambda trial: trial.kind)

    def _kernel_checks(self, environment: Environment) -> list[KernelCheck]:
        """Compile for the spec's GPUs, or else for this host's. Launch if one is at hand."""
        at_hand = (
            launching.gpus_of(self.catalog, self.host) if self._has_driver(environment) else []
        )
        gpus = environment.target.gpus or at_hand
        if not (gpus and environment.target.is_linux):
            return []
        users = launching.kernel_users(lock_inventory(self.catalog, environment))
        checks = list(compile_checks(users, gpus))
        # A login node's own card says nothing of the GPUs that the lock is for.
        if set(at_hand) & set(gpus):
            runner = self._runner(environment)
            if launching.sees_a_gpu(runner.python, runner.variables, self.host):
                checks += launch_checks(users, at_hand)
        return checks

    def examine(self, environment: Environment, only: Sequence[Trial] | None) -> Examination:
        """Run every trial, or only those given."""
        contents = self._installed(environment)
        trials = self.trials(environment, contents)
        due = [t for t in trials if only is None or t in only or t.kind == Kind.FRAMEWORK]
        self.progress("Running the trials")
        failures = self._runner(environment).failures(due)
        faults = [blame(trial, raised, contents) for trial, raised in failures]

        optional = {canonicalize_name(each.name) for each in self.project_extras}
        counted, excused, seen = [], [], {}
        for found in verdict.weighed(trials, faults, contents, optional, self.elsewhere):
            needs = verdict.need_of(
                found.fault, environment, has_driver=self._has_driver(environment)
            )
            found = dataclasses.replace(found, needs=needs)
            if verdict.is_excused(found) or self._is_accepted(found.fault):
                excused.append(found)
                continue
            if found.fault.identity not in seen:
                seen[found.fault.identity] = self._on_its_own(environment, found.fault, trials)
                if fault := seen[found.fault.identity]:
                    counted.append(verdict.reweighed(found, fault))
        counted.sort(key=lambda each: each.weight)
        failed = [fault.trial for fault in faults]
        return Examination(environment, contents, len(due) - len(failed), failed, counted, excused)

    def rerun(self, environment: Environment, fault: Blamed) -> Blamed | None:
        """Run the fault's trial in another environment, and return how it fails there."""
        contents = self._installed(environment)
        for trial, raised in self._runner(environment).failures([*fault.after, fault.trial]):
            # What it needed to come after may be what fails now.
            return blame(trial, raised, contents)
        return None

    def _on_its_own(
        self, environment: Environment, fault: Blamed, trials: Sequence[Trial]
    ) -> Blamed | None:
        """Show the fault again in a new process, after as few other imports as it takes.

        Return None if it came only from what an earlier failure left behind.
        """
        trial = fault.trial
        is_plain = fault.missing and fault.raised.kind == "ModuleNotFoundError"
        if (
            trial.is_the_specs_test
            or trial == trials[0]
            or (is_plain and fault.asker == trial.owner)
        ):
            return fault
        earlier = [t for t in trials[: trials.index(trial)] if t.kind <= Kind.TOP_LEVEL]
        others = [each for each in earlier if each.owner != trial.owner]

        def is_the_same(again: Blamed | None) -> bool:
            return again is not None and (again.trial, again.identity) == (trial, fault.identity)

        def fails_after(before: Sequence[Trial]) -> bool:
            changed = dataclasses.replace(fault, after=tuple(before))
            return is_the_same(self.rerun(environment, changed))

        alone = self.rerun(environment, fault)
        if is_the_same(alone):
            return fault
        if not others or not fails_after(earlier):
            return alone
        # An extension may count on its framework having been imported.
        if alone:
            return dataclasses.replace(fault, after=tuple(earlier))
        culprits = next(([t] for t in others[:_MOST_BYSTANDERS] if fails_after([t])), earlier)
        named = [t.owner for t in culprits if t.owner not in (fault.asker, trial.owner)]
        pairs = tuple((fault.asker, name) for name in named[:_MOST_BYSTANDERS])
        suspects = (*pairs, *fault.suspects)
        return dataclasses.replace(
            fault, after=tuple(culprits), suspects=suspects, passes_alone=True
        )

    def _installed(self, environment: Environment) -> PrefixFiles:
        with self.sandbox.within_time():
            return self.scratch.holding(environment, self.progress)

    def _is_accepted(self, fault: Blamed) -> bool:
        names = {"", fault.trial.owner, fault.asker, canonicalize_name(fault.missing)}
        accepted = self.context.spec.accept
        return any(
            each.code == verdict.code_of(fault) and each.package in names for each in accepted
        )

    def _runner(self, environment: Environment) -> Runner:
        variables = activated(self.scratch.prefix, self.sandbox.variables())
        is_for_a_gpu = environment.cuda or environment.extensions
        if is_for_a_gpu and environment.target.is_linux and not self._has_driver(environment):
            folders = variables.get("LD_LIBRARY_PATH", ""), self._stubs
            variables["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
        return Runner(self.sandbox, self.scratch.python, variables, Path(self.context.spec.folder))

    def _has_driver(self, environment: Environment) -> bool:
        oldest = environment.support.oldest_driver if environment.support else ""
        return self.host.driver is not None and numbers(self.host.driver) >= numbers(oldest)

    @cached_property
    def _stubs(self) -> str:
        spec, repository = self.context.spec, self.context.repository
        try:
            return str(stub_driver(self.catalog, repository, spec.target, spec.channels))
        except NetworkError as failure:
            self.stub_problem = str(failure)
            return ""
