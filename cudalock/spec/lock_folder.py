"""This module says which folder holds a project's lock.

It is `lock`, unless setuptools would take a folder of that name for one of the project's packages.
"""

from pathlib import Path
from typing import Any

from cudalock.errors import BadInput
from cudalock.spec import local
from cudalock.spec.location import PYPROJECT
from cudalock.spec.pyproject import ProjectFile

USUAL = "lock"
# Every search of setuptools passes over a folder with a dot in its name.
BESIDE_PACKAGES = "lock.d"
_LOCK_FILE = "cudalock.lock"
# Any of these turns setuptools' search for packages off.
_LAYOUT_KEYS = {"packages", "py_modules", "package_dir"}


def lock_folder(project: Path = Path()) -> Path:
    """Return the folder that has the project's lock, or else the one that a first lock gets.

    `project` is the spec or its folder.
    """
    home = project if project.is_dir() else project.parent
    for name in (BESIDE_PACKAGES, USUAL):
        if (home / name / _LOCK_FILE).exists():
            return home / name
    if breaks_the_build(home / USUAL) or _finds_every_folder(home):
        return home / BESIDE_PACKAGES
    return home / USUAL


def breaks_the_build(folder: Path) -> bool:
    """Tell whether this is a `lock` in a project whose layout setuptools is left to guess."""
    home = folder.parent
    file = _built_by_setuptools(home) if folder.name == USUAL else None
    if file is None or (home / "src").is_dir():
        return False
    script = local.setup_options(home)
    options = script.keys() | {key.replace("-", "_") for key in _options(file)}
    # Without [project], an extension module turns the search off as well.
    has_extensions = "ext_modules" in script and "project" not in file.table
    return not (options & _LAYOUT_KEYS or has_extensions or "**" in script)


def _finds_every_folder(home: Path) -> bool:
    """Tell whether [tool.setuptools.packages.find] would put the lock into the project's wheel."""
    file = _built_by_setuptools(home)
    packages = _options(file).get("packages") if file else None
    search = packages.get("find") if isinstance(packages, dict) else None
    if not isinstance(search, dict) or search.get("namespaces") is False:
        return False
    return "." in search.get("where", ["."]) and "*" in search.get("include", ["*"])


def _options(file: ProjectFile) -> dict[str, Any]:
    return dict(file.table.get("tool", {}).get("setuptools", {}))


def _built_by_setuptools(home: Path) -> ProjectFile | None:
    try:
        file = ProjectFile(home / PYPROJECT)
    except BadInput:
        # Whoever reads it as the spec reports that.
        return None
    if file.build_backend:
        return file if file.build_backend.startswith("setuptools") else None
    if file.is_package or (home / "setup.py").is_file():
        return file
    # pip builds a project that names no backend with setuptools, if it has code to install.
    module = file.name.replace("-", "_")
    has_code = (home / module / "__init__.py").is_file() or (home / f"{module}.py").is_file()
    return file if module and has_code and file.uv.package is not False else None
