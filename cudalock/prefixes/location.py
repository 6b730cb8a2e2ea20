"""This module decides which environment a command means, where none is named."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cudalock.errors import BadInput
from cudalock.prefixes.state import read_state

DEFAULT_PREFIX = ".venv"


@dataclass(frozen=True)
class Project:
    folder: Path

    @property
    def prefix(self) -> Path:
        return (self.folder / DEFAULT_PREFIX).resolve()

    @property
    def is_installed(self) -> bool:
        return is_environment(self.prefix)


def is_environment(folder: Path) -> bool:
    markers = (folder / "pyvenv.cfg", folder / "conda-meta")
    return any(marker.exists() for marker in markers) or read_state(folder) is not None


def nearest_project() -> Project | None:
    """Return the nearest folder, from this one up, that has an environment, a spec or a lock."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if is_environment(folder / DEFAULT_PREFIX) or _has_spec_or_lock(folder):
            return Project(folder)
    return None


def _has_spec_or_lock(folder: Path) -> bool:
    if (folder / "spec.toml").is_file():
        return True
    if not (folder / "pyproject.toml").is_file():
        return False
    from cudalock.spec.location import is_spec

    return is_spec(folder / "pyproject.toml")


def active_prefix(variables: Mapping[str, str]) -> Path:
    """Return the active environment, or else that of the python on PATH."""
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if variables.get(name):
            return Path(variables[name])
    if python := shutil.which("python3", path=variables.get("PATH")):
        return Path(python).parent.parent
    raise BadInput("no environment is active", "Activate one, or name its folder.")


def prefix_of(path: Path) -> Path:
    """Return the real folder of the environment that is named by its folder or by its Python."""
    path = path.expanduser()
    if path.is_file() and path.name.startswith("python"):
        path = path.absolute().parent.parent
    return path.resolve()


def chosen_prefix(
    named: Path | None, variables: Mapping[str, str], *, active: bool = False
) -> tuple[Path, Project | None]:
    """Return the environment to use, with its project if that is why it was chosen.

    The project's comes before the active one, since conda's base is active in many shells.
    """
    if named:
        return prefix_of(named), None
    project = None if active else nearest_project()
    if project is None:
        return prefix_of(active_prefix(variables)), None
    if not project.is_installed:
        message = f"the project in {project.folder} has no environment in {DEFAULT_PREFIX}"
        fix = "Run `cudalock install`. For the environment that is active, add --active."
        raise BadInput(message, fix)
    return project.prefix, project
