"""This module searches again and again, and gives up one thing each time.

What is given up is the weakest of the requirements that had a part in a conflict. Each round gives
up something new, and there are only so many, so the rounds come to an end.
"""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.version import Version

from cudalock.implied import Concession, Strength
from cudalock.model import numbers
from cudalock.resolve.attempt import Attempt
from cudalock.resolve.context import Context
from cudalock.resolve.pip.solving import concessions_in, glibc_for, newer_than
from cudalock.resolve.search import Search
from cudalock.resolve.solved import Solved
from cudalock.resolve.solver.model import Candidate, combined

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    # Without an attempt, this is the search whose failures explain the refusal best.
    search: Search
    attempt: Attempt | None


def best_outcome(context: Context, strongest: Strength = Strength.STRONG) -> Outcome:
    """Return the best attempt that gives up nothing stronger than `strongest`."""
    best = latest = _first_success(context, strongest)
    assumed: set[Concession] = set()
    while latest.attempt and (wishes := _assumptions_in_the_way(latest) - assumed):
        assumed.add(min(wishes, key=_weakest_first))
        logger.debug("trying for newer packages without %s", assumed)
        raised = {each for each in best.search.context.given_up if each.source == "glibc"}
        latest = _first_success(context.giving_up(assumed | raised), strongest)
        if _is_better(latest, best):
            best = latest
    return _without_needless_concessions(context, best)


def _first_success(context: Context, strongest: Strength) -> Outcome:
    search = telling = Search(context)
    while (attempt := search.run()) is None:
        options = [each for each in search.concessions() if each.strength <= strongest]
        if not options:
            return Outcome(telling, None)
        weakest = min(options, key=_weakest_first)
        logger.debug("giving up %s", weakest)
        search = search.giving_up(weakest)
        # Why a package's ancient releases fail as well is no help to anyone.
        if all(each.strength < Strength.STRONG for each in search.context.given_up):
            telling = search
    return Outcome(search, attempt)


def _weakest_first(concession: Concession) -> tuple[object, ...]:
    glibc = numbers(concession.subject) if concession.source == "glibc" else ()
    return concession.strength, glibc, concession


def _without_needless_concessions(context: Context, outcome: Outcome) -> Outcome:
    """Take back what was given up on the way, where a later concession was what it took."""
    given_up = outcome.search.context.given_up - context.given_up
    # A search with nothing given up has been made already.
    for concession in sorted(given_up, key=_weakest_first, reverse=True):
        rest = given_up - {concession}
        if outcome.attempt is None or not rest:
            break
        search = Search(context.giving_up(rest))
        other = Outcome(search, search.run())
        if not _is_better(outcome, other):
            outcome, given_up = other, rest
    return outcome


def _is_better(one: Outcome, other: Outcome) -> bool:
    if one.attempt is None or other.attempt is None:
        return one.attempt is not None
    return _rank(one.attempt) > _rank(other.attempt)


def _rank(attempt: Attempt) -> tuple[int, int, list[Version], list[Version]]:
    """Rank by the strongest thing given up, then by source builds, then by the spec's packages."""
    solved, context = attempt.solved, attempt.solved.context
    given_up = [each.strength for each in context.given_up if each.source != "glibc"]
    builds = sum(candidate.needs_build for candidate in solved.wheels)
    candidates = solved.solution.candidates
    named = [candidates[name].version for name in context.named if name in candidates]
    if solved.prefix:
        records = (each for each in solved.prefix.records if each.name in context.conda_names)
        named += [Version(".".join(map(str, (0, *numbers(each.version))))) for each in records]
    return -max([Strength.ASSUMED, *given_up]), -builds, [*attempt.frameworks.values()], named


def _assumptions_in_the_way(outcome: Outcome) -> set[Concession]:
    """Return the assumptions that force a source build, or hold back what the spec names."""
    assert outcome.attempt is not None
    solved, context = outcome.attempt.solved, outcome.search.context
    in_the_way = context.glibc_concessions(_glibcs_of_conda_packages(solved))
    for candidate in _asked_for(solved):
        wanted = combined(r for r in solved.solution.requirements[candidate.name] if not r.by)
        releases = solved.finder.releases(candidate.name, solved.release)
        newer = newer_than(releases, candidate.version)
        passed_over = [r for r in newer if r.version in wanted and not r.version.is_prerelease]
        if not passed_over:
            continue
        glibcs = (glibc_for(solved.provider, candidate.name, each) for each in passed_over)
        in_the_way |= context.glibc_concessions(glibcs)
        in_the_way |= outcome.search.concessions()
        if stepped_back := solved.solution.stepped_back.get(candidate.name):
            in_the_way |= concessions_in(solved.provider, stepped_back.obstacle)
    found = {each for each in in_the_way if each.strength == Strength.ASSUMED}
    found |= context.glibc_concessions(_glibcs_that_spare_a_build(solved))
    return found - context.given_up


def _asked_for(solved: Solved) -> Iterator[Candidate]:
    """Yield the wheels that the spec names, other than those that an earlier lock keeps."""
    for candidate in solved.wheels:
        is_root = any(not each.by for each in solved.solution.requirements[candidate.name])
        is_named = is_root or candidate.name in solved.context.named
        if is_named and not (candidate.url or solved.provider.is_locked(candidate)):
            yield candidate


def _glibcs_that_spare_a_build(solved: Solved) -> Iterator[str]:
    for candidate in solved.wheels:
        if candidate.needs_build and not candidate.url:
            releases = solved.finder.releases(candidate.name, solved.release)
            release = next(each for each in releases if each.file == candidate.file)
            yield solved.finder.newer_glibc(release)


def _glibcs_of_conda_packages(solved: Solved) -> Iterator[str]:
    """Yield what the newer versions of the spec's conda packages need."""
    context = solved.context
    if not solved.prefix:
        return
    for record in solved.prefix.records:
        if record.name not in context.conda_names or record.name in context.preferences.conda:
            continue
        for other in context.channels.records(record.name):
            if numbers(other.version) > numbers(record.version):
                yield from re.findall(r"__glibc >=(2\.\d+)", " ".join(other.depends))
