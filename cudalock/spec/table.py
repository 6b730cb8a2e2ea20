"""This module reads a TOML table so that every complaint names the file and the key."""

import difflib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from cudalock.errors import BadInput
from cudalock.findings import Code
from cudalock.indexes.redaction import without_credentials

T = TypeVar("T")


class Invalid(ValueError):
    def __init__(self, problem: str, fix: str = "") -> None:
        super().__init__(problem)
        self.fix = fix


def did_you_mean(word: str, options: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(options), n=1, cutoff=0.7)
    return f"Did you mean {close[0]!r}?" if close else ""


def normal_key(key: str) -> str:
    return key.strip().lower().replace("_", "-")


class Table:
    """A table is made of layers, each a key prefix and its keys. Later layers win."""

    def __init__(self, file: str, layers: Iterable[tuple[str, Mapping[str, Any]]]) -> None:
        self._file = file
        self._entries: dict[str, list[tuple[str, Any]]] = {}
        for prefix, table in layers:
            seen: dict[str, str] = {}
            for key, value in table.items():
                if (earlier := seen.setdefault(normal_key(key), key)) != key:
                    raise self._error(prefix + key, f"repeats {earlier!r}", "Keep one of them.")
                self._entries.setdefault(normal_key(key), []).append((prefix + key, value))

    def names(self, convert: Callable[[str], str]) -> dict[str, str]:
        """Map each key to what it converts to, in a table whose keys the user chooses."""
        converted = {}
        for key in self._entries:
            try:
                converted[key] = convert(key)
            except Invalid as problem:
                raise self.error(key, str(problem), problem.fix) from None
        return converted

    def allow(self, known: Iterable[str], homes: Mapping[str, str] | None = None) -> "Table":
        """Refuse other keys. `homes` says where misplaced ones belong."""
        known = list(known)
        for key in self._entries:
            if key not in known:
                fix = (homes or {}).get(key) or did_you_mean(key, known)
                raise self.error(key, "unknown key", fix or f"Use one of: {', '.join(known)}.")
        return self

    def get(self, key: str, convert: Callable[[Any], T], default: T) -> T:
        if key not in self._entries:
            return default
        try:
            return convert(self._entries[key][-1][1])
        except Invalid as problem:
            raise self.error(key, str(problem), problem.fix) from None

    def each(self, key: str, convert: Callable[[Any], T]) -> tuple[T, ...]:
        """Convert each item of a list. A single value stands for a list of one."""

        def convert_all(value: Any) -> tuple[T, ...]:
            return tuple(dict.fromkeys(map(convert, value if isinstance(value, list) else [value])))

        return self.get(key, convert_all, ())

    def layers(self, key: str) -> list[tuple[str, Mapping[str, Any]]]:
        entries = self._entries.get(key, [])
        for path, value in entries:
            if not isinstance(value, dict):
                raise self._error(path, "must be a table", f"Write its keys under [{path}].")
        return [(f"{path}.", value) for path, value in entries]

    def table(self, key: str) -> "Table":
        return Table(self._file, self.layers(key))

    def error(self, key: str, problem: str, fix: str = "") -> BadInput:
        path = self._entries[key][-1][0] if key in self._entries else key
        return self._error(path, problem, fix)

    def _error(self, path: str, problem: str, fix: str) -> BadInput:
        return BadInput(without_credentials(f"{self._file}: {path}: {problem}"), fix, Code.BAD_SPEC)
