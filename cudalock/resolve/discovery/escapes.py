"""This module finds a package of the spec that fits only in a release from before it used CUDA.

The release itself cannot tell, since any of its dependencies may bring the framework.
"""

from collections.abc import Iterator

from cudalock.implied import ImpliedRequirement, Strength
from cudalock.resolve.solved import Solved
from cudalock.resolve.solver.model import Candidate


def without_cuda(solved: Solved) -> Iterator[tuple[Candidate, str]]:
    """Yield each such candidate, and how its newer releases use CUDA.

    For a mere dependency, refusing such a release would only drive its dependant back.
    """
    for candidate in solved.wheels:
        use = solved.provider.uses_of_cuda.get(candidate)
        is_named = candidate.name in solved.context.named
        if (
            use
            and is_named
            and not any(_is_for_the_gpu(solved, n) for n in _brought_by(solved, candidate))
        ):
            yield candidate, use


def requirements(solved: Solved) -> Iterator[ImpliedRequirement]:
    for candidate, use in without_cuda(solved):
        requirement = ImpliedRequirement(
            package=candidate.name,
            versions=f"<={candidate.version.public}",
            name=candidate.name,
            specifier=f">{candidate.version.public}",
            source="successors",
            evidence=use,
            strength=Strength.STRONG,
        )
        if solved.context.keeps(requirement.concession):
            yield requirement


def _brought_by(solved: Solved, candidate: Candidate) -> list[str]:
    """Name the package and all that it needs, however indirectly."""
    names = [candidate.name]
    for name in names:
        for other, requirements in solved.solution.requirements.items():
            is_needed = any(each.by == name and not each.is_constraint for each in requirements)
            if is_needed and other not in names:
                names.append(other)
    return names


def _is_for_the_gpu(solved: Solved, name: str) -> bool:
    if solved.provider.filter.gpu_framework(name, solved.extras(name)):
        return True
    package = solved.inventory.by_name.get(("pypi", name))
    if package and package.facts and (package.facts.is_for_the_gpu or package.facts.unread):
        return True
    # What a source release will hold is not known.
    is_unknown = solved.solution.candidates[name].needs_build
    return is_unknown or solved.context.catalog.wheel_major(name) is not None
