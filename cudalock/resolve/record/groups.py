"""This module works out which dependency groups bring in each package of a solution."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from cudalock.indexes.pypi.interpreter import parse_requirement
from cudalock.resolve.pip.dependency_reader import as_requirement, framework_requirement
from cudalock.resolve.solved import Solved
from cudalock.resolve.solver.model import Requirement


class Membership(NamedTuple):
    # These are empty for a package that is needed without any group.
    groups: tuple[str, ...]
    # An extra that only some groups ask for is left out: its packages may not be installed.
    extras: tuple[str, ...]


def memberships(solved: Solved) -> dict[str, Membership]:
    solution, by_group = solved.solution, _group_roots(solved)
    found = {
        name: Membership((), tuple(sorted(solved.extras(name)))) for name in solution.candidates
    }
    if not by_group:
        return found
    listed = [as_requirement(parse_requirement(text)) for text in solved.context.spec.packages]
    grouped = {each for roots in by_group.values() for each in roots}.difference(listed)
    roots = [
        each
        for requirements in solution.requirements.values()
        for each in requirements
        if each.by not in solution.candidates and each not in grouped
    ]
    # conda's packages are always installed, and with them the wheels that they need.
    roots += [Requirement(c.name) for c in solution.candidates.values() if c.file is None]
    main = _reached(solved, roots)
    reached = {group: _reached(solved, by_group[group]) for group in sorted(by_group)}
    for name in found:
        groups = [group for group in reached if name in reached[group]]
        if name in main:
            found[name] = Membership((), tuple(sorted(main[name])))
        elif groups:
            extras = set.intersection(*(reached[group][name] for group in groups))
            found[name] = Membership(tuple(groups), tuple(sorted(extras)))
    return found


def _group_roots(solved: Solved) -> dict[str, list[Requirement]]:
    spec, catalog, release = solved.context.spec, solved.context.catalog, solved.release
    roots: dict[str, list[Requirement]] = defaultdict(list)
    for group, texts in spec.groups.items():
        roots[group] += [as_requirement(parse_requirement(text)) for text in texts]
    for entry in spec.framework:
        adds = catalog.frameworks[entry.name].adds
        added = [text.format(major=release.major) for text in adds] if release else []
        for group in entry.groups:
            roots[group].append(framework_requirement(catalog, entry, release))
            roots[group] += [as_requirement(parse_requirement(text)) for text in added]
    return roots


def _reached(solved: Solved, roots: Iterable[Requirement]) -> dict[str, set[str]]:
    """Return the packages that the requirements lead to, each with the extras that they ask for."""
    candidates, reached = solved.solution.candidates, defaultdict[str, set[str]](set)
    seen = set()
    for each in (queue := list(roots)):
        if each.is_constraint or each.name not in candidates:
            continue
        reached[each.name] |= each.extras
        for extras in (frozenset[str](), each.extras):
            if (each.name, extras) not in seen:
                seen.add((each.name, extras))
                queue += solved.provider.dependencies(candidates[each.name], extras)
    return reached
