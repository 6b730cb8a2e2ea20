"""This module locks the wheels that one source build needs."""

import dataclasses
from collections.abc import Iterable

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement

from cudalock.errors import Unsatisfiable
from cudalock.findings import Code, error
from cudalock.implied import Strength
from cudalock.indexes.pypi.interpreter import parse_requirement
from cudalock.lockfile import PypiPackage
from cudalock.resolve.context import Preferences
from cudalock.resolve.lock_entries import file_entry
from cudalock.resolve.pip.candidate_filter import NoFilter
from cudalock.resolve.pip.dependency_reader import as_requirement
from cudalock.resolve.pip.provider import WheelProvider
from cudalock.resolve.pip.solving import is_cuda, solve_wheels
from cudalock.resolve.solved import Solved


def build_requirements(solved: Solved, name: str, texts: Iterable[str]) -> tuple[PypiPackage, ...]:
    """Solve them apart from the environment, whose frameworks stand in for any that they name."""
    context, finder = solved.context, solved.finder
    try:
        parsed = [each for each in map(parse_requirement, texts) if finder.applies(each)]
    except InvalidRequirement as problem:
        raise Unsatisfiable(
            [error(Code.BUILD_FAILED, "requires", package=name, why=problem)]
        ) from None
    locked = {each.name: str(each.version) for each in solved.wheels}
    stack = tuple(each for each in solved.solution.candidates if is_cuda(context.catalog, each))
    # A package that is compiled against NumPy should see the one that it will run with.
    pins = Preferences(pypi={**context.preferences.build_requirements, **locked})
    spec = replace(context.spec, overrides=(), exclude=stack, packages=(), groups={}, framework=())
    apart = dataclasses.replace(
        context, spec=spec, preferences=pins, weakest_kept=Strength.CERTAIN, learned=()
    )
    roots = [each for each in map(as_requirement, parsed) if each.name not in stack]
    roots = [dataclasses.replace(each, by=name) for each in roots]
    solution = solve_wheels(WheelProvider(NoFilter(apart, finder, None)), roots)
    candidates = sorted(solution.candidates.values(), key=lambda each: each.name)
    return tuple(file_entry(context, finder, candidate, (name,)) for candidate in candidates)
