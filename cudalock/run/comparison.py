"""This module compares an environment with its lock, and the lock with its spec."""

import hashlib
import os
from pathlib import Path

import msgspec

from cudalock.errors import CudalockError
from cudalock.findings import Code, error
from cudalock.inventory.prefix.installed import Installation, read_own_packages
from cudalock.lockfile import LOCK_NAME, Environment, read_lock
from cudalock.lockfile.plan import Plan, Selection, build_of, install_plan
from cudalock.prefixes.location import Project
from cudalock.prefixes.state import State
from cudalock.project import staleness
from cudalock.rules.prefix.drift import drift
from cudalock.spec.location import find_spec, is_spec
from cudalock.spec.lock_folder import lock_folder


def contents_of(environment: Environment, plan: Plan) -> str:
    """Return a value that changes whenever the lock would install something else."""
    conda = [(p.name, p.version, p.build, p.sha256) for p in plan.conda]
    pypi = [(p.name, p.sha256 or p.url, p.path, p.is_editable) for p in plan.pypi]
    builds = [build_of(environment, package).variables for package in plan.compiled]
    everything = environment.target.python, environment.variables, conda, pypi, builds
    return hashlib.sha256(msgspec.json.encode(everything)).hexdigest()


def refuse_if_different(
    prefix: Path, project: Project | None, state: State | None, command: str
) -> None:
    origin = state.origin if state else None
    lock, spec = _lock_and_spec(project, state)
    if not (lock / LOCK_NAME).exists():
        if project and spec:
            raise CudalockError([error(Code.STALE_LOCK, "absent", path=lock / LOCK_NAME)])
        # The environment was taken somewhere without its lock, or is none of cudalock's.
        return
    if stale := staleness.against_its_spec(lock, spec):
        fix = f"Run `cudalock resolve`, and then `{command}`."
        raise CudalockError([msgspec.structs.replace(each, fix=fix) for each in stale])
    environments = read_lock(lock).environments
    if state and origin:
        selection = Selection(origin.groups, origin.has_project, origin.has_only_groups)
        is_current = any(
            contents_of(each, install_plan(each, selection)) == origin.contents
            for each in environments
            if each.name == state.environment
        )
    else:
        is_current = any(_has_its_versions(prefix, each, lock) for each in environments)
    if not is_current:
        shown = os.path.relpath(lock) if lock.is_relative_to(Path.cwd()) else lock
        about = {"prefix": prefix, "lock": shown, "command": command}
        raise CudalockError([error(Code.LOCK_DRIFT, "lock-changed", **about)])


def _lock_and_spec(project: Project | None, state: State | None) -> tuple[Path, Path | None]:
    origin = state.origin if state else None
    # A project's lock may have moved to another folder since.
    is_the_projects = origin and project and origin.project == str(project.folder)
    if origin and (project is None or (is_the_projects and Path(origin.lock, LOCK_NAME).exists())):
        is_named = bool(origin.spec) and Path(origin.spec).is_file()
        return Path(origin.lock), Path(origin.spec) if is_named else None
    assert project is not None
    spec = find_spec(project.folder)
    return lock_folder(spec), spec if is_spec(spec) else None


def _has_its_versions(prefix: Path, environment: Environment, lock: Path) -> bool:
    """Judge an environment that was installed from the lock's files, or by an older cudalock."""
    installation = Installation(prefix, "", read_own_packages(prefix))
    return all(finding.severity != "error" for finding in drift(installation, environment, lock))
