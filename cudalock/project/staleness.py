"""This module tells whether a lock still matches its spec and its files. It reads no index."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from cudalock import lockfile
from cudalock.findings import Code, Finding, error
from cudalock.indexes.cache import Cache, cache_folder
from cudalock.lockfile import LOCK_NAME, Environment, Lock
from cudalock.lockfile.packages import PypiPackage
from cudalock.manifests.catalog import Catalog, open_catalog
from cudalock.project import input_changes
from cudalock.project.unmet_ranges import unmet_ranges
from cudalock.spec import Spec, find_spec, read_spec
from cudalock.spec.location import is_spec
from cudalock.spec.lock_folder import breaks_the_build, lock_folder

_UNEDITED = "unedited-locks"


def check(spec_path: Path = Path(), folder: Path | None = None) -> list[Finding]:
    """Return an error for all that is stale, missing or edited, and none if the lock is current."""
    spec_path = find_spec(Path(spec_path))
    is_default, folder = folder is None, folder or lock_folder(spec_path)
    specs, path = read_spec(spec_path, open_catalog()), folder / LOCK_NAME
    if not path.exists():
        return [error(Code.STALE_LOCK, "absent", path=path)]
    lock, is_sealed = lockfile.read_with_seal(path)
    findings = differences(specs, folder, lock, is_sealed)
    if is_default and must_move(folder, lock):
        findings.append(error(Code.STALE_LOCK, "breaks-the-build", path=folder))
    return findings


def must_move(folder: Path, lock: Lock) -> bool:
    """Tell whether the lock installs the project around it, which its own folder would break."""
    paths = (package.path for environment in lock.environments for package in environment.pypi)
    return ".." in paths and breaks_the_build(folder)


def differences(specs: list[Spec], folder: Path, lock: Lock, is_sealed: bool) -> list[Finding]:
    flaws = _flaws(folder, lock, is_sealed=is_sealed)
    return [*_spec_changes(specs, folder, lock), *_file_changes(folder, lock), *flaws]


def _flaws(folder: Path, lock: Lock, *, is_sealed: bool) -> list[Finding]:
    """Say why the lock is not one that `resolve` would have written."""
    if not is_sealed:
        return [error(Code.EDITED_OUTPUT, "by-hand", path=folder / LOCK_NAME)]
    return [finding for each in lock.environments for finding in unmet_ranges(each)]


def _spec_changes(specs: list[Spec], folder: Path, lock: Lock) -> Iterator[Finding]:
    locked = {environment.name: environment for environment in lock.environments}
    for name in sorted(locked.keys() - {spec.name for spec in specs} - {""}):
        yield error(Code.STALE_LOCK, "removed", name=name)
    changed: dict[tuple[str, ...], list[str]] = {}
    for spec in specs:
        if spec.name not in locked:
            yield error(Code.STALE_LOCK, "added" if spec.name else "unnamed", name=spec.name)
            continue
        environment = locked[spec.name]
        now: dict[str, Any] = spec.inputs() | msgspec.to_builtins(spec.target)
        then: dict[str, Any] = environment.inputs | msgspec.to_builtins(environment.target)
        if spec.is_glibc_assumed and environment.is_glibc_raised:
            then["glibc"] = now["glibc"]
        if keys := input_changes.described(now, then):
            # Environments that share the change are named together.
            changed.setdefault(tuple(keys), []).append(spec.name)
        elif _has_moved(folder, spec, environment):
            yield error(Code.STALE_LOCK, "moved", path=folder)
    for described, names in changed.items():
        yield error(Code.STALE_LOCK, "changed", name=", ".join(names), keys=described)


def _file_changes(folder: Path, lock: Lock) -> list[Finding]:
    """Rendering the files is slow, so the cache remembers those that were found to be right."""
    paths = {name: folder / name for name in lock.rendered}
    actual = {name: lockfile.digest(p.read_bytes()) for name, p in paths.items() if p.is_file()}
    cache, key = (
        Cache(cache_folder()),
        msgspec.json.encode((lockfile.REVISION, lock, actual)).decode(),
    )
    if cache.path(_UNEDITED, key).exists():
        return []
    from cudalock.formats.write import expected_digests

    findings = []
    for name, digest in expected_digests(lock).items():
        if name not in actual:
            findings.append(error(Code.EDITED_OUTPUT, "missing", path=paths[name]))
        elif actual[name] != digest:
            findings.append(error(Code.EDITED_OUTPUT, "differs", path=paths[name]))
    if not findings:
        cache.put(_UNEDITED, key, True)
    return findings


def _has_moved(folder: Path, spec: Spec, environment: Environment) -> bool:
    for package in environment.pypi:
        if package.name in spec.local and package.path:
            if package.path != _seen_from(folder, spec, spec.local[package.name].path):
                return True
        elif package.path and not (folder / package.path).exists():
            return True
    return False


def _seen_from(folder: Path, spec: Spec, path: str) -> str:
    absolute = Path(os.path.realpath(spec.folder), path)
    return Path(os.path.relpath(absolute, folder.resolve())).as_posix()


def with_paths_from(folder: Path, spec: Spec, environment: Environment) -> Environment:
    """Return a new environment with its paths from the lock's folder, and not from the spec's."""

    def moved(packages: tuple[PypiPackage, ...]) -> tuple[PypiPackage, ...]:
        return tuple(replace(p, path=p.path and _seen_from(folder, spec, p.path)) for p in packages)

    builds = environment.source_builds
    if builds:
        packages = tuple(replace(each, requires=moved(each.requires)) for each in builds.packages)
        builds = replace(builds, packages=packages)
    return replace(environment, pypi=moved(environment.pypi), source_builds=builds)


def spec_of(folder: Path) -> Path | None:
    """Return the spec beside a lock's folder, unless the lock was copied away from it."""
    beside = find_spec(folder.parent)
    if lock_folder(beside) == folder and is_spec(beside):
        return beside
    return None


def against_its_spec(lock: Path, spec_path: Path | None) -> list[Finding]:
    """Say why a lock should not be installed. One that was copied away from its spec may be."""
    found, is_sealed = lockfile.read_with_seal(lock)
    folder = (lock if lock.is_dir() else lock.parent).resolve()
    findings = _flaws(folder, found, is_sealed=is_sealed)
    spec_path = spec_path or spec_of(folder)
    if spec_path:
        findings += _spec_changes(read_spec(find_spec(spec_path), Catalog()), folder, found)
    if must_move(folder, found):
        findings.append(error(Code.STALE_LOCK, "breaks-the-build", path=folder))
    return findings
