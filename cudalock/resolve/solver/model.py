"""These are the values that the solver works with, and the provider that it asks for them."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from functools import cached_property
from typing import Protocol, Self

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.implied import Concession, ImpliedRequirement
from cudalock.indexes.pypi.pages import File

ANY_VERSION = SpecifierSet()


@dataclass(frozen=True)
class Requirement:
    name: str
    specifier: SpecifierSet = ANY_VERSION
    extras: frozenset[str] = frozenset()
    url: str = ""
    # The package that has the requirement, and its version. Both are empty for the spec.
    by: str = ""
    by_version: str = ""
    # A constraint limits a package that something else brings in, and installs nothing itself.
    is_constraint: bool = False
    # Why it is needed, where no metadata says so.
    reason: str = ""
    # conda has already checked what its packages need of each other.
    is_from_conda: bool = False
    # It is set if the package has the requirement without declaring it.
    implied: ImpliedRequirement | None = None
    # A listed framework does not work with an empty placeholder for what it needs.
    needs_code: bool = False

    @classmethod
    def of_implied(cls, implied: ImpliedRequirement, by_version: str) -> Self:
        """Return the requirement as one release of its package has it."""
        return cls(
            implied.name,
            SpecifierSet(implied.specifier),
            by=implied.package,
            by_version=by_version,
            is_constraint=not implied.installs,
            reason=implied.evidence,
            implied=implied,
        )

    @property
    def concession(self) -> Concession | None:
        return self.implied.concession if self.implied else None

    @cached_property
    def term(self) -> Hashable:
        """Requirements have the same term if they ask the same thing, whoever has them."""
        flags = self.is_constraint, self.is_from_conda, self.needs_code, self.concession
        return self.name, str(self.specifier), self.extras, self.url, *flags

    def __str__(self) -> str:
        extras = f"[{','.join(sorted(self.extras))}]" if self.extras else ""
        return f"{self.name}{extras}{self.specifier}"


def combined(requirements: Iterable[Requirement]) -> SpecifierSet:
    specifiers = [requirement.specifier for requirement in requirements if requirement.specifier]
    if len(specifiers) == 1:
        return specifiers[0]
    return SpecifierSet(clause for specifier in specifiers for clause in specifier)


def extras_of(requirements: Iterable[Requirement]) -> frozenset[str]:
    return frozenset(extra for requirement in requirements for extra in requirement.extras)


@dataclass(frozen=True)
class Candidate:
    name: str
    version: Version
    # It is None for a package that conda provides.
    file: File | None = field(default=None, compare=False)
    url: str = ""
    # Builds of one version for several CUDAs or frameworks differ in this.
    tag: Hashable = None
    # The caps that it takes over from its newer releases.
    inherited: tuple[Requirement, ...] = field(default=(), compare=False)

    @property
    def needs_build(self) -> bool:
        return self.file is not None and not self.file.is_wheel

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


class Priority(IntEnum):
    """Packages are decided in this order, and so the earlier ones get their newest versions."""

    # A URL or an exact pin leaves no choice, and what it needs is best known early.
    EXACT = auto()
    BEFORE_FRAMEWORKS = auto()
    FRAMEWORK = auto()
    PROMOTED = auto()
    LOCKED = auto()
    ORDINARY = auto()
    DEMOTED = auto()
    # CUDA's libraries come last, when every package has had its say about them.
    LIBRARY = auto()


class CandidateProvider(Protocol):
    def candidates(self, name: str, requirements: Sequence[Requirement]) -> Iterator[Candidate]:
        """Yield, lazily and best first, the candidates that meet all of the requirements."""

    def dependencies(self, candidate: Candidate, extras: frozenset[str]) -> Sequence[Requirement]:
        """Return what the candidate requires or, if there are extras, what they add to that."""

    def satisfies(self, requirement: Requirement, candidate: Candidate) -> bool: ...

    def priority(self, name: str) -> tuple[Priority, int]:
        """Return the package's priority, and its place among those of the same priority."""

    def is_locked(self, candidate: Candidate) -> bool:
        """Tell whether an earlier lock has this very version."""

    def prefetch(self, requirements: Iterable[Requirement]) -> None:
        """Hear what the solver is about to ask for. This may change only the timing."""

    def trying(self, candidate: Candidate) -> None:
        """Hear of each step of the search, and raise an error to end it."""


@dataclass
class Obstacle:
    """This is all that had a part in a conflict, however deep."""

    requirements: set[Requirement] = field(default_factory=set)
    # These packages ran out of candidates.
    exhausted: set[str] = field(default_factory=set)

    def include(self, other: "Obstacle") -> None:
        self.requirements |= other.requirements
        self.exhausted |= other.exhausted

    @property
    def names(self) -> set[str]:
        """These are the packages on either side of the requirements."""
        return {name for each in self.requirements for name in (each.name, each.by)} - {""}


@dataclass(frozen=True)
class SteppedBack:
    """This says why a package did not get its best candidate."""

    best: Candidate
    # These ruled the best one out.
    clashes: list[Requirement]
    # This ruled out all that came before the chosen one.
    obstacle: Obstacle


@dataclass(frozen=True)
class Solution:
    candidates: dict[str, Candidate]
    # Every requirement on each chosen package.
    requirements: dict[str, list[Requirement]]
    stepped_back: dict[str, SteppedBack]


class Conflict(Exception):
    """No choice of versions meets the `roots`, since the `requirements` exclude each other."""

    def __init__(
        self, roots: list[Requirement], requirements: list[Requirement], obstacle: Obstacle
    ) -> None:
        self.roots, self.requirements, self.obstacle = roots, requirements, obstacle
