"""This module says where a local package is, as seen from an environment's rendered files."""

from pathlib import PurePosixPath

from cudalock.lockfile import Environment, PypiPackage


def path_of(environment: Environment, package: PypiPackage) -> str:
    """Return a local package's path from the folder that holds the environment's files."""
    path = PurePosixPath(".." if environment.name else ".", package.path).as_posix()
    # Without a dot in front, an installer would take the path for a name on an index.
    if path in (".", "..") or path.startswith(("../", "/")):
        return path
    return f"./{path}"
