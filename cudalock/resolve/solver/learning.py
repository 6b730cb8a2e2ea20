"""This module gives resolvelib's search a memory of its conflicts.

By itself, resolvelib undoes its decisions one at a time, and meets the same conflict again under
each version of each unrelated package. Here a dead end is recorded as an incompatibility: a set
of terms, each a requirement or a decision, that cannot all hold. The search jumps back to the
decision that brought in the last of them, and no later candidate may complete that set again.

These are resolvelib's protected methods, which is why pyproject.toml holds it to one series.
"""

import logging
import sys
from collections import ChainMap, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NewType

import resolvelib
from packaging.version import Version
from resolvelib.resolvers import Criterion, RequirementsConflicted, Resolution
from resolvelib.structs import RequirementInformation

from cudalock.resolve.solver.model import (
    Candidate,
    CandidateProvider,
    Conflict,
    Obstacle,
    Requirement,
    Solution,
    SteppedBack,
)
from cudalock.resolve.solver.priorities import Priorities, Rejection

logger = logging.getLogger(__name__)

_Criterion = Criterion[Requirement, Candidate]
# The spec is the first decision: a package with no name that depends on the spec's entries.
_SPEC = Candidate("", Version("0"))


@dataclass
class Incompatibility:
    terms: set[Hashable] = field(default_factory=set)
    # The requirements that clashed, by their name and their parent's. The newest are kept.
    clashes: dict[tuple[str, str], Requirement] = field(default_factory=dict)
    obstacle: Obstacle = field(default_factory=Obstacle)

    def include(self, other: "Incompatibility") -> None:
        self.terms |= other.terms
        self.obstacle.include(other.obstacle)
        for key, requirement in other.clashes.items():
            self.clashes.setdefault(key, requirement)


# The incompatibilities that each term is part of.
Learned = NewType("Learned", dict[Hashable, list[Incompatibility]])


@dataclass(frozen=True)
class _Decision:
    candidate: Candidate
    requirements: list[Requirement]
    # What undoing it takes away, and the criteria that it restores.
    terms: list[Hashable]
    earlier_criteria: dict[str, _Criterion | None]
    stepped_back: SteppedBack | None


class _Adapter(resolvelib.AbstractProvider[Requirement, Candidate, str]):
    def __init__(self, provider: CandidateProvider, priorities: Priorities) -> None:
        self._provider, self._ranks = provider, priorities.ranks

    def identify(self, requirement_or_candidate: Requirement | Candidate) -> str:
        return requirement_or_candidate.name

    def narrow_requirement_selection(
        self, identifiers: Iterable[str], *_: Any, **__: Any
    ) -> Iterable[str]:
        return [min(identifiers, key=self._ranks.__getitem__)]

    def find_matches(
        self,
        identifier: str,
        requirements: Mapping[str, Iterator[Requirement]],
        incompatibilities: object,
    ) -> Any:
        listed = list(requirements[identifier])
        return (lambda: self._provider.candidates(identifier, listed)) if identifier else [_SPEC]

    def is_satisfied_by(self, requirement: Requirement, candidate: Candidate) -> bool:
        return candidate is _SPEC or self._provider.satisfies(requirement, candidate)


class LearningResolution(Resolution[Requirement, Candidate, str]):
    def __init__(
        self,
        roots: Sequence[Requirement],
        provider: CandidateProvider,
        priorities: Priorities,
        learned: Learned,
    ) -> None:
        super().__init__(_Adapter(provider, priorities), resolvelib.BaseReporter())
        self._roots, self._provider = roots, provider
        self._priorities, self._learned = priorities, learned
        self._decisions: list[_Decision] = []
        # The position of the decision that made each term hold.
        self._levels: dict[Hashable, int] = {}
        # Why the candidates of the package that is being decided have failed so far.
        self._rejections: list[Rejection] = []
        self._causes = Incompatibility()
        self._first_clashes: list[Requirement] = []

    def solve(self) -> Solution:
        self.resolve([Requirement("")], max_rounds=sys.maxsize)
        decisions = {each.candidate.name: each for each in self._decisions[1:]}
        requirements = defaultdict(list)
        for decision in self._decisions:
            for requirement in decision.requirements:
                if requirement.by != requirement.name:
                    requirements[requirement.name].append(requirement)
        return Solution(
            {name: decisions[name].candidate for name in sorted(decisions)},
            {name: requirements[name] for name in sorted(decisions)},
            {name: each.stepped_back for name, each in decisions.items() if each.stepped_back},
        )

    def _push_new_state(self) -> None:
        """There is one state, and each decision records how to undo it."""

    def _is_current_pin_satisfying(self, name: str, criterion: _Criterion) -> bool:
        """A decision stands until it is undone, and a mere constraint calls for none."""
        return name in self._states[0].mapping or isinstance(criterion.candidates, tuple)

    def _get_updated_criteria(self, candidate: Candidate) -> dict[str, _Criterion]:
        if candidate is not _SPEC:
            self._provider.trying(candidate)
        added = self._requirements_of(candidate)
        requirements = [requirement for requirement, _ in added]
        # Each term that would begin to hold, with the terms besides this decision that cause it.
        new: dict[Hashable, tuple[Hashable, ...]] = {candidate: ()}
        unseen = []
        for requirement, causes in added:
            if requirement.term not in self._levels and requirement.term not in new:
                new[requirement.term] = causes
                unseen.append(requirement)
        for learned in (each for term in new for each in self._learned.get(term, ())):
            if all(term in new or term in self._levels for term in learned.terms):
                self._reject(candidate, learned, new)
        changed: dict[str, _Criterion] = {}
        criteria = ChainMap(changed, self.state.criteria)
        # Most conflicts are with packages that are known already, and cost no fetch to find.
        later = [each for each in unseen if each.name not in criteria]
        known = [each for each in unseen if each.name in criteria]
        if self._rejections and (unmet := self._rejections[-1].requirement):
            known.sort(key=lambda each: each.name != unmet.name)
        for requirement in known:
            self._add(criteria, requirement, candidate, new)
        self._provider.prefetch(later)
        for requirement in later:
            self._add(criteria, requirement, candidate, new)
        if self._rejections:
            self._priorities.on_stepping_back(
                self._rejections, requirements, needs_build=self._needs_build(candidate, changed)
            )
        self._record(candidate, requirements, list(new), changed)
        return changed

    def _requirements_of(
        self, candidate: Candidate
    ) -> list[tuple[Requirement, tuple[Hashable, ...]]]:
        """Return what choosing the candidate adds, each with the other terms that it rests on.

        An extra takes effect once its package is both asked for it and decided.
        """
        own = (
            self._roots
            if candidate is _SPEC
            else self._provider.dependencies(candidate, frozenset())
        )
        added: list[tuple[Requirement, tuple[Hashable, ...]]] = [
            (requirement, ()) for requirement in (*own, *candidate.inherited)
        ]
        asked = self.state.criteria[candidate.name].iter_requirement()
        queue = [*((each, (each.term,)) for each in asked if each.extras), *added]
        expanded = set()
        for requirement, causes in queue:
            name, extras = requirement.name, requirement.extras
            pin = candidate if name == candidate.name else self.state.mapping.get(name)
            if pin and extras and (name, extras) not in expanded:
                expanded.add((name, extras))
                more = [(r, (*causes, pin)) for r in self._provider.dependencies(pin, extras)]
                added += more
                queue += more
        return added

    def _add(
        self,
        criteria: Any,
        requirement: Requirement,
        parent: Candidate,
        new: Mapping[Hashable, tuple[Hashable, ...]],
    ) -> None:
        """Add one requirement to the criteria, or reject its parent."""
        name, before = requirement.name, criteria.get(requirement.name)
        pin = parent if name == parent.name else self.state.mapping.get(name)
        information = list(before.information) if before else []
        information.append(RequirementInformation(requirement, parent))
        requirements = [each.requirement for each in information]
        is_needed = not all(each.is_constraint for each in requirements)
        if not is_needed or (pin and self._provider.satisfies(requirement, pin)):
            criteria[name] = Criterion((), information, [])
            return
        try:
            self._add_to_criteria(criteria, requirement, parent)
        except RequirementsConflicted:
            other = None
            clashing = self._essential(requirements, lambda found: next(found, None) is None)
            terms = {each.term for each in clashing}
            obstacle = Obstacle(set(clashing), {name})
        else:
            if pin is None:
                return
            other, clashing = next(iter(criteria[name].candidates)), [requirement]
            terms = {requirement.term, pin}
            obstacle = Obstacle({requirement})
        best = pin or (next(iter(before.candidates), None) if before else None)
        self._reject(
            parent,
            Incompatibility(terms, {(each.name, each.by): each for each in clashing}, obstacle),
            new,
            requirement=requirement,
            is_cap=bool(
                best and (requirement.specifier & f">={best.version.public}").is_unsatisfiable()
            ),
            is_by_pin=other is not None,
            needs_exception=other is not None and self._is_exception(other, requirements[:-1]),
        )

    def _is_exception(self, candidate: Candidate, requirements: list[Requirement]) -> bool:
        return candidate not in self._provider.candidates(candidate.name, requirements)

    def _needs_build(self, candidate: Candidate, changed: Mapping[str, _Criterion]) -> bool:
        """Tell whether the candidate brings a source build that the best one did not."""
        first = self._rejections[0].candidate
        if candidate.needs_build:
            return not first.needs_build
        return any(
            best.needs_build and not self._always_needs_build(best.name)
            for criterion in changed.values()
            if (best := next(iter(criterion.candidates), None))
        )

    def _always_needs_build(self, name: str) -> bool:
        return next(self._provider.candidates(name, [Requirement(name)]), _SPEC).needs_build

    def _essential(
        self, requirements: list[Requirement], holds_for: Callable[[Iterator[Candidate]], bool]
    ) -> list[Requirement]:
        """Drop the requirements, latest first, without which the same holds for the candidates."""
        kept = list(requirements)
        for requirement in reversed(requirements):
            rest = [each for each in kept if each is not requirement]
            is_needed = not all(each.is_constraint for each in rest)
            if is_needed and holds_for(self._provider.candidates(requirement.name, rest)):
                kept = rest
        return kept

    def _reject(
        self,
        candidate: Candidate,
        conflict: Incompatibility,
        new: Mapping[Hashable, tuple[Hashable, ...]],
        **details: Any,
    ) -> None:
        causes = {cause for term in conflict.terms for cause in new.get(term, (term,))}
        causes.discard(candidate)
        self._causes.include(Incompatibility(causes, conflict.clashes, conflict.obstacle))
        levels = sorted({self._levels[term] for term in causes} - {0})
        culprits = [self._decisions[level].candidate for level in levels]
        logger.debug("rejecting %s: %s", candidate, ", ".join(map(str, conflict.clashes.values())))
        if not self._rejections:
            self._first_clashes = list(conflict.clashes.values())
        self._rejections.append(Rejection(candidate, culprits, **details))
        self._priorities.on_rejection(self._rejections[-1])
        raise RequirementsConflicted(Criterion((), [], []))

    def _record(
        self,
        candidate: Candidate,
        requirements: list[Requirement],
        terms: list[Hashable],
        changed: Iterable[str],
    ) -> None:
        logger.debug("choosing %s", candidate if candidate is not _SPEC else "the spec's entries")
        self._levels |= dict.fromkeys(terms, len(self._decisions))
        earlier = {name: self.state.criteria.get(name) for name in changed}
        stepped_back = None
        if self._rejections:
            best = self._rejections[0].candidate
            stepped_back = SteppedBack(best, self._first_clashes, self._causes.obstacle)
        self._decisions.append(_Decision(candidate, requirements, terms, earlier, stepped_back))
        self._rejections, self._causes = [], Incompatibility()
        for requirement in requirements:
            if not requirement.is_constraint:
                self._priorities.add(requirement)

    def _backjump(self, causes: object) -> bool:
        """Learn from a package that has no candidate left, and undo as far as that requires."""
        tried = {rejection.candidate for rejection in self._rejections}
        name, learned = next(iter(tried)).name, self._causes
        self._rejections, self._causes = [], Incompatibility()
        if name:
            requirements = list(self.state.criteria[name].iter_requirement())
            essential = self._essential(requirements, lambda found: all(c in tried for c in found))
            limits = {(r.name, r.by): r for r in essential if r.specifier}
            obstacle = Obstacle(set(essential), {name})
            learned.include(Incompatibility({each.term for each in essential}, limits, obstacle))
        level = max((self._levels[term] for term in learned.terms), default=0)
        if level == 0:
            clashes = list(learned.clashes.values())
            roots = [root for root in self._roots if root.term in learned.terms or root in clashes]
            raise Conflict(roots, clashes, learned.obstacle)
        for term in learned.terms:
            self._learned[term].append(learned)
        while len(self._decisions) > level:
            self._undo(self._decisions.pop())
        return True

    def _undo(self, decision: _Decision) -> None:
        del self.state.mapping[decision.candidate.name]
        for term in decision.terms:
            del self._levels[term]
        for name, criterion in decision.earlier_criteria.items():
            if criterion:
                self.state.criteria[name] = criterion
            else:
                del self.state.criteria[name]
