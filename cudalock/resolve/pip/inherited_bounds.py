"""This module keeps a search from escaping to a release that is too old to know what it needs.

When a package's newer releases cap a framework, an old one without the cap is no better: it was
written before that version existed. Nor does a package that needs CUDA 12 fit CUDA 13 in a release
that names neither. So an old release takes over what its successors require of the stack. This is
only a preference: if no toolkit release works with it, the search runs again without it.
"""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.findings import Finding, phrase
from cudalock.indexes.pypi.versions import ProjectRelease
from cudalock.resolve.solver.model import Candidate, Requirement
from cudalock.rules import extensions

if TYPE_CHECKING:
    from cudalock.resolve.pip.provider import WheelProvider

CAPPING_RELEASES = 5
CAP_AGE_SECONDS = 365 * 24 * 3600


class InheritedBounds:
    """It is shown one package's candidates, newest first."""

    def __init__(self, provider: "WheelProvider") -> None:
        self._provider, self._context = provider, provider.context
        self._counts: Counter[str] = Counter()
        self._caps: dict[str, Requirement] = {}
        self._first_seen: dict[str, float | None] = {}

    def applied(self, candidate: Candidate) -> Candidate:
        """Return the candidate with the caps that it inherits, if the search honours them."""
        if self._context.inherits_bounds and (caps := self._lacking(candidate)):
            self._context.bounds_inherited.add(candidate.name)
            return dataclasses.replace(candidate, inherited=caps)
        return candidate

    def _lacking(self, candidate: Candidate) -> tuple[Requirement, ...]:
        """Return the caps that its successors have long had, and that it does not state."""
        if not self._caps or candidate.file is None:
            return ()
        own = {r.name for r in self._provider.dependencies(candidate, frozenset()) if self._cap(r)}
        uploaded = candidate.file.uploaded
        return tuple(c for n, c in self._caps.items() if n not in own and self._binds(n, uploaded))

    def learn(self, candidate: Candidate, requirements: Sequence[Requirement]) -> bool:
        """Record a candidate, and tell whether older ones are worth a try."""
        is_read = candidate.file and self._context.binaries.known(candidate.name, candidate.file)
        measured = {r.name for r in requirements if is_read and r.reason and self._cap(r)}
        for name, cap in {r.name: cap for r in requirements if (cap := self._cap(r))}.items():
            # What binaries show is no maintainer's passing caution, and binds at once.
            self._counts[name] += CAPPING_RELEASES if name in measured else 1
            self._first_seen.setdefault(name, candidate.file.uploaded if candidate.file else None)
            self._caps[name] = cap
        if self._context.inherits_bounds and any(map(self._is_dead_end, requirements)):
            self._context.bounds_inherited.add(candidate.name)
            return False
        return True

    def goes_past(self, name: str, release: ProjectRelease, rejection: Finding) -> bool:
        """Tell whether to look behind a rejected extension. Before one that is too old, all are."""
        is_extension = release.file and self._context.binaries.known(name, release.file)
        if self._context.inherits_bounds and is_extension and extensions.is_outdated(rejection):
            self._context.bounds_inherited.add(name)
            return False
        return True

    def _is_dead_end(self, requirement: Requirement) -> bool:
        """Tell whether older releases could get round the requirement only by their silence."""
        provider, catalog, name = self._provider, self._context.catalog, requirement.name
        if provider.filter.name_rejection(name):
            major = catalog.wheel_major(name)
            return bool(provider.release and major and major < provider.release.major)
        is_framework = provider.filter.gpu_framework(name) and catalog.is_binary_package(name)
        if requirement.is_constraint or not is_framework:
            return False
        return next(provider.candidates(name, [Requirement(name)]), None) is None

    def _binds(self, name: str, uploaded: float | None) -> bool:
        first = self._first_seen[name]
        is_ancient = first and uploaded and first - uploaded > CAP_AGE_SECONDS
        return bool(is_ancient) or self._counts[name] >= CAPPING_RELEASES

    def _cap(self, requirement: Requirement) -> Requirement | None:
        framework = self._context.catalog.framework_of(requirement.name)
        is_own = requirement.is_preference or not requirement.is_constraint
        if framework is None or framework.optional or not is_own:
            return None
        if not (bounds := ",".join(_upper_bounds(requirement.specifier))):
            return None
        return dataclasses.replace(
            requirement,
            specifier=SpecifierSet(bounds),
            extras=frozenset(),
            is_constraint=True,
            reason=phrase("inherited"),
        )


def is_capped(requirement: Requirement) -> bool:
    return any(_upper_bounds(requirement.specifier))


def _upper_bounds(specifier: SpecifierSet) -> Iterable[str]:
    for clause in specifier:
        if clause.operator in ("<", "<="):
            yield str(clause)
        elif clause.operator == "==" and not clause.version.endswith(".*"):
            yield f"<={Version(clause.version).public}"
        elif clause.operator in ("==", "~="):
            parts = Version(clause.version.removesuffix(".*")).release
            *head, last = parts[:-1] if clause.operator == "~=" else parts
            yield "<" + ".".join(map(str, (*head, last + 1)))
