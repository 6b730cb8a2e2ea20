"""This module makes every wait for an index end on time, and at once on Ctrl-C.

A socket's timeout bounds neither a name look-up nor a reply that comes a byte at a time. So
requests run on daemon threads, which the caller can stop waiting for and the process never joins.
"""

import math
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from cudalock.errors import TimedOut

T = TypeVar("T")

# A wait looks up this often, since the deadline can move.
_POLL_SECONDS = 0.2
_LONG_WAIT_SECONDS = 1.0


class _Worker(threading.Thread):
    """Nothing joins such a thread, so it may block."""


def _settle(future: "Future[T]", task: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)


class Workers:
    """This is a pool of daemon threads. The standard library's pool is joined at exit."""

    def __init__(self, limit: int) -> None:
        self._limit, self._lock = limit, threading.Lock()
        self._tasks: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]
        self._tasks = queue.SimpleQueue()
        self._threads: list[_Worker] = []
        self._idle = threading.Semaphore(0)
        self._is_closed = False

    def submit(self, task: Callable[[], T]) -> "Future[T]":
        future: Future[T] = Future()
        with self._lock:
            if self._is_closed:
                future.cancel()
                return future
            self._tasks.put((future, task))
            if not self._idle.acquire(blocking=False) and len(self._threads) < self._limit:
                self._threads.append(_Worker(target=self._work, daemon=True))
                self._threads[-1].start()
        return future

    def _work(self) -> None:
        while item := self._tasks.get():
            if self._is_closed:
                item[0].cancel()
            _settle(*item)
            self._idle.release()

    def close(self, patience: float = 0.0) -> None:
        """Drop the tasks that have not begun, and give the others `patience` seconds to end."""
        with self._lock:
            self._is_closed = True
        for _ in self._threads:
            self._tasks.put(None)
        end = time.monotonic() + patience
        for thread in self._threads:
            thread.join(max(0.0, end - time.monotonic()))


class Deadline:
    """This is the moment at which waiting ends. It also counts where the time went."""

    def __init__(self) -> None:
        # These are the public addresses being fetched, oldest first.
        self._pending: dict[object, str] = {}
        self.move(None)

    def move(self, seconds: float | None) -> None:
        self._seconds = math.inf if seconds is None else seconds
        self._end = time.monotonic() + self._seconds
        self._waits: dict[str, float] = {}
        self._cut_off = ""

    def extend(self, seconds: float) -> None:
        self._end += seconds

    @property
    def left(self) -> float:
        return self._end - time.monotonic()

    def error(self, address: str) -> TimedOut:
        message = f"gave up after {self._seconds:g} s, while waiting for {address}"
        return TimedOut(message, "The index is slow or silent. Try again later, or raise --budget.")

    def check(self, address: str) -> None:
        if self.left <= 0:
            raise self.error(address)

    def slow_index(self) -> TimedOut | None:
        """Return an error if the time went in waiting for an index, and None otherwise."""
        if self._cut_off:
            return self.error(self._cut_off)
        if 2 * sum(self._waits.values()) > self._seconds:
            return self.error(max(self._waits, key=self._waits.__getitem__))
        return None

    @contextmanager
    def fetching(self, address: str) -> Iterator[None]:
        key = object()
        self._pending[key] = address
        try:
            yield
        finally:
            del self._pending[key]

    def wait(self, future: "Future[T]", address: str = "") -> T:
        """Return the result. Past the deadline, wait only while nothing is being fetched."""
        if isinstance(threading.current_thread(), _Worker):
            return future.result()
        began = time.monotonic()
        while not future.done():
            awaited = address or next(iter(self._pending.copy().values()), "")
            start = time.monotonic()
            if awaited and self.left <= 0:
                self._cut_off = awaited if start - began > _LONG_WAIT_SECONDS else self._cut_off
                raise self.error(awaited)
            with suppress(TimeoutError):
                future.exception(min(_POLL_SECONDS, self.left) if awaited else _POLL_SECONDS)
            if awaited := awaited or next(iter(self._pending.copy().values()), ""):
                self._waits[awaited] = self._waits.get(awaited, 0.0) + time.monotonic() - start
        return future.result()

    def run(self, address: str, fetch: Callable[[], T]) -> T:
        """Call a function that may block on the address, and wait for it until the deadline."""
        self.check(address)
        with self.fetching(address):
            if self._end == math.inf or isinstance(threading.current_thread(), _Worker):
                return fetch()
            future: Future[T] = Future()
            _Worker(target=_settle, args=(future, fetch), daemon=True).start()
            return self.wait(future, address)
