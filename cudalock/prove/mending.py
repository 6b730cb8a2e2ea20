"""This module mends one fault after another, until the trials of an environment pass."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from cudalock.errors import Unsatisfiable
from cudalock.lockfile import THE_SPEC, Environment
from cudalock.lockfile.proofs import Lesson
from cudalock.manifests.modules import project_of
from cudalock.prove.blame import Blamed
from cudalock.prove.members import Members
from cudalock.prove.mends import Mend, Mender
from cudalock.prove.releases import Releases
from cudalock.prove.sandbox import OutOfTime
from cudalock.prove.trials import Trial
from cudalock.prove.tries import Tries, TryLog
from cudalock.prove.verdict import Weighed, Weight
from cudalock.prove.workbench import Examination, Workbench
from cudalock.resolve.environment import LockedEnvironment

# A repository can have a fault for each package that it forgot to list.
_MOST_MENDS = 40


@dataclass(frozen=True)
class Settled:
    """No essential trial fails in this environment."""

    examination: Examination
    # It is None if nothing had to change.
    locked: LockedEnvironment | None
    lessons: tuple[Lesson, ...]

    @property
    def unmended(self) -> set[Trial]:
        return {each.fault.trial for each in self.examination.faults}


@dataclass(frozen=True)
class DeadEnd:
    found: Weighed
    # The user has to name packages for these too, and should not hear of one on each run.
    unknown_imports: list[Weighed]


class Mending:
    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._history = TryLog()
        self.tried = self._history.tried
        # The first essential fault is what the user has, whatever it was hiding.
        self.first_fault: Weighed | None = None
        self._given_up: set[tuple[str, ...]] = set()
        self._best: Settled | None = None

    def run(self, environment: Environment) -> Settled | DeadEnd:
        """Raise `OutOfTime` only if no environment has passed its essential trials by then."""
        try:
            return self._settle(environment, None, (), ())
        except OutOfTime:
            if self._best is None:
                raise
            return self._best

    def _settle(
        self,
        environment: Environment,
        locked: LockedEnvironment | None,
        failing: Sequence[Trial],
        learned: tuple[Lesson, ...],
    ) -> Settled | DeadEnd:
        """`failing` are the trials that failed before the last mend, which are run first."""
        rounds: list[Sequence[Trial] | None] = [None]
        if failing:
            rounds.insert(0, failing)
        for only in rounds:
            examination = self._bench.examine(environment, only)
            settled = Settled(examination, locked, learned)
            if only is None and self._best is None and not examination.essential:
                self._best = settled
            for found in examination.faults:
                if found.fault.identity in self._given_up and found.weight != Weight.ESSENTIAL:
                    continue
                if result := self._mend(examination, found, learned):
                    return result
                self._given_up.add(found.fault.identity)
        if not examination.essential:
            self._best = settled
        return settled

    def _mend(
        self, examination: Examination, found: Weighed, learned: tuple[Lesson, ...]
    ) -> Settled | DeadEnd | None:
        """Return None if the fault is not essential, and nothing mends it."""
        bench, environment, fault = self._bench, examination.environment, found.fault
        is_essential = found.weight == Weight.ESSENTIAL
        if is_essential:
            self.first_fault = self.first_fault or found
            self._history.mark_broken(environment)
        members = Members(bench.catalog, environment)
        tries = Tries(bench, members, fault, found.weight, self._history)
        releases = Releases(bench.context, environment)
        dead_end = DeadEnd(found, _unknown_imports(examination, found))
        best, given_up = self._best, set(self._given_up)
        if len(learned) >= _MOST_MENDS or found.needs:
            return dead_end if is_essential else None
        for mend in Mender(tries, members, examination.contents, releases).mends():
            locked = self._learn(environment, mend)
            if locked is None:
                continue
            more = (*learned, *mend.lessons)
            failing = examination.failed if len(examination.faults) > 1 else []
            result = self._settle(locked.environment, locked, failing, more)
            if isinstance(result, Settled):
                # The mends that followed from this one may have moved what it could not.
                frameworks = Members(bench.catalog, result.examination.environment).frameworks
                costs_too_much = found.weight == Weight.MINOR and frameworks != members.frameworks
                if is_essential or (_is_a_gain(examination, fault, result) and not costs_too_much):
                    return result
                # What could not be mended on top of this mend may be mendable without it.
                self._best, self._given_up = best, set(given_up)
            elif is_essential:
                dead_end = result
                # Another mend of this fault would meet the same one.
                if not _may_be_caused_by(bench, result, members, mend):
                    break
        return dead_end if is_essential else None

    def _learn(self, environment: Environment, mend: Mend) -> LockedEnvironment | None:
        """Lock again with the lessons alone, as any later resolve will."""
        known = tuple(dict.fromkeys((*environment.learned, *mend.lessons)))
        if known == environment.learned:
            return None
        try:
            return self._bench.relock(replace(mend.environment, learned=known), ())
        except Unsatisfiable:
            return None


def _unknown_imports(examination: Examination, reported: Weighed) -> list[Weighed]:
    others = (each for each in examination.essential if each != reported)
    missing = (each for each in others if each.fault.missing and each.fault.asker == THE_SPEC)
    return [each for each in missing if not project_of(each.fault.missing)]


def _is_a_gain(before: Examination, fault: Blamed, after: Settled) -> bool:
    """A lesser fault is worth a change only if its trial then passes, and no other is lost."""
    excused = [each.fault.trial for each in after.examination.excused]
    passes = fault.trial not in after.examination.failed or fault.trial in excused
    return passes and after.unmended <= set(before.failed)


def _may_be_caused_by(bench: Workbench, dead_end: DeadEnd, before: Members, mend: Mend) -> bool:
    after = Members(bench.catalog, mend.environment)
    return any(before.get(name) != after.get(name) for name in dead_end.found.fault.packages)
