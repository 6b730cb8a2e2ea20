"""This module records what an install was made from, so that `run` can quickly tell a change."""

from collections.abc import Iterable
from pathlib import Path

from cudalock.files import fingerprint_of
from cudalock.lockfile import LOCK_NAME, Environment
from cudalock.lockfile.plan import Selection, install_plan
from cudalock.prefixes.state import Origin
from cudalock.run.comparison import contents_of
from cudalock.spec.location import PYPROJECT, SPEC_NAME, find_spec

# A change to one of these can change the spec, as can one's appearing.
_PROJECT_FILES = (SPEC_NAME, PYPROJECT, "uv.toml", "setup.py", "setup.cfg")


def project_of(lock_folder: Path, spec: Path | None) -> Path:
    return find_spec(spec).resolve().parent if spec else lock_folder.parent


def origin_of(
    environment: Environment,
    selection: Selection,
    lock_folder: Path,
    spec: Path | None,
    spec_files: Iterable[Path],
) -> Origin:
    project = project_of(lock_folder, spec)
    paths = {lock_folder / LOCK_NAME, *(path.absolute() for path in spec_files)}
    paths.update(project / name for name in _PROJECT_FILES)
    for package in environment.pypi:
        source = (lock_folder / package.path).resolve()
        if package.path and package.sha256:
            paths.add(source)
        elif package.path:
            paths.update(source / name for name in _PROJECT_FILES)
            paths.update(source.glob("requirements*.txt"))
    return Origin(
        project=str(project),
        lock=str(lock_folder),
        spec=str(find_spec(spec).resolve()) if spec else "",
        groups=selection.groups,
        has_project=selection.has_project,
        has_only_groups=selection.has_only_groups,
        contents=contents_of(environment, install_plan(environment, selection)),
        files={str(path): fingerprint_of(path) for path in sorted(paths)},
    )
