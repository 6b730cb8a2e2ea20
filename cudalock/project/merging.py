"""This module recovers the pins of both sides from a lock that git could not merge."""

import re
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from cudalock.errors import BadInput
from cudalock.findings import Code
from cudalock.lockfile import LOCK_NAME, CondaPackage, Lock, PypiPackage, loads
from cudalock.model import numbers

P = TypeVar("P", CondaPackage, PypiPackage)

_CONFLICT = re.compile(
    r"^<{7} .*?\n(.*?)(?:^\|{7}.*?)?^={7}\n(.*?)^>{7} .*?\n", re.MULTILINE | re.DOTALL
)


def conflicted_sides(folder: Path) -> list[Lock]:
    """Return nothing if the lock has no conflict markers.

    Otherwise return our side and theirs, and then their common ancestor if git has it.
    """
    path = folder / LOCK_NAME
    text = path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
    if "\n<<<<<<< " not in text:
        return []
    # git's own copies are whole. The text also holds the other side's hunks that did merge.
    sides = [
        _parsed(_staged(folder, stage)) or _parsed(_CONFLICT.sub(rf"\{stage - 1}", text))
        for stage in (2, 3)
    ]
    if not all(sides):
        message = f"{path} has git's conflict markers, and its two sides cannot be told apart"
        fix = f"Take one side with `git checkout --ours {path}`, and run `cudalock resolve`."
        raise BadInput(message, fix, Code.DAMAGED_LOCK)
    return [side for side in (*sides, _parsed(_staged(folder, 1))) if side]


def _staged(folder: Path, stage: int) -> str:
    command = ["git", "-C", str(folder), "show", f":{stage}:./{LOCK_NAME}"]
    try:
        return subprocess.run(command, capture_output=True, encoding="utf-8-sig").stdout
    except (OSError, ValueError):
        return ""


def _parsed(text: str) -> Lock | None:
    try:
        return loads(text)
    except ValueError:
        return None


def merged(sides: list[Lock]) -> Lock:
    """Join the sides' pins. One that a side has moved wins, and of two such the newer."""
    ours, theirs, *base = ({each.name: each for each in side.environments} for side in sides)
    environments = theirs | ours
    for name in ours.keys() & theirs.keys():
        both, old = (ours[name], theirs[name]), base[0].get(name) if base else None
        leader = max(both, key=lambda e: (not old or e.cuda != old.cuda, numbers(e.cuda)))
        environments[name] = replace(
            leader,
            proof=None,
            learned=tuple(dict.fromkeys((*both[0].learned, *both[1].learned))),
            built_metadata=(*both[0].built_metadata, *both[1].built_metadata),
            conda=_winners((*both[0].conda, *both[1].conda), old.conda if old else ()),
            pypi=_winners((*both[0].pypi, *both[1].pypi), old.pypi if old else ()),
        )
    return replace(sides[0], environments=tuple(environments.values()))


def _winners(packages: Iterable[P], base: Iterable[P]) -> tuple[P, ...]:
    unmoved = {package.key for package in base}
    ordered = sorted(packages, key=lambda each: (each.key not in unmoved, _newness(each.version)))
    return tuple({package.name: package for package in ordered}.values())


def _newness(version: str) -> Version:
    try:
        return Version(version)
    except InvalidVersion:
        # conda's versions are freer than Python's.
        return Version(".".join(map(str, numbers(version))) or "0")
