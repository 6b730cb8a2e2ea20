"""This module tells whether a lock still matches its spec and its files. It reads no index."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from cudalock import lockfile
from cudalock.findings import Code, Finding, error
from cudalock.lockfile import LOCK_NAME, Lock
from cudalock.manifests.catalog import Catalog
from cudalock.spec import Spec, read_spec


def default_folder(spec_path: Path) -> Path:
    return spec_path.parent / "lock"


def check(spec_path: Path, folder: Path | None = None) -> list[Finding]:
    """Return an error for all that is stale, missing or edited, and none if the lock is current."""
    folder = folder or default_folder(spec_path)
    specs, path = read_spec(spec_path, Catalog()), folder / LOCK_NAME
    if not path.exists():
        return [error(Code.STALE_LOCK, "absent", path=path)]
    return differences(specs, folder, *lockfile.read_with_seal(path))


def differences(specs: list[Spec], folder: Path, lock: Lock, is_sealed: bool) -> list[Finding]:
    edited = [] if is_sealed else [error(Code.EDITED_OUTPUT, "by-hand", path=folder / LOCK_NAME)]
    return [*_spec_changes(specs, lock), *_file_changes(folder, lock), *edited]


def _spec_changes(specs: list[Spec], lock: Lock) -> Iterator[Finding]:
    locked = {environment.name: environment for environment in lock.environments}
    for name in sorted(locked.keys() - {spec.name for spec in specs} - {""}):
        yield error(Code.STALE_LOCK, "removed", name=name)
    for spec in specs:
        if spec.name not in locked:
            yield error(Code.STALE_LOCK, "added" if spec.name else "unnamed", name=spec.name)
            continue
        environment = locked[spec.name]
        now: dict[str, Any] = spec.inputs() | msgspec.to_builtins(spec.target)
        then: dict[str, Any] = environment.inputs | msgspec.to_builtins(environment.target)
        if spec.is_glibc_assumed and environment.is_glibc_raised:
            then["glibc"] = now["glibc"]
        if keys := [key for key in sorted(now | then) if now.get(key) != then.get(key)]:
            yield error(Code.STALE_LOCK, "changed", name=spec.name, keys=keys)


def _file_changes(folder: Path, lock: Lock) -> Iterator[Finding]:
    for name, digest in lock.rendered.items():
        path = folder / name
        if not path.is_file():
            yield error(Code.EDITED_OUTPUT, "missing", path=path)
        elif lockfile.digest(path.read_bytes()) != digest:
            yield error(Code.EDITED_OUTPUT, "differs", path=path)
