"""This module orders the solver's decisions, and lets packages that conflict change places.

A package that is decided late steps back until it fits the earlier ones. That is right where
its new releases need something new. Where they cap something, its old releases fit only because
they were written before there was anything to cap, so the other side should step back instead.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cudalock.resolve.solver.model import Candidate, CandidateProvider, Priority, Requirement

# uv waits for as many before it changes the order.
REJECTIONS_BEFORE_REORDERING = 5


class Reordered(Exception):
    """The first package is now decided before the second, so the search must start again."""


@dataclass(frozen=True)
class Rejection:
    """A candidate does not go with the decisions that were made before it."""

    candidate: Candidate
    # The decisions that stand in its way. It is empty if only the spec does.
    culprits: Sequence[Candidate]
    # Its own requirement that cannot be met, unless the conflict lies deeper.
    requirement: Requirement | None = None
    # Whether that requirement excludes newer releases than the others do.
    is_cap: bool = False
    # Whether a decision is all that is in the way, and no requirement.
    is_by_pin: bool = False
    # Whether it would take a release that nothing gets unasked, such as a pre-release.
    needs_exception: bool = False


class Priorities:
    def __init__(self, provider: CandidateProvider) -> None:
        self._provider = provider
        # Lower ranks are decided first. A tie goes to the package that was seen first.
        self.ranks: dict[str, tuple[Priority, int, int]] = {}
        self._parents: dict[str, str] = {}
        self._rejections: Counter[str] = Counter()
        # The packages that each demoted one has made way for.
        self._yielded_to: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, requirement: Requirement) -> None:
        name = requirement.name
        if name not in self.ranks:
            self.ranks[name] = *self._provider.priority(name), len(self.ranks)
            self._parents[name] = requirement.by
        is_exact = any(c.operator == "==" and "*" not in c.version for c in requirement.specifier)
        if (is_exact or requirement.url) and self.ranks[name][0] != Priority.LIBRARY:
            self._set(name, Priority.EXACT)

    def on_rejection(self, rejection: Rejection) -> None:
        """Raise `Reordered` if the rejected package should have been decided earlier."""
        name, culprits = rejection.candidate.name, rejection.culprits
        if not (rejection.is_cap or rejection.is_by_pin):
            return
        self._rejections[name] += 1
        is_repeated = self._rejections[name] >= REJECTIONS_BEFORE_REORDERING
        # A framework follows the caps on it, and what it depends on follows the framework.
        involves_framework = rejection.is_by_pin and any(
            self._is_framework(each.name) for each in (rejection.candidate, *culprits)
        )
        if is_repeated or involves_framework or rejection.needs_exception:
            self._reorder(name, culprits)

    def on_stepping_back(
        self, rejections: Sequence[Rejection], own: Sequence[Requirement], *, needs_build: bool
    ) -> None:
        """Raise `Reordered` if an older release fits only by needing a build, or by its silence.

        `own` holds the requirements of that release.
        """
        last = rejections[-1]
        name, unmet = last.candidate.name, last.requirement
        is_silent = unmet is not None and all(each.name != unmet.name for each in own)
        has_lost_cap = last.is_cap and self.ranks[name][0] == Priority.DEMOTED
        is_old = len(rejections) >= REJECTIONS_BEFORE_REORDERING
        if needs_build or has_lost_cap or (is_silent and is_old):
            self._reorder(name, last.culprits)

    def _reorder(self, name: str, culprits: Iterable[Candidate]) -> None:
        """Each package only ever moves up once it has been promoted, so this comes to an end."""
        chain = [name]
        # A root's parent, such as the package that a build requirement is for, has no rank.
        while (parent := self._parents[chain[-1]]) in self.ranks and parent not in chain:
            chain.append(parent)
        movable = [
            culprit.name
            for culprit in culprits
            if culprit.name not in chain and not self._provider.is_locked(culprit)
            if self.ranks[culprit.name][0] != Priority.EXACT
            # The frameworks keep the order that the spec gives them.
            if not (self._is_framework(culprit.name) and any(map(self._is_framework, chain)))
        ]
        if not movable:
            return
        before = dict(self.ranks)
        passes_framework = any(self.ranks[each][0] <= Priority.FRAMEWORK for each in movable)
        priority = Priority.BEFORE_FRAMEWORKS if passes_framework else Priority.PROMOTED
        for each in chain:
            self._promote(each, priority, passing=movable)
        for each in movable:
            if Priority.LOCKED <= self.ranks[each][0] <= Priority.DEMOTED:
                self._set(each, Priority.DEMOTED)
                self._yielded_to[each].append(name)
        if self.ranks != before:
            raise Reordered(name, movable[0])

    def _promote(self, name: str, priority: Priority, passing: Sequence[str]) -> None:
        """Move a package up. Those that it made way for stay ahead, unless it is to pass them."""
        if self.ranks[name][0] <= priority or self._is_framework(name):
            return
        ahead = [each for each in self._yielded_to[name] if each not in passing]
        for each in ahead:
            self._promote(each, priority, passing)
        places = (self.ranks[each][1] for each in ahead if self.ranks[each][0] == priority)
        self._set(name, priority, max(places, default=-1) + 1)

    def _is_framework(self, name: str) -> bool:
        return self._provider.priority(name)[0] == Priority.FRAMEWORK

    def _set(self, name: str, priority: Priority, place: int = 0) -> None:
        self.ranks[name] = priority, place, self.ranks[name][2]
