"""This module works out the variables of a process in which an environment is active."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import msgspec

from cudalock.errors import BadInput
from cudalock.prefixes.state import read_state

_SHELLS_OWN = ("_", "SHLVL", "PWD", "OLDPWD")
_WINDOWS_CONDA_FOLDERS = (
    "",
    "Library/mingw-w64/bin",
    "Library/usr/bin",
    "Library/bin",
    "Scripts",
    "bin",
)


class _CondaState(msgspec.Struct):
    env_vars: dict[str, str] = {}


def activated(prefix: Path, variables: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Return the variables of a shell in which the environment has been activated."""
    if sys.platform == "win32":
        return activated_without_a_shell(prefix, variables, is_windows=True)
    lines = activation_lines(prefix, variables)
    if not lines:
        return activated_without_a_shell(prefix, variables)
    script = "\n".join(("{", *lines, "} >&2", "command -p env -0"))
    # It must neither take the program's input nor read ~/.bashrc, as it would from a socket.
    done = subprocess.run(
        ["bash", "--norc", "-c", script],
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if done.returncode or not done.stdout:
        why = os.fsdecode(done.stderr).strip().rpartition("\n")[2]
        raise BadInput(f"an activation script of {prefix} failed: {why}", "Run `cudalock install`.")
    found = dict(os.fsdecode(pair).split("=", 1) for pair in done.stdout.split(b"\0") if pair)
    own = {name: variables[name] for name in _SHELLS_OWN if name in variables}
    return {name: value for name, value in found.items() if name not in _SHELLS_OWN} | own


def activation_lines(prefix: Path, variables: Mapping[str, str]) -> list[str]:
    """Return lines for bash that activate the environment, if that needs any script of its own."""
    if not (prefix / "conda-meta").is_dir():
        is_hooked = read_state(prefix) and (prefix / "bin/activate").is_file()
        return [f". {shlex.quote(str(prefix / 'bin/activate'))}"] if is_hooked else []
    if variables.get("CONDA_PREFIX") == str(prefix) and not read_state(prefix):
        return []
    home = shlex.quote(str(prefix))
    lines = [f'export CONDA_PREFIX={home} PATH={home}/bin:"$PATH"', "unset VIRTUAL_ENV"]
    for name, value in conda_variables(prefix).items():
        lines.append(f"export {name}={shlex.quote(value)}")
    for script in sorted(prefix.glob("etc/conda/activate.d/*.sh")):
        lines.append(f". {shlex.quote(str(script))}")
    return lines


def activated_without_a_shell(
    prefix: Path, variables: Mapping[str, str], *, is_windows: bool = False
) -> dict[str, str]:
    """Return the variables that the lock and conda's records set. No script is run."""
    result = dict(variables)
    result.pop("PYTHONHOME", None)
    if (prefix / "conda-meta").is_dir():
        result.pop("VIRTUAL_ENV", None)
        result |= {"CONDA_PREFIX": str(prefix), **conda_variables(prefix)}
        folders = _WINDOWS_CONDA_FOLDERS if is_windows else ("bin",)
    else:
        result["VIRTUAL_ENV"] = str(prefix)
        folders = ("Scripts",) if is_windows else ("bin",)
    programs = os.pathsep.join(str(prefix / folder) for folder in folders)
    state = read_state(prefix)
    for name, value, separator in [
        ("PATH", programs, os.pathsep),
        *(state.variables if state else ()),
    ]:
        # An empty element of a path would mean the current folder.
        if separator and result.get(name):
            result[name] = value + separator + result[name]
        else:
            result[name] = value
    return result


def conda_variables(prefix: Path) -> dict[str, str]:
    """Return the variables that conda's packages ask for, and then `conda env config vars`."""
    found: dict[str, str] = {}
    try:
        for path in sorted(prefix.glob("etc/conda/env_vars.d/*.json")):
            found |= msgspec.json.decode(path.read_bytes(), type=dict[str, str])
        if (path := prefix / "conda-meta/state").is_file():
            found |= msgspec.json.decode(path.read_bytes(), type=_CondaState).env_vars
    except msgspec.DecodeError as error:
        raise BadInput(f"{path} is damaged: {error}", "Run `cudalock install`.") from None
    return {
        name: value
        for name, value in found.items()
        if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and value != "***unset***"
    }
