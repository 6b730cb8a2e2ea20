"""This module finds the changes to a lock that make one fault go away, the smallest first."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import Version

from cudalock.lockfile import THE_SPEC, Environment
from cudalock.lockfile.proofs import Lesson
from cudalock.manifests.modules import project_of
from cudalock.prove import lessons
from cudalock.prove.additions import providers
from cudalock.prove.contents import PrefixFiles
from cudalock.prove.members import Member, Members, Pins
from cudalock.prove.moves import Boundary, Effect, step_back
from cudalock.prove.releases import Published, Releases
from cudalock.prove.tries import Tries
from cudalock.prove.verdict import Weight

_MOST_BLIND_SUSPECTS = 4
_YEAR = 365 * 24 * 3600
# A release that is this much smaller is a placeholder, which imports and does nothing.
_PLACEHOLDER_RATIO = 20


@dataclass(frozen=True)
class Mend:
    lessons: tuple[Lesson, ...]
    # The fault was seen to be gone with these pins.
    environment: Environment


class _Neighbours(NamedTuple):
    """These are a package's releases, newest first."""

    newer: list[Published]
    locked: Published
    older: list[Published]


class Mender:
    def __init__(self, tries: Tries, members: Members, contents: PrefixFiles, releases: Releases):
        self._tries, self._members, self._contents = tries, members, contents
        self._releases, self._fault, self._weight = releases, tries.fault, tries.weight
        self._stepped_back: set[Member] = set()

    def mends(self) -> Iterator[Mend]:
        for mend in self._in_order():
            learned = (lessons.weakened(each, self._weight) for each in mend.lessons)
            yield Mend(tuple(learned), mend.environment)

    def _in_order(self) -> Iterator[Mend]:
        fault, is_essential = self._fault, self._weight == Weight.ESSENTIAL
        yield from self._additions()
        # No other version supplies an extra, and only the user knows which is meant.
        if fault.extras:
            return
        if fault.missing and (fault.asker == THE_SPEC or not is_essential):
            return
        long_shots = [pair for pair in fault.suspects if self._is_long_shot(*pair)]
        for asker, dependency in fault.suspects:
            yield from self._newer_dependency(asker, dependency)
            if (asker, dependency) not in long_shots:
                yield from self._older_dependency(asker, dependency)
        if self._weight == Weight.MINOR:
            return
        outermost = [name for name in fault.callers if name != THE_SPEC][-2:]
        if not fault.lacker:
            for asker in (fault.asker, *outermost):
                yield from self._back_to_the_date(asker)
        for asker in (fault.asker, *outermost):
            yield from self._other_asker(asker)
        if not is_essential:
            return
        for asker, dependency in long_shots:
            yield from self._older_dependency(asker, dependency)
        for asker in (fault.asker, *outermost):
            yield from self._back_to_the_date(asker)
        if not fault.lacker:
            yield from self._any_dependency(fault.asker)

    def _additions(self) -> Iterator[Mend]:
        fault, tries = self._fault, self._tries
        for requirement in providers(fault, self._contents, self._releases, tries.projects_own()):
            name = canonicalize_name(requirement.name)
            is_needed = self._weight == Weight.ESSENTIAL or fault.asker == THE_SPEC
            if tries.catalog.framework_of(name) and not is_needed:
                continue
            asker = self._members.get(fault.asker)
            lesson = lessons.addition(fault, asker, name, str(requirement.specifier))
            result = tries.with_addition(lesson, self._members.held(fault.asker))
            # Its newest release may have dropped the module, which is then the next fault.
            has_had_it = result.outcome == Effect.REMAINS and name == project_of(fault.missing)
            if result.environment and (result.outcome == Effect.GONE or has_had_it):
                yield Mend((lesson,), result.environment)

    def _newer_dependency(self, asker: str, dependency: str) -> Iterator[Mend]:
        member = self._members.get(dependency)
        neighbours = self._neighbours(member, asker)
        if member is None or neighbours is None:
            return
        lack = self._fault.raised.lack if dependency == self._fault.lacker else None
        newer = neighbours.newer
        # The machine may rule out the newest.
        for release in dict.fromkeys((*newer[:1], *newer[len(newer) // 2 :][:1], *newer[-1:])):
            if self._releases.has(release, lack) is False:
                return
            pins = self._members.held(asker) | {member: release.version}
            outcome = self._tries.with_pins(pins).outcome
            if outcome == Effect.GONE:
                yield self._mend(pins, self._bound(asker, member, f">{member.version}"))
            if outcome != Effect.REFUSED:
                return

    def _older_dependency(self, asker: str, dependency: str) -> Iterator[Mend]:
        member = self._members.get(dependency)
        if member is None or member in self._stepped_back:
            return
        self._stepped_back.add(member)
        held = self._members.held(asker)
        if boundary := self._step_back(member, asker, held):
            pins = held | {member: boundary.good.version}
            yield self._mend(pins, self._upper_bound(asker, member, boundary))

    def _other_asker(self, asker: str) -> Iterator[Mend]:
        member, fault = self._members.get(asker), self._fault
        neighbours = self._neighbours(member)
        if member is None or neighbours is None or member in self._stepped_back:
            return
        self._stepped_back.add(member)
        beside = self._what_it_does_not_suit(member)
        held = self._members.held(beside.name) if beside else {}
        for release in neighbours.newer[:1]:
            pins = held | {member: release.version}
            if self._tries.with_pins(pins).outcome == Effect.GONE:
                if beside:
                    lesson = lessons.bound(fault, member, beside, f"!={beside.version}")
                else:
                    lesson = lessons.broken(fault, member, [neighbours.locked.version])
                yield self._mend(pins, lesson)

        boundary = self._step_back(member, beside.name if beside else "", held)
        if boundary is None:
            return
        first_bad, good = (boundary.bad or neighbours.locked).version, boundary.good.version
        if beside:
            lesson = lessons.too_new_for(fault, member, first_bad, good, beside)
        else:
            tried = (neighbours.locked, *neighbours.older)
            failing = [each.version for each in tried if each.version >= first_bad]
            lesson = lessons.broken(fault, member, failing)
        yield self._mend(held | {member: good}, lesson)

    def _back_to_the_date(self, asker: str) -> Iterator[Mend]:
        """Take back every dependency that has moved since the asker's release, and then fewer."""
        member, held = self._members.get(asker), self._members.held(asker)
        then = self._versions_at_release(member) if member else {}

        def is_enough(group: Sequence[Member]) -> bool:
            ceilings = {each: then[each] for each in group}
            return bool(group) and self._tries.with_pins(held, ceilings).outcome == Effect.GONE

        # A framework is the most to download, and the most to lose.
        light = [each for each in then if not each.is_framework]
        direct = self._members.direct_dependencies(member) if member else []
        nearest = [each for each in light if each in direct]
        # An older framework would not bring a module that no table knows.
        groups = (nearest, light) if self._fault.missing else (nearest, light, list(then))
        enough = next(filter(is_enough, groups), None)
        if enough is None:
            return
        needed = _fewest([], enough, is_enough)
        pins, learned = held | {each: then[each] for each in needed}, []
        for each in needed:
            others = {other: version for other, version in pins.items() if other != each}
            if boundary := self._step_back(each, asker, others):
                pins[each] = boundary.good.version
                learned.append(self._upper_bound(asker, each, boundary))
        if learned and self._tries.with_pins(pins).outcome == Effect.GONE:
            yield self._mend(pins, *learned)

    def _any_dependency(self, asker: str) -> Iterator[Mend]:
        """With no clue at all, try each of a few direct dependencies in turn."""
        member = self._members.get(asker)
        direct = self._members.direct_dependencies(member) if member else []
        if len(direct) <= _MOST_BLIND_SUSPECTS or self._date_of(asker) is None:
            for each in direct:
                if not (each.is_framework or each.moves_with_others):
                    yield from self._older_dependency(asker, each.name)

    def _step_back(self, member: Member, other: str, held: Pins) -> Boundary | None:
        """Search the older releases, beginning at the date of the package that it must suit."""
        neighbours = self._neighbours(member, other)
        if neighbours is None:
            return None
        older = [each for each in neighbours.older if not _is_placeholder(each, neighbours.locked)]
        date = self._date_of(other)
        dated = (at for at, each in enumerate(older) if date and (each.uploaded or 0) <= date)
        lack = self._fault.raised.lack
        is_lacker = member == self._members.get(self._fault.lacker)
        # If the files of the failing release seem to have it, then files cannot tell.
        if not is_lacker or self._releases.has(neighbours.locked, lack):
            lack = None
        return step_back(
            older,
            next(dated, 0),
            lambda release: self._tries.with_pins(held | {member: release.version}).outcome,
            lambda release: self._releases.has(release, lack),
        )

    def _versions_at_release(self, asker: Member) -> Pins:
        """Return what was then the newest, of each dependency that has moved since."""
        date, found = self._date_of(asker.name), {}
        for each in self._members.dependencies(asker):
            neighbours = None if each.moves_with_others else self._neighbours(each, asker.name)
            if date and neighbours and (neighbours.locked.uploaded or 0) > date:
                earlier = [r for r in neighbours.older if (r.uploaded or 0) <= date]
                if earlier:
                    found[each] = earlier[0].version
        return found

    def _neighbours(self, member: Member | None, asker: str = "") -> _Neighbours | None:
        """Return the releases that the spec and the asker admit, or None if it may not move."""
        if member is None or (member.is_framework and self._weight == Weight.MINOR):
            return None
        releases = self._releases.of(member)
        locked = next((each for each in releases if each.version == member.version), None)
        if locked is None:
            return None
        distribution = self._contents.distributions.get(asker)
        for requirement in distribution.requirements if distribution else ():
            is_about_it = self._members.get(canonicalize_name(requirement.name)) == member
            # An override may have put the locked release outside what is declared.
            if is_about_it and not requirement.marker and locked.version in requirement.specifier:
                releases = [each for each in releases if each.version in requirement.specifier]
        position = releases.index(locked)
        return _Neighbours(releases[:position], locked, releases[position + 1 :])

    def _date_of(self, name: str) -> float | None:
        member = self._members.get(name)
        releases = self._releases.of(member) if member else []
        return next((r.uploaded for r in releases if member and r.version == member.version), None)

    def _is_long_shot(self, asker: str, dependency: str) -> bool:
        """Tell whether the dependency is older than the asker, and so seldom what has changed."""
        member = self._members.get(dependency)
        asked, published = self._date_of(asker), self._date_of(dependency)
        if not (member and asked and published):
            return False
        # The package that raised the error may only have been checking what another gave it.
        if dependency == self._fault.asker:
            return asked > published
        return member.is_framework and asked - published > _YEAR / 2

    def _what_it_does_not_suit(self, asker: Member) -> Member | None:
        """Return the package that lacks what was asked for, or else the framework that is near."""
        fault = self._fault
        lacker = self._members.get(fault.lacker)
        if lacker and lacker != asker and self._members.held(lacker.name):
            return lacker
        names = sorted(fault.packages)
        if not (fault.missing or fault.raised.lack):
            names += self._members.environment.frameworks
        others = (member for member in map(self._members.get, names) if member and member != asker)
        return next((each for each in others if each.is_framework and each.version), None)

    def _bound(self, asker: str, dependency: Member, specifier: str) -> Lesson:
        return lessons.bound(self._fault, self._members.get(asker), dependency, specifier)

    def _upper_bound(self, asker: str, dependency: Member, boundary: Boundary) -> Lesson:
        first_bad = boundary.bad.version if boundary.bad else dependency.version
        return self._bound(asker, dependency, f"<{first_bad}")

    def _mend(self, pins: dict[Member, Version], *learned: Lesson) -> Mend:
        environment = self._tries.with_pins(pins).environment
        assert environment is not None
        return Mend(learned, environment)


def _is_placeholder(release: Published, locked: Published) -> bool:
    return bool(release.size and locked.size and release.size * _PLACEHOLDER_RATIO < locked.size)


def _fewest(
    kept: list[Member], rest: list[Member], is_enough: Callable[[Sequence[Member]], bool]
) -> list[Member]:
    """Return a small part of `rest` that is enough beside `kept`, given that all of it is."""
    if len(rest) == 1:
        return rest
    first, second = rest[: len(rest) // 2], rest[len(rest) // 2 :]
    for half in (first, second):
        if is_enough(kept + half):
            return _fewest(kept, half, is_enough)
    of_first = _fewest(kept + second, first, is_enough)
    return of_first + _fewest(kept + of_first, second, is_enough)
