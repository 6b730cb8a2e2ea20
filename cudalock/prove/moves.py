"""This module finds how far a package has to move for a fault to go away."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from cudalock.prove.releases import Published

_MOST_GUESSES = 7
_MOST_REFUSALS = 8
_MOST_FILES_READ = 40


class Effect(Enum):
    # The trial passes, or fails in another way that this fault was hiding.
    GONE = auto()
    REMAINS = auto()
    # No lock has that release, or it cannot be installed.
    REFUSED = auto()


@dataclass(frozen=True)
class Boundary:
    """The fault is gone in `good`. `bad` is the next newer release that has it, if any but ours."""

    good: Published
    bad: Published | None


def step_back(
    older: Sequence[Published],
    start: int,
    trial: Callable[[Published], Effect],
    has_it: Callable[[Published], bool | None],
) -> Boundary | None:
    """Return the newest of the older releases without the fault. They come newest first.

    `start` is the position to try first. `has_it` reads from a release's files whether it has what
    was lacking: that says what to try, and only a trial shows that the fault is gone.
    """
    tried: dict[int, Effect] = {}

    def by_trial(position: int) -> Effect:
        if position not in tried:
            refusals = list(tried.values()).count(Effect.REFUSED)
            is_hopeless = refusals >= _MOST_REFUSALS
            tried[position] = Effect.REFUSED if is_hopeless else trial(older[position])
        return tried[position]

    def by_files(position: int) -> Effect:
        answer = None if position in tried else has_it(older[position])
        if answer is None:
            return by_trial(position)
        return Effect.GONE if answer else Effect.REMAINS

    if not older:
        return None
    readable = [start, *_newest_of_each_series(older)][:_MOST_FILES_READ]
    having = next((position for position in readable if has_it(older[position])), None)
    if having is not None:
        good, bad = _bisect(having, -1, by_files)
        if by_trial(good) == Effect.GONE:
            return Boundary(older[good], older[bad] if bad >= 0 else None)

    for position in _guesses(start, len(older)):
        if by_trial(position) == Effect.GONE:
            failing = [p for p in tried if p < position and tried[p] == Effect.REMAINS]
            good, bad = _bisect(position, max(failing, default=-1), by_trial)
            return Boundary(older[good], older[bad] if bad >= 0 else None)
    return None


def _bisect(good: int, bad: int, outcome: Callable[[int], Effect]) -> tuple[int, int]:
    between = list(range(bad + 1, good))
    while between:
        middle = between[(len(between) - 1) // 2]
        result = outcome(middle)
        if result == Effect.GONE:
            good = middle
        elif result == Effect.REMAINS:
            bad = middle
        between = [position for position in between if bad < position < good and position != middle]
    return good, bad


def _guesses(start: int, count: int) -> list[int]:
    """Go back from the start in growing strides. What is left of the guesses fills the gaps."""
    positions, stride = [start], 1
    while positions[-1] < count - 1:
        positions.append(min(positions[-1] + stride, count - 1))
        stride *= 2
    return list(dict.fromkeys((*positions, *range(count))))[:_MOST_GUESSES]


def _newest_of_each_series(releases: Sequence[Published]) -> Iterator[int]:
    seen = set()
    for position, each in enumerate(releases):
        if each.version.release[:2] not in seen:
            seen.add(each.version.release[:2])
            yield position
