"""This module helps tomlkit with the layouts that it edits wrongly, and catches the rest."""

import re
from collections.abc import MutableMapping
from typing import Any

import tomli
import tomlkit
from tomlkit.items import Table

TomlTable = MutableMapping[str, Any]


class LayoutError(Exception):
    """The edit cannot be written in the file's layout."""


def require_same_values(text: str, document: Any) -> None:
    """Have another parser read the new text, which must hold what the edit meant."""
    if _printed(_parsed(text)) != _printed(document.unwrap()):
        raise LayoutError


def _parsed(text: str) -> dict[str, Any] | None:
    try:
        return tomli.loads(text)
    except tomli.TOMLDecodeError:
        return None


def _printed(value: Any) -> Any:
    """Return the value with texts for its leaves, since a nan differs from itself."""
    if isinstance(value, dict):
        return {key: _printed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_printed(item) for item in value]
    return str(value)


def append(table: TomlTable, key: str, entry: str) -> None:
    """Add an entry to a list. tomlkit loses the comma before it where comments intervene."""
    array = table[key]
    before, expected = array.as_string(), {"list": [*array.unwrap(), entry]}
    array.append(entry)
    if _parsed(f"list = {array.as_string()}") == expected:
        return
    literal = tomlkit.item(entry).as_string()
    # The last entry ends at one of these places, and the parser tells which.
    for end in reversed(list(re.finditer(r"""["'}]""", before))):
        head, tail = before[: end.end()], before[end.end() :]
        # A comment on the entry's own line stays with it.
        remark, line_end, rest = tail.partition("\n")
        indent = re.findall(r"\n[ \t]*", head)[-1:] or ["\n"]
        text = f"{head},{remark}{indent[0]}{literal}{line_end}{rest}"
        if _parsed(f"list = {text}") == expected:
            table[key] = tomlkit.array(text)
            return
    raise LayoutError


def subtable(parent: TomlTable, key: str) -> TomlTable:
    """Return the table under the key, which is made if there is none."""
    if key not in parent:
        has_heading = isinstance(parent, Table) and not parent.is_super_table()
        parent[key] = tomlkit.table() if has_heading else tomlkit.inline_table()
    found: TomlTable = parent[key]
    return found
