"""This module recovers the pins of both sides from a lock that git could not merge."""

import re
import subprocess
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from cudalock.errors import BadInput
from cudalock.findings import Code
from cudalock.lockfile import LOCK_NAME, CondaPackage, Environment, Lock, PypiPackage
from cudalock.model import numbers

P = TypeVar("P", CondaPackage, PypiPackage)

_CONFLICT = re.compile(
    r"^<{7} .*?\n(.*?)(?:^\|{7}.*?)?^={7}\n(.*?)^>{7} .*?\n", re.MULTILINE | re.DOTALL
)


def conflicted_sides(folder: Path) -> list[Lock]:
    """Return our side and theirs, or nothing if the lock has no conflict markers."""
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
    return [side for side in sides if side]


def _staged(folder: Path, stage: int) -> str:
    command = ["git", "-C", str(folder), "show", f":{stage}:./{LOCK_NAME}"]
    try:
        return subprocess.run(command, capture_output=True, encoding="utf-8-sig").stdout
    except OSError:
        return ""


def _parsed(text: str) -> Lock | None:
    try:
        return msgspec.convert(tomllib.loads(text), Lock)
    except (ValueError, msgspec.ValidationError):
        return None


def merged(sides: list[Lock]) -> Lock:
    """Join the sides' pins. Where they differ, one side has upgraded, so the newer is kept."""
    by_name: dict[str, Environment] = {}
    for environment in (each for side in sides for each in side.environments):
        other = by_name.get(environment.name, environment)
        by_name[environment.name] = replace(
            max(other, environment, key=lambda each: numbers(each.cuda)),
            conda=_newest((*other.conda, *environment.conda)),
            pypi=_newest((*other.pypi, *environment.pypi)),
        )
    return replace(sides[0], environments=tuple(by_name.values()))


def _newest(packages: Iterable[P]) -> tuple[P, ...]:
    ordered = sorted(packages, key=lambda package: numbers(package.version))
    return tuple({package.name: package for package in ordered}.values())
