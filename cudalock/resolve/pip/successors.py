"""This module keeps a search from escaping to a release that is too old to know what it needs.

When a package's newer releases cap a framework, an old one without the cap is no better: it was
written before that version existed. Nor does a package that needs CUDA 12 fit CUDA 13 in a release
that names neither. So an old release takes over what its successors require of the stack, or is no
candidate at all. A search gives that up for one package at a time, and only as its last resort.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.findings import Finding, phrase
from cudalock.implied import Concession, ImpliedRequirement, Strength
from cudalock.indexes.pypi.versions import ProjectRelease
from cudalock.resolve.pip.candidate_filter import CandidateFilter
from cudalock.resolve.pip.dependency_reader import described
from cudalock.resolve.solver.model import Candidate, Requirement
from cudalock.rules import extension_fit

CAPPING_RELEASES = 5
CAP_AGE_SECONDS = 365 * 24 * 3600


def escape_of(name: str) -> Concession:
    """Return the concession that lets a package take a release which predates its own needs."""
    return Concession(Strength.STRONG, "successors", name)


class Successors:
    """It is shown one package's releases, newest first, and says what holds for the older ones."""

    def __init__(
        self, candidate_filter: CandidateFilter, name: str, has_candidate: Callable[[str], bool]
    ) -> None:
        """`has_candidate` tells whether any release of a package suits the toolkit release."""
        self._filter, self._name, self._has_candidate = candidate_filter, name, has_candidate
        self._context, self._catalog = candidate_filter.context, candidate_filter.context.catalog
        # By the name of what is capped: the latest cap, how often there was one, and since when.
        self._caps: dict[str, Requirement] = {}
        self._counts: Counter[str] = Counter()
        self._first_seen: dict[str, float | None] = {}
        # If set, this says why every older release would be an escape.
        self.dead_end = ""
        # If set, this says how a newer release uses CUDA.
        self.use_of_cuda = ""

    def note_rejected(self, release: ProjectRelease, rejection: Finding) -> None:
        """Hear of a release that does not fit. Before an extension that is too old, all are."""
        if not (release.file and self._context.binaries.known(self._name, release.file)):
            return
        if extension_fit.is_outdated(rejection):
            self.dead_end = self.dead_end or rejection.message
        if rejection.component != "glibc":
            self.use_of_cuda = self.use_of_cuda or rejection.message

    def note_offered(self, candidate: Candidate, requirements: Sequence[Requirement]) -> None:
        """Hear of a candidate that the solver has passed over."""
        for requirement in requirements:
            if self._is_dead_end(requirement):
                self.dead_end = self.dead_end or described(requirement)
            if self._brings_cuda(requirement):
                self.use_of_cuda = self.use_of_cuda or described(requirement)
        capping = {each.name: each for each in requirements if self._is_cap(each)}
        for name, requirement in capping.items():
            if self._binds_at_once(requirement):
                self._counts[name] += CAPPING_RELEASES
            else:
                self._counts[name] += 1
            self._first_seen.setdefault(name, candidate.file.uploaded if candidate.file else None)
            self._caps[name] = requirement

    def inherited(
        self, candidate: Candidate, requirements: Sequence[Requirement]
    ) -> list[Requirement]:
        """Return the capping requirements that its successors have long had, and that it lacks."""
        own = {each.name for each in requirements if self._is_cap(each)}
        uploaded = candidate.file.uploaded if candidate.file else None
        return [
            requirement
            for name, requirement in self._caps.items()
            if name not in own and self._binds(name, uploaded)
        ]

    def as_cap(self, requirement: Requirement) -> Requirement:
        """Return only the upper bounds of a successor's requirement, for an older release."""
        implied = ImpliedRequirement(
            package=self._name,
            name=requirement.name,
            specifier=",".join(_upper_bounds(requirement.specifier)),
            source="successors",
            evidence=phrase("inherited"),
            strength=Strength.STRONG,
        )
        return Requirement.of_implied(implied, requirement.by_version)

    def _brings_cuda(self, requirement: Requirement) -> bool:
        if requirement.is_constraint or self._filter.release is None:
            return False
        name, extras = requirement.name, requirement.extras
        return bool(self._filter.gpu_framework(name, extras) or self._catalog.wheel_major(name))

    def _is_dead_end(self, requirement: Requirement) -> bool:
        """Tell whether older releases could get round the requirement only by their silence."""
        name, release = requirement.name, self._filter.release
        if self._filter.name_rejection(name):
            major = self._catalog.wheel_major(name)
            return bool(release and major and major < release.major)
        is_framework = self._filter.gpu_framework(name) and self._catalog.is_binary_package(name)
        if requirement.is_constraint or not is_framework:
            return False
        return not self._has_candidate(name)

    def _is_cap(self, requirement: Requirement) -> bool:
        if not is_capped(requirement):
            return False
        source = requirement.implied.source if requirement.implied else ""
        if source == "proof":
            return True
        framework = self._catalog.framework_of(requirement.name)
        if framework is None or framework.optional:
            return False
        return source == "extra" or not requirement.is_constraint

    def _binds_at_once(self, requirement: Requirement) -> bool:
        """A maintainer's cap may be a passing caution, worth a step back for a wanted framework."""
        if requirement.implied and requirement.implied.source in ("binaries", "proof"):
            return True
        framework = self._catalog.framework_of(requirement.name)
        is_wanted = framework and self._context.listed(framework.name)
        return self._name in self._context.named and not is_wanted

    def _binds(self, name: str, uploaded: float | None) -> bool:
        first = self._first_seen[name]
        is_ancient = first and uploaded and first - uploaded > CAP_AGE_SECONDS
        return bool(is_ancient) or self._counts[name] >= CAPPING_RELEASES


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
