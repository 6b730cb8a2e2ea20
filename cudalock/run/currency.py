"""This module tells whether an environment is still what its spec and its lock ask for."""

import os
import shlex
from pathlib import Path

from cudalock.errors import CudalockError
from cudalock.files import fingerprint_of
from cudalock.findings import Code, error
from cudalock.prefixes.location import Project
from cudalock.prefixes.state import State, read_state


def refuse_unless_current(prefix: Path, project: Project | None) -> None:
    """Raise an error that names the command which mends the environment, if it needs one."""
    state = read_state(prefix)
    command = install_command(prefix, project, state)
    if state and state.is_unfinished:
        raise CudalockError([error(Code.LOCK_DRIFT, "unfinished", prefix=prefix, command=command)])
    if state and state.prefix != str(prefix):
        raise CudalockError([error(Code.LOCK_DRIFT, "moved", prefix=prefix, command=command)])
    python = prefix / "bin/python"
    if os.name == "posix" and (prefix / "pyvenv.cfg").exists() and not python.exists():
        raise CudalockError([error(Code.LOCK_DRIFT, "no-python", prefix=prefix, command=command)])
    origin = state.origin if state else None
    if origin is None and project is None:
        return
    # A .venv that is a link may have been installed from another project since.
    if origin and (project is None or origin.project == str(project.folder)):
        now = {path: fingerprint_of(Path(path)) for path in origin.files}
        if now == origin.files:
            return
    # Reading the spec and the lock takes longer than all the rest of `run`.
    from cudalock.run.comparison import refuse_if_different

    refuse_if_different(prefix, project, state, command)


def install_command(prefix: Path, project: Project | None, state: State | None) -> str:
    """Return the command that installs the same selection again."""
    origin = state.origin if state else None
    words = ["cudalock", "install"]
    if project is None:
        if origin:
            words.append(origin.lock)
        words += ["--prefix", str(prefix)]
    if origin:
        option = "--only-group" if origin.has_only_groups else "--group"
        for group in origin.groups:
            if origin.has_only_groups or group != "dev":
                words += [option, group]
        if not origin.has_only_groups and "dev" not in origin.groups:
            words.append("--no-dev")
        if not origin.has_project:
            words.append("--no-project")
    return shlex.join(words)
