"""This module adds entries to a spec's lists and removes them, keeping comments and layout."""

import os
import re
from collections.abc import Iterator, MutableMapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from packaging.utils import canonicalize_name

from cudalock.errors import BadInput
from cudalock.findings import Code, Finding, warning
from cudalock.manifests.catalog import Catalog
from cudalock.spec import local, values
from cudalock.spec.entries import UNNAMED, PackageEntry, package_entry
from cudalock.spec.location import parse_toml
from cudalock.spec.pyproject import ProjectFile
from cudalock.spec.pyproject_tables import DEV
from cudalock.spec.reader import is_project, own_table
from cudalock.spec.table import Invalid
from cudalock.spec.toml_layout import TomlTable, append, require_same_values, subtable

_BYTE_ORDER_MARK = "\ufeff"


@dataclass(frozen=True)
class Scope:
    """This says which of a spec's lists are meant."""

    is_conda: bool = False
    group: str = ""
    environment: str = ""
    extra: str = ""


class SpecEditor:
    """It needs only the right shape of a spec, so that it can also mend one that does not lock."""

    def __init__(self, catalog: Catalog, path: Path, text: str, scope: Scope) -> None:
        self._catalog, self._path, self._scope = catalog, path, scope
        plain = parse_toml(text, str(path))
        self._project = ProjectFile(path, plain) if is_project(path, plain) else None
        if self._project:
            own_table(plain, str(path))
        if scope.group and (scope.is_conda or scope.environment or not self._project):
            message = "a group holds Python packages of a pyproject.toml, for every environment"
            raise BadInput(message, "Leave --group out.", Code.USAGE)
        is_alone = not (scope.is_conda or scope.environment or scope.group)
        if scope.extra and not (is_alone and self._project and "project" in plain):
            message = "an extra holds Python packages of a pyproject.toml's [project]"
            raise BadInput(message, "Leave --optional out, or the other options.", Code.USAGE)
        self._mark = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
        # tomlkit keeps the line ends that it reads, but gives each new line an LF.
        self._line_end = "\r\n" if text.count("\r\n") == text.count("\n") > 0 else "\n"
        self._document: Any = tomlkit.parse(
            text.removeprefix(self._mark).replace(self._line_end, "\n")
        )
        self._own: TomlTable = (
            self._document["tool"]["cudalock"] if self._project else self._document
        )
        self._environments = self._table(self._own, "environments")
        if scope.environment:
            if _key(self._environments, scope.environment) not in self._environments:
                fix = f"It has {', '.join(self._environments) or 'none'}."
                raise BadInput(f"the spec has no environment {scope.environment}", fix, Code.USAGE)
            self._own = self._table(self._environments, scope.environment)
        self.findings: list[Finding] = []
        self._new_keys: list[str] = []

    def text(self) -> str:
        text = tomlkit.dumps(self._document)
        # tomlkit puts a new key between the next table and the comment that introduces it.
        for key in map(re.escape, self._new_keys):
            text = re.sub(rf"(?m)^(\n(?:#.*\n)+)({key} = .*\n)\n?(?=\[)", r"\2\1", text)
        require_same_values(text, self._document)
        return self._mark + text.replace("\n", self._line_end)

    def add(self, entry: str) -> None:
        """Add the entry, or let it take the place of one for the same package and marker."""
        new = None if self._scope.is_conda else package_entry(entry)
        if new and new.path and (self._scope.group or self._scope.extra):
            fix = "Give the path under [tool.uv.sources], and add only the name."
            raise Invalid("other tools would refuse a path in a dependency group or an extra", fix)
        for table, key in self._lists():
            # Only a version or extras can stand under `framework`, and no path under [project].
            if key.endswith("framework") and not self._is_framework(entry):
                continue
            if new and new.path and table is not self._own:
                continue
            entries = self._entries(table, key)
            found = self._positions(table, key, entry)
            if same := [at for at in found if _marker(entries[at]) == _marker(entry)]:
                self._replace(table, key, same[0], self._joined(entries[same[0]], entry))
                for position in reversed(same[1:]):
                    del table[key][position]
                return
        table, key = self._home(entry, is_path=bool(new and new.path))
        if isinstance(table.get(key), list):
            append(table, key, entry)
        else:
            self._new_keys += [key] * (key not in table)
            table[key] = [*self._entries(table, key), entry]
        if table is self._own and not self._scope.environment:
            self.findings += (
                warning(Code.NOT_IN_LOCK, "own-list", name=name, key=key, package=entry)
                for name in self._environments
                if _key(own := self._table(self._environments, name), key) in own
            )

    def remove(self, name: str) -> bool:
        """Return whether any list had the package."""
        is_found = False
        for table, key in self._lists():
            if not (positions := self._positions(table, key, name)):
                continue
            is_found = True
            if isinstance(table[key], str):
                table[key] = []
            else:
                for position in reversed(positions):
                    del table[key][position]
            # An environment's own empty list stands in place of the spec's.
            replaces = self._scope.environment and not key.startswith("add")
            has_comment = "#" in table[key].as_string() or table[key].trivia.comment
            if table is self._own and not (table[key] or replaces or has_comment):
                del table[key]
        return is_found

    def _lists(self) -> Iterator[tuple[TomlTable, str]]:
        scope = self._scope
        keys = ["conda-packages"] if scope.is_conda else ["framework", "packages"]
        places = [(self._own, prefix + key) for key in keys for prefix in ("", "add-")]
        if scope.group:
            places = [(self._document.get("dependency-groups", {}), scope.group)]
            if canonicalize_name(scope.group) == DEV:
                places.append((self._document["tool"].get("uv", {}), "dev-dependencies"))
        elif scope.extra:
            places = [(self._document["project"].get("optional-dependencies", {}), scope.extra)]
        elif self._project and not (scope.is_conda or scope.environment):
            places.append((self._document.get("project", {}), "dependencies"))
        yield from ((table, _key(table, key)) for table, key in places if _key(table, key) in table)

    def _home(self, entry: str, *, is_path: bool) -> tuple[TomlTable, str]:
        scope, project = self._scope, self._project
        if scope.group:
            return next(self._lists(), None) or (
                self._document.setdefault("dependency-groups", tomlkit.table()),
                scope.group,
            )
        if scope.extra:
            return next(self._lists(), None) or (self._extras(), scope.extra)
        # [project] cannot hold a relative path, nor anything if another place has its list.
        if project and not (scope.is_conda or scope.environment or is_path):
            is_dynamic = "dependencies" in project.project.dynamic
            if not is_dynamic and project.dependencies() is not None:
                return self._document["project"], "dependencies"
        key = "framework" if self._is_framework(entry) else "packages"
        key = "conda-packages" if scope.is_conda else key
        extends = scope.environment and _key(self._own, key) not in self._own
        return self._own, _key(self._own, f"add-{key}" if extends else key)

    def _extras(self) -> TomlTable:
        values.package_name(self._scope.extra)
        if self._project and "optional-dependencies" in self._project.project.dynamic:
            raise Invalid("its extras are dynamic", "Edit the file that they are read from.")
        return subtable(self._document["project"], "optional-dependencies")

    def _joined(self, old: str, new: str) -> str:
        """Keep what the old entry says and the new one leaves open."""
        if self._scope.is_conda:
            return old if re.fullmatch(r"[\w.-]+", new) else new
        was, now = _parsed(old), package_entry(new)
        if was is None or now.path or now.requirement.url:
            return new
        before, after = was.requirement, now.requirement
        if not after.specifier and after.extras <= before.extras:
            return old
        if source := was.path or before.url:
            fix = "Give the path or URL too, or first remove it to take the index's package."
            raise Invalid(f"{after.name} comes from {source}", fix)
        after.extras |= before.extras
        after.specifier = after.specifier or before.specifier
        return new if after == package_entry(new).requirement else str(after)

    def _positions(self, table: TomlTable, key: str, entry: str) -> list[int]:
        def name(text: str) -> str:
            found = self._name(text)
            row = self._catalog.framework_named(found) if key.endswith("framework") else None
            return row.name if row else found

        listed = enumerate(self._entries(table, key))
        return [at for at, other in listed if isinstance(other, str) and name(other) == name(entry)]

    def _name(self, entry: str) -> str:
        if self._scope.is_conda:
            entry = entry.rpartition("::")[2]
        elif (parsed := _parsed(entry)) and parsed.requirement.name == UNNAMED:
            path = self._path.parent / parsed.path
            return local.stated_name(path) or os.path.abspath(path)  # noqa: PTH100
        elif parsed:
            return parsed.requirement.name
        return canonicalize_name(re.split(r"[^\w.-]", entry.strip())[0]) or entry

    def _is_framework(self, entry: str) -> bool:
        with suppress(Invalid):
            return bool(values.framework(self._catalog, entry))
        return False

    def _table(self, parent: TomlTable, name: str) -> TomlTable:
        found = parent.get(_key(parent, name), {})
        if not isinstance(found, MutableMapping):
            raise Invalid(f"{name} must be a table", "Write its keys under a [heading].")
        return found

    def _entries(self, table: TomlTable, key: str) -> list[Any]:
        value = table.get(key, [])
        entries = list(value) if isinstance(value, list) else [value]
        if table is self._own and not all(isinstance(each, str) for each in entries):
            raise Invalid(f"{key} must be a list of texts", f'Write it like {key} = ["name"].')
        return entries

    def _replace(self, table: TomlTable, key: str, position: int, entry: str) -> None:
        if isinstance(table[key], str):
            table[key] = entry
        else:
            table[key][position] = entry


def _key(table: TomlTable, name: str) -> str:
    """Return the key as the file spells it."""
    return next((key for key in table if canonicalize_name(key) == canonicalize_name(name)), name)


def _parsed(entry: str) -> PackageEntry | None:
    with suppress(Invalid):
        return package_entry(entry)
    return None


def _marker(entry: str) -> str:
    parsed = _parsed(entry)
    return str(parsed.requirement.marker or "") if parsed else ""
