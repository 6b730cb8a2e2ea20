"""This module has a list that is computed only as far as it is read."""

import threading
from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import Generic, TypeVar

T = TypeVar("T")


class Lazy(Generic[T]):
    """Any number of threads can read it, any number of times. The source must not fail."""

    def __init__(self, source: Iterable[T]) -> None:
        self._source, self._lock = iter(source), threading.Lock()
        self._known: list[T] = []

    def __iter__(self) -> Iterator[T]:
        for position in count():
            if position == len(self._known):
                with self._lock:
                    if position == len(self._known):
                        self._known += islice(self._source, 1)
                if position == len(self._known):
                    return
            yield self._known[position]

    def __bool__(self) -> bool:
        return any(True for _ in self)
