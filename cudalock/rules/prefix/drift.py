"""This rule says where an installed environment differs from its lock."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_version

from cudalock.findings import Code, Finding, error, note, phrase
from cudalock.inventory.prefix.installed import Installation
from cudalock.lockfile import Environment
from cudalock.model import series_of


def drift(installation: Installation, environment: Environment, lock: Path) -> Iterator[Finding]:
    have: dict[tuple[str, str], str] = {
        (p.ecosystem, p.name): f"{p.version} {p.build}".strip() for p in installation.packages
    }
    # A group may be left out, and a local package's version is its author's to change.
    want = {
        ("pypi", p.name): have.get(("pypi", p.name), p.version or "any") if p.path else p.version
        for p in environment.pypi
        if ("pypi", p.name) in have or not (p.groups or p.is_project)
    }
    want |= {("conda", p.name): f"{p.version} {p.build}" for p in environment.conda}
    changes = [
        phrase("drifted", name=key[1], found=have.get(key, "absent"), locked=version)
        for key, version in want.items()
        if canonicalize_version(have.get(key, "")) != canonicalize_version(version)
    ]
    python = environment.target.python
    if installation.python and installation.python != series_of(python):
        changes.insert(
            0, phrase("drifted", name="Python", found=installation.python, locked=python)
        )
    if changes:
        name = ["--environment", environment.name] if environment.name else []
        prefix = str(installation.prefix)
        fix = shlex.join(["cudalock", "install", str(lock), "--prefix", prefix, *name])
        yield error(Code.LOCK_DRIFT, "differs", lock=lock, found=changes, fix=fix)
    # A lock of wheels alone says nothing of the conda packages under them.
    extra = {
        name for kind, name in have.keys() - want.keys() if kind == "pypi" or environment.conda
    }
    if extra := extra - {"pip", "setuptools", "wheel"}:
        yield note(Code.LOCK_DRIFT, "extra", lock=lock, found=sorted(extra))
