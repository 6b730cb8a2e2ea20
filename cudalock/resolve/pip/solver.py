"""Dependency resolution with resolvelib. No I/O: everything comes through a `Source`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce
from operator import and_
from typing import Any, Protocol

import resolvelib
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from resolvelib.structs import RequirementInformation

from cudalock.indexes.pypi.pages import File

MAX_ROUNDS = 200_000


@dataclass(frozen=True)
class Need:
    name: str
    specifier: SpecifierSet = field(default_factory=SpecifierSet)
    extras: frozenset[str] = frozenset()
    url: str = ""
    # Who asks: a package and its version, or "" for the spec.
    by: str = ""
    by_version: str = ""
    # A bound limits a package that something else brings in, and installs nothing itself.
    is_bound: bool = False
    # Why it is needed, where no metadata says so.
    reason: str = ""

    def __str__(self) -> str:
        extras = f"[{','.join(sorted(self.extras))}]" if self.extras else ""
        return f"{self.name}{extras}{self.specifier}"


def combined(needs: Iterable[Need]) -> SpecifierSet:
    return reduce(and_, (need.specifier for need in needs), SpecifierSet())


@dataclass(frozen=True)
class Choice:
    name: str
    version: Version
    # None for a package that conda provides.
    file: File | None = field(default=None, compare=False)
    extras: frozenset[str] = frozenset()
    url: str = ""
    bounds: tuple[Need, ...] = field(default=(), compare=False)


class Source(Protocol):
    def choices(self, name: str, extras: frozenset[str], needs: Sequence[Need]) -> Iterator[Choice]:
        """Best first, and lazily."""

    def needs(self, choice: Choice) -> Sequence[Need]:
        """What the choice depends on; with extras, only what those add."""

    def satisfies(self, need: Need, choice: Choice) -> bool: ...

    def urgency(self, name: str) -> int:
        """Lower numbers are decided first, and so get their newest versions."""


@dataclass(frozen=True)
class Solution:
    choices: dict[str, Choice]
    # Every need on each chosen package.
    needs: dict[str, list[Need]]


class Conflict(Exception):
    """These needs cannot all be met. None are given if the search ran out of rounds."""

    def __init__(self, needs: Iterable[Need]) -> None:
        self.needs = list(dict.fromkeys(needs))


_Key = tuple[str, frozenset[str]]


def _with_bases(needs: Iterable[Need]) -> Iterator[Need]:
    for need in needs:
        if need.extras:
            yield Need(**{**vars(need), "extras": frozenset()})
        yield need


class _Provider(resolvelib.AbstractProvider[Need, Choice, _Key]):
    """`name[extra]` is a node of its own, tied to the same version of `name`."""

    def __init__(self, source: Source) -> None:
        self._source, self._urgency = source, cache(source.urgency)
        # By identity, since hashing them is what takes the time; each value keeps its key's alive.
        self._verdicts: dict[tuple[int, int], tuple[bool, Need, Choice]] = {}
        self._dependencies: dict[tuple[Choice, tuple[Need, ...]], list[Need]] = {}

    def identify(self, requirement_or_candidate: Need | Choice) -> _Key:
        return requirement_or_candidate.name, requirement_or_candidate.extras

    def narrow_requirement_selection(
        self,
        identifiers: Iterable[_Key],
        resolutions: Mapping[_Key, Choice],
        candidates: Mapping[_Key, Iterator[Choice]],
        information: Mapping[_Key, Iterator[RequirementInformation[Need, Choice]]],
        backtrack_causes: Sequence[RequirementInformation[Need, Choice]],
    ) -> Iterable[_Key]:
        keys = list(identifiers)
        blamed = {cause.requirement.name for cause in backtrack_causes}
        blamed |= {cause.parent.name for cause in backtrack_causes if cause.parent}
        # Frameworks keep their place in line even after a conflict.
        first = [key for key in keys if self._urgency(key[0]) < 0]
        return first or [key for key in keys if key[0] in blamed] or keys

    def get_preference(
        self,
        identifier: _Key,
        resolutions: Mapping[_Key, Choice],
        candidates: Mapping[_Key, Iterator[Choice]],
        information: Mapping[_Key, Iterator[RequirementInformation[Need, Choice]]],
        backtrack_causes: Sequence[RequirementInformation[Need, Choice]],
    ) -> Any:
        name, extras = identifier
        return self._urgency(name), name, sorted(extras)

    def find_matches(
        self,
        identifier: _Key,
        requirements: Mapping[_Key, Iterator[Need]],
        incompatibilities: Mapping[_Key, Iterator[Choice]],
    ) -> Callable[[], Iterator[Choice]]:
        name, extras = identifier
        needs = list(requirements[identifier])
        if extras:
            needs += requirements.get((name, frozenset()), ())
        excluded = set(incompatibilities[identifier])
        return lambda: (
            choice for choice in self._source.choices(name, extras, needs) if choice not in excluded
        )

    def is_satisfied_by(self, requirement: Need, candidate: Choice) -> bool:
        key = id(requirement), id(candidate)
        if key not in self._verdicts:
            self._verdicts[key] = (
                self._source.satisfies(requirement, candidate),
                requirement,
                candidate,
            )
        return self._verdicts[key][0]

    def get_dependencies(self, candidate: Choice) -> list[Need]:
        key = candidate, candidate.bounds
        if key not in self._dependencies:
            needs = [*_with_bases(self._source.needs(candidate)), *candidate.bounds]
            if candidate.extras and candidate.file:
                same = SpecifierSet(f"==={candidate.version}")
                needs.insert(0, Need(candidate.name, same, url=candidate.url, by=candidate.name))
            self._dependencies[key] = needs
        return self._dependencies[key]


def solve(roots: Sequence[Need], source: Source) -> Solution:
    provider = _Provider(source)
    roots = list(_with_bases(roots))
    resolver = resolvelib.Resolver(provider, resolvelib.BaseReporter())
    try:
        pins = resolver.resolve(roots, max_rounds=MAX_ROUNDS).mapping
    except resolvelib.ResolutionImpossible as error:
        raise Conflict(cause.requirement for cause in error.causes) from None
    except resolvelib.ResolutionTooDeep:
        raise Conflict(()) from None
    return _reachable(roots, pins, provider)


def _reachable(roots: Sequence[Need], pins: Mapping[_Key, Choice], provider: _Provider) -> Solution:
    needs: dict[str, list[Need]] = {}
    seen: set[_Key] = set()
    queue = list(roots)
    for need in queue:
        if need.by != need.name:
            needs.setdefault(need.name, []).append(need)
        key = provider.identify(need)
        if not need.is_bound and key not in seen:
            seen.add(key)
            queue += provider.get_dependencies(pins[key])
    names = sorted({name for name, _ in seen})
    return Solution(
        {name: pins[name, frozenset()] for name in names}, {name: needs[name] for name in names}
    )
