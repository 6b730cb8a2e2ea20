"""This module fills in the messages of the files under wording/.

Each file has a table for each code, with a `message` and perhaps a `fix` under each name. Its
table `phrases` holds words that go into other messages. The texts are format strings, with three
additions:

- A list is joined with commas, and `{names:3}` shows three of them and counts the rest.
- `{names:%s and %s}` joins a list with other words than commas.
- `{names:; so are %s}` is left out whole if the value is empty.
"""

import string
from collections import defaultdict
from functools import cache, partial
from pathlib import Path
from typing import Any

import tomli

from cudalock.findings.codes import Code
from cudalock.findings.finding import Finding, Severity

WORDING = Path(__file__).with_name("wording")


class _Formatter(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        items = [str(item) for item in _as_list(value)]
        if format_spec.isdigit():
            more = len(items) - int(format_spec)
            return ", ".join(items[: int(format_spec)]) + (f" and {more} more" if more > 0 else "")
        if format_spec.count("%s") == 2:
            return format_spec.replace("%s", "").join(items)
        text = ", ".join(items)
        return format_spec.replace("%s", text) if format_spec and text else text


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | dict):
        return list(value)
    return [] if value in ("", None) else [value]


def _name(value: Any) -> str:
    # A build or a provider stands for its package.
    value = getattr(value, "package", value)
    return str(getattr(value, "name", value))


_FORMATTER = _Formatter()


@cache
def messages() -> dict[str, dict[str, Any]]:
    """Return every entry of the wording files, by its code (or "phrases") and then its name."""
    tables: dict[str, dict[str, Any]] = defaultdict(dict)
    for path in sorted(WORDING.glob("*.toml")):
        for code, entries in tomli.loads(path.read_text("utf-8")).items():
            tables[code] |= entries
    return tables


def phrase(name: str, /, **values: Any) -> str:
    """Return words that will become a fix, or a part of another message."""
    return _FORMATTER.vformat(messages()["phrases"][name], (), values)


def worded(severity: Severity, code: Code, name: str, /, **values: Any) -> Finding:
    """Make a finding from the message of that name.

    The values fill in the message. Those called package, component, required, found and
    required_by also become its fields, and one called fix replaces the message's own fix.
    """
    entry = messages()[code][name]
    return Finding(
        code,
        severity,
        _FORMATTER.vformat(entry["message"], (), values),
        values.get("fix") or _FORMATTER.vformat(entry.get("fix", ""), (), values),
        package=_name(values.get("package") or ""),
        component=_name(values.get("component") or ""),
        required=", ".join(map(str, _as_list(values.get("required")))),
        found=", ".join(map(str, _as_list(values.get("found")))),
        required_by=tuple(dict.fromkeys(map(_name, _as_list(values.get("required_by"))))),
    )


error, warning, note = partial(worded, "error"), partial(worded, "warning"), partial(worded, "note")
