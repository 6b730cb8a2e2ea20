"""This module adds entries to a spec's lists and removes them, keeping comments and layout."""

import os
import re
from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any

import tomlkit
from packaging.utils import canonicalize_name
from tomlkit.items import Array

from cudalock.errors import BadInput
from cudalock.findings import Code

TomlTable = MutableMapping[str, Any]


@dataclass(frozen=True)
class Scope:
    """This says which of a spec's lists are meant."""

    is_conda: bool = False
    group: str = ""
    environment: str = ""


def is_path(text: str) -> bool:
    return bool(re.match(r"-e\s|\.{1,2}(/|$)|[^@]*@\s*\.", text))


class SpecEditor:
    def __init__(
        self, text: str, scope: Scope, local: Mapping[str, str], *, is_project: bool
    ) -> None:
        """`local` has the name of each local package, by its path."""
        self._mark = "\ufeff" if text.startswith("\ufeff") else ""
        self._line_end = "\r\n" if "\r\n" in text else "\n"
        self._document: Any = tomlkit.parse(text.removeprefix("\ufeff").replace("\r\n", "\n"))
        self._scope, self._local, self._is_project = scope, local, is_project
        self._own: TomlTable = self._document["tool"]["cudalock"] if is_project else self._document
        if scope.group and (scope.is_conda or scope.environment or not is_project):
            message = "a group holds Python packages of a pyproject.toml, for every environment"
            raise BadInput(message, "Leave --group out.", Code.USAGE)
        if scope.environment:
            environments = self._own.get(_key(self._own, "environments"), {})
            if scope.environment not in environments:
                fix = f"It has {', '.join(environments) or 'none'}."
                raise BadInput(f"the spec has no environment {scope.environment}", fix, Code.USAGE)
            self._own = environments[scope.environment]

    def text(self) -> str:
        return self._mark + tomlkit.dumps(self._document).replace("\n", self._line_end)

    def add(self, entry: str, *, is_framework: bool) -> None:
        """An entry for a package that is already listed takes that one's place."""
        for table, key in self._lists():
            for position, other in enumerate(_entries(table[key])):
                if self._name(other) == self._name(entry) and ";" not in f"{other}{entry}":
                    # Only a version or extras can stand under `framework`.
                    if key.endswith("framework") and not is_framework:
                        continue
                    if isinstance(table[key], str):
                        table[key] = entry
                    elif entry != self._name(entry):
                        table[key][position] = entry
                    return
        table, key = self._home(entry, is_framework=is_framework)
        if isinstance(table.get(key), Array):
            table[key].append(entry)
        else:
            table[key] = [*_entries(table.get(key, [])), entry]

    def remove(self, name: str) -> bool:
        """Return whether any list had the package."""
        is_found = False
        for table, key in self._lists():
            names = [self._name(entry) for entry in _entries(table[key])]
            positions = [at for at, other in enumerate(names) if other == self._name(name)]
            is_found |= bool(positions)
            # An environment's own empty list stands in place of the spec's.
            replaces = self._scope.environment and not key.startswith("add-")
            if positions and len(positions) == len(names) and table is self._own and not replaces:
                del table[key]
            elif positions and isinstance(table[key], str):
                table[key] = []
            else:
                for position in reversed(positions):
                    del table[key][position]
        return is_found

    def _lists(self) -> Iterator[tuple[TomlTable, str]]:
        scope = self._scope
        keys = ["conda-packages"] if scope.is_conda else ["framework", "packages"]
        places = [(self._own, prefix + key) for key in keys for prefix in ("", "add-")]
        if scope.group:
            places = [(self._document.get("dependency-groups", {}), scope.group)]
        elif self._is_project and not (scope.is_conda or scope.environment):
            places.append((self._document.get("project", {}), "dependencies"))
        yield from ((table, _key(table, key)) for table, key in places if _key(table, key) in table)

    def _home(self, entry: str, *, is_framework: bool) -> tuple[TomlTable, str]:
        scope, project = self._scope, self._document.get("project") if self._is_project else None
        if scope.group:
            groups = self._document.setdefault("dependency-groups", tomlkit.table())
            return groups, _key(groups, scope.group)
        # [project] cannot hold a relative path, nor anything if its build fills the list in.
        is_listed = project is not None and "dependencies" not in project.get("dynamic", ())
        if project and is_listed and not (scope.is_conda or scope.environment or is_path(entry)):
            return project, "dependencies"
        key = "conda-packages" if scope.is_conda else "framework" if is_framework else "packages"
        extends = scope.environment and _key(self._own, key) not in self._own
        return self._own, _key(self._own, f"add-{key}" if extends else key)

    def _name(self, entry: object) -> str:
        text = str(entry).removeprefix("-e ").strip()
        if text.startswith("."):
            path = os.path.normpath(text.partition("[")[0])
            return self._local.get(path, path)
        text = text.rpartition("::")[2] if self._scope.is_conda else text
        return canonicalize_name(re.split(r"[^\w.-]", text)[0])


def _key(table: TomlTable, name: str) -> str:
    """Return the key as the file spells it."""
    return next((key for key in table if canonicalize_name(key) == canonicalize_name(name)), name)


def _entries(value: Any) -> list[Any]:
    return [str(value)] if isinstance(value, str) else list(value)
