"""This module warns of another tool's lock that would undo cudalock's in the same .venv."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import tomli

from cudalock.findings import Code, Finding, warning
from cudalock.lockfile import Lock
from cudalock.spec.location import PYPROJECT
from cudalock.spec.pyproject import ProjectFile


class _UvPackage(msgspec.Struct):
    name: str
    version: str = ""


class _UvLock(msgspec.Struct):
    package: list[_UvPackage] = []


def leftover_locks(project: Path, lock: Lock) -> Iterator[Finding]:
    path = project / "uv.lock"
    if not (path.is_file() and (project / PYPROJECT).is_file()):
        return
    if ProjectFile(project / PYPROJECT).table.get("tool", {}).get("uv", {}).get("managed") is False:
        return
    try:
        theirs = msgspec.convert(tomli.loads(path.read_text("utf-8-sig")), _UvLock).package
    except ValueError:
        # uv cannot sync from it either.
        return
    pins = {(package.name, package.version) for package in theirs}
    ours = [package for each in lock.environments for package in each.pypi if not package.path]
    ours.sort(key=lambda package: not package.in_stack)
    others = [package.name for package in ours if (package.name, package.version) not in pins]
    if others:
        yield warning(Code.OTHER_LOCK, "uv", path=path, found=list(dict.fromkeys(others)))
