"""This module picks what is worth saying after a resolve, and says each thing once."""

import dataclasses
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cudalock.findings import Code, Finding

if TYPE_CHECKING:
    from cudalock.project.resolution import Resolution

_OF_ENVIRONMENT = re.compile(r"(?s)(?:\[([\w-]+)\] )?(.*)")
# These say why a pin is where it is, which is news only when something was to move.
_ABOUT_PINS = (Code.HELD_BACK, Code.ENVIRONMENTS_DIFFER)


def once_each(texts: Iterable[tuple[str, str]], environments: int) -> list[str]:
    """Return each text once, with its environments' names unless it holds for all of them."""
    names: dict[str, list[str]] = {}
    for name, text in texts:
        names.setdefault(text, []).append(name)
    return [_labelled(text, own, environments) for text, own in names.items()]


def _labelled(text: str, names: list[str], environments: int) -> str:
    names = list(dict.fromkeys(filter(None, names)))
    if len(names) in (0, environments):
        return text
    return f"[{', '.join(names)}] {text}"


def findings(done: "Resolution", *, is_verbose: bool) -> list[Finding]:
    """Return all that needs action, and the notes that the earlier resolve did not give."""
    names: dict[Finding, list[str]] = {}
    for finding in done.findings:
        match = _OF_ENVIRONMENT.fullmatch(finding.message)
        assert match is not None
        plain = replace(finding, message=match[2])
        if is_verbose or not _is_old_note(plain, done):
            names.setdefault(plain, []).append(match[1])
    count = len(done.lock.environments)
    return [replace(f, message=_labelled(f.message, own, count)) for f, own in names.items()]


def _is_old_note(finding: Finding, done: "Resolution") -> bool:
    if finding.severity != "note" or done.earlier is None:
        return False
    if finding.code == Code.OWN_SETTINGS:
        # It depends on who resolves, so no lock stores it.
        return done.earlier.revision == done.lock.revision
    if finding.code in _ABOUT_PINS:
        moved = {change.subject.removeprefix("conda ") for change in done.changes}
        return not (done.was_upgrade or finding.package in moved)
    return any(finding in environment.findings for environment in done.earlier.environments)


def changes(done: "Resolution", *, is_verbose: bool) -> list[str]:
    """Return a line for each change. A pin that moved comes before one that only came or went."""
    ordered = sorted(done.changes, key=lambda change: not (change.old and change.new))
    texts = [
        (change.environment, str(dataclasses.replace(change, environment="")))
        for change in ordered
        if is_verbose or change.subject != "download"
    ]
    return once_each(texts, len(done.lock.environments))
