"""A try locks a changed environment, installs it, and runs the one trial that failed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from cudalock.errors import CudalockError, NetworkError
from cudalock.findings import phrase
from cudalock.implied import ImpliedRequirement
from cudalock.lockfile import Environment
from cudalock.lockfile.proofs import Lesson
from cudalock.prove.blame import Blamed
from cudalock.prove.instructions import packages_told_to_install
from cudalock.prove.members import Members, Pins
from cudalock.prove.moves import Effect
from cudalock.prove.verdict import Weight
from cudalock.prove.workbench import Workbench

_MOST_TRIES = {Weight.ESSENTIAL: 40, Weight.WANTED: 20, Weight.MINOR: 10}
_MOST_NAMED = 3


@dataclass(frozen=True)
class Tried:
    """This is a try as the user is told of it."""

    change: str
    # It is empty if the trial passed.
    error: str
    was_run: bool

    def __str__(self) -> str:
        return f"{self.change}: {self.error or 'passed'}"


@dataclass(frozen=True)
class TryResult:
    outcome: Effect
    environment: Environment | None = None


class TryLog:
    """This is what the tries for every fault have come to."""

    def __init__(self) -> None:
        self.tried: list[Tried] = []
        self._broken: set[frozenset[str]] = set()

    def mark_broken(self, environment: Environment) -> None:
        self._broken.add(_pins_of(environment))

    def is_broken(self, environment: Environment) -> bool:
        return _pins_of(environment) in self._broken


class Tries:
    """These are the tries for one fault. Each starts from the pins that have it."""

    def __init__(
        self, bench: Workbench, members: Members, fault: Blamed, weight: Weight, history: TryLog
    ) -> None:
        self._bench, self._members, self._history = bench, members, history
        self.fault, self.weight = fault, weight
        self.catalog = bench.catalog
        self._results: dict[frozenset[ImpliedRequirement], TryResult] = {}
        self._runs = 0

    def projects_own(self) -> Iterator[Requirement]:
        """Yield what the project names for the failing part, and does not require."""
        yield from self._bench.project_extras
        folder, importer = Path(self._bench.context.spec.folder), self.fault.trial.file
        yield from map(Requirement, packages_told_to_install(folder, importer))

    def with_pins(self, pins: Pins, ceilings: Pins | None = None) -> TryResult:
        """Try exact versions, and versions that other packages may be no newer than."""
        ceilings = ceilings or {}
        moved = [f"{m.name} {v}" for m, v in (pins | ceilings).items() if v != m.version]
        change = " and ".join(moved)
        if len(moved) > _MOST_NAMED:
            change = f"{len(moved)} packages at earlier releases"
        return self._try(change, [*_limits(pins, "=="), *_limits(ceilings, "<=")])

    def with_addition(self, lesson: Lesson, pins: Pins) -> TryResult:
        added = lesson.requirement
        result = self._try(f"adding {added.name}", [added, *_limits(pins, "==")])
        # The spec may exclude it.
        if result.environment and not Members(self.catalog, result.environment).get(added.name):
            return TryResult(Effect.REFUSED)
        return result

    def _try(self, change: str, requirements: Sequence[ImpliedRequirement]) -> TryResult:
        key = frozenset(requirements)
        if key not in self._results:
            # The mends so far are lost unless there is time to run every trial on them.
            is_too_late = self.weight != Weight.ESSENTIAL and self._bench.sandbox.is_late()
            is_spent = is_too_late or self._runs >= _MOST_TRIES[self.weight]
            result = TryResult(Effect.REFUSED) if is_spent else self._run(change, requirements)
            self._results[key] = result
        return self._results[key]

    def _run(self, change: str, requirements: Sequence[ImpliedRequirement]) -> TryResult:
        self._bench.progress(f"Trying {change}")
        try:
            environment = self._bench.relock(self._members.environment, requirements).environment
            # Its error is another, which would pass for progress and lead round in a circle.
            if self._history.is_broken(environment):
                return TryResult(Effect.REFUSED)
            refusal = self._reason_to_refuse(environment)
            fault = None if refusal else self._bench.rerun(environment, self.fault)
        except NetworkError:
            self._bench.sandbox.check_time()
            raise
        except CudalockError as failure:
            refusal = failure.findings[0].message.splitlines()[0]
        if refusal:
            self._history.tried.append(Tried(change, refusal, was_run=False))
            return TryResult(Effect.REFUSED)
        self._runs += 1
        self._history.tried.append(Tried(change, fault.raised.line if fault else "", was_run=True))
        remains = fault is not None and fault.identity == self.fault.identity
        return TryResult(Effect.REMAINS if remains else Effect.GONE, environment)

    def _reason_to_refuse(self, environment: Environment) -> str:
        before = self._members.environment
        frameworks = Members(self.catalog, environment).frameworks
        if self.weight == Weight.MINOR and frameworks != self._members.frameworks:
            return phrase("would-move-a-framework")
        if before.cuda and not environment.cuda:
            return phrase("would-lose-cuda")
        if compiled := sorted(_compiled(environment) - _compiled(before)):
            return phrase("would-compile", names=compiled)
        return ""


def _pins_of(environment: Environment) -> frozenset[str]:
    return frozenset(f"{each.name} {each.version} {each.sha256}" for each in environment.packages)


def _limits(pins: Pins, operator: str) -> list[ImpliedRequirement]:
    return [
        ImpliedRequirement(
            package="",
            name=member.name,
            specifier=f"{operator}{version}",
            ecosystem=member.ecosystem,
            source="proof",
        )
        for member, version in pins.items()
    ]


def _compiled(environment: Environment) -> set[str]:
    """Name what is compiled against a framework or CUDA, which can take an hour."""
    builds = environment.source_builds.packages if environment.source_builds else ()
    return {build.name for build in builds if build.in_environment}
