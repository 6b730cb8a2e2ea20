"""A lock, as verify and doctor use it."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from cudalock.errors import BadInput
from cudalock.findings import Code, Finding
from cudalock.formats.write.shell import install_commands
from cudalock.inventory.prefix.installed import Installation
from cudalock.lockfile import Environment, read_lock
from cudalock.rules.breaks import some
from cudalock.spec.model import Accepted

_PACKAGES_SHOWN = 6


def environments(lock: Path, name: str | None) -> list[Environment]:
    found = read_lock(lock).environments
    chosen = [environment for environment in found if name in (None, environment.name)]
    if not chosen:
        names = ", ".join(environment.name for environment in found if environment.name)
        fix = f"It has {names}." if names else "It has only one, with no name."
        raise BadInput(f"{lock} has no environment {name}", fix)
    return chosen


def with_acceptances(environment: Environment, findings: Iterable[Finding]) -> Iterator[Finding]:
    """What the spec accepts is only a note."""
    accepted = msgspec.convert(environment.inputs.get("accept", ()), tuple[Accepted, ...])
    for finding in findings:
        if entry := next((entry for entry in accepted if entry.covers(finding)), None):
            message = f"{finding.message} (accepted: {entry.reason})"
            finding = replace(finding, severity="note", message=message)
        yield finding


def _same(installed: str, locked: str) -> bool:
    try:
        return Version(installed) == Version(locked)
    except InvalidVersion:
        return installed == locked


def drift(installation: Installation, environment: Environment, lock: Path) -> Iterator[Finding]:
    have: dict[tuple[str, str], str] = {
        (found.ecosystem, found.name): f"{found.version} {found.build}".strip()
        for found in installation.packages
    }
    want = {("pypi", package.name): package.version for package in environment.pypi}
    want |= {("conda", p.name): f"{p.version} {p.build}" for p in environment.conda}
    changes = [
        f"{name} is {have.get((kind, name), 'absent')} (locked: {version})"
        for (kind, name), version in want.items()
        if not _same(have.get((kind, name), ""), version)
    ]
    python = environment.target.python
    if installation.python and not f"{python}.".startswith(f"{installation.python}."):
        changes.insert(0, f"Python is {installation.python} (locked: {python})")
    fix = install_commands(environment, lock if lock.is_dir() else lock.parent)[0]
    if changes:
        message = f"the environment differs from {lock}: {some(changes, _PACKAGES_SHOWN)}"
        yield Finding(Code.LOCK_DRIFT, "error", message, fix)
    # A lock of wheels alone says nothing of the conda packages under them.
    extra = [
        name for kind, name in have.keys() - want.keys() if kind == "pypi" or environment.conda
    ]
    if extra := sorted(set(extra) - {"pip", "setuptools", "wheel"}):
        message = f"installed, and not in {lock}: {some(extra, _PACKAGES_SHOWN)}"
        yield Finding(Code.LOCK_DRIFT, "note", message, "Add them to the spec, or remove them.")
