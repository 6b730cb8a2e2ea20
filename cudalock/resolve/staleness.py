"""This module tells whether a lock still matches its spec and its files. It reads no index."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from cudalock import lockfile
from cudalock.findings import Code, Finding
from cudalock.lockfile import LOCK_NAME, Lock
from cudalock.manifests.catalog import Catalog
from cudalock.spec import Spec, read_spec

_FIX = "Run `cudalock resolve` and commit the result."


def default_folder(spec_path: Path) -> Path:
    return spec_path.parent / "lock"


def check(spec_path: Path, folder: Path | None = None) -> list[Finding]:
    """Return an error for all that is stale, missing or edited, and none if the lock is current."""
    folder = folder or default_folder(spec_path)
    specs, path = read_spec(spec_path, Catalog()), folder / LOCK_NAME
    if not path.exists():
        return [Finding(Code.STALE_LOCK, "error", f"{path} does not exist", _FIX)]
    lock, is_sealed = lockfile.read_with_seal(path)
    stale = [Finding(Code.STALE_LOCK, "error", text, _FIX) for text in _spec_changes(specs, lock)]
    edits = list(_file_changes(folder, lock))
    if not is_sealed:
        edits.append(f"{path} was edited by hand")
    return stale + [Finding(Code.EDITED_OUTPUT, "error", text, _FIX) for text in edits]


def _spec_changes(specs: list[Spec], lock: Lock) -> Iterator[str]:
    locked = {environment.name: environment for environment in lock.environments}
    for name in sorted(locked.keys() - {spec.name for spec in specs} - {""}):
        yield f"environment {name} is in the lock and no longer in the spec"
    for spec in specs:
        if spec.name not in locked:
            yield f"the lock has no environment {spec.name or 'for a spec without [environments]'}"
            continue
        environment = locked[spec.name]
        now: dict[str, Any] = spec.inputs() | msgspec.to_builtins(spec.target)
        then: dict[str, Any] = environment.inputs | msgspec.to_builtins(environment.target)
        if spec.is_glibc_assumed and environment.is_glibc_raised:
            then["glibc"] = now["glibc"]
        if keys := [key for key in sorted(now | then) if now.get(key) != then.get(key)]:
            where = f" in environment {spec.name}" if spec.name else ""
            yield f"the spec has changed{where}: {', '.join(keys)}"


def _file_changes(folder: Path, lock: Lock) -> Iterator[str]:
    for name, digest in lock.rendered.items():
        path = folder / name
        if not path.is_file():
            yield f"{path} is missing"
        elif lockfile.digest(path.read_bytes()) != digest:
            yield f"{path} differs from what the lock renders"
