"""This module finds a project's environment, and the variables that activating it sets."""

import os
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path

from cudalock.errors import BadInput

DEFAULT_PREFIX = ".venv"
_LOCKED = "etc/cudalock/activate.sh"
_SHELLS_OWN = ("_", "SHLVL", "PWD", "OLDPWD")


def project_prefix(variables: Mapping[str, str]) -> Path | None:
    """Return the nearest .venv from this folder up, unless another environment is active."""
    if variables.get("VIRTUAL_ENV") or variables.get("CONDA_PREFIX"):
        return None
    candidates = (folder / DEFAULT_PREFIX for folder in (Path.cwd(), *Path.cwd().parents))
    return next((path for path in candidates if (path / "bin/python").exists()), None)


def is_locked(prefix: Path) -> bool:
    return (prefix / _LOCKED).is_file()


def activation_lines(prefix: Path, variables: Mapping[str, str]) -> list[str]:
    """Return lines for bash that activate the environment, if that sets anything of note."""
    if is_locked(prefix):
        return [f". {shlex.quote(str(prefix / 'bin/activate'))}"]
    scripts = sorted(prefix.glob("etc/conda/activate.d/*.sh"))
    if not scripts or variables.get("CONDA_PREFIX") == str(prefix):
        return []
    home = shlex.quote(str(prefix))
    sources = (f". {shlex.quote(str(script))}" for script in scripts)
    return [f'export CONDA_PREFIX={home} PATH={home}/bin:"$PATH"', *sources]


def activated(prefix: Path, variables: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Return the variables of a shell in which the environment has been activated."""
    if not (lines := activation_lines(prefix, variables)):
        return dict(variables)
    script = "\n".join(("{", *lines, "} >&2", "command -p env -0"))
    done = subprocess.run(["bash", "-c", script], env=variables, capture_output=True)
    if done.returncode or not done.stdout:
        why = os.fsdecode(done.stderr).strip().rpartition("\n")[2]
        raise BadInput(f"an activation script of {prefix} failed: {why}", "Run `cudalock install`.")
    found = dict(os.fsdecode(pair).split("=", 1) for pair in done.stdout.split(b"\0") if pair)
    own = {name: variables[name] for name in _SHELLS_OWN if name in variables}
    return {name: value for name, value in found.items() if name not in _SHELLS_OWN} | own
