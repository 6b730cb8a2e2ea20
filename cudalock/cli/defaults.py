"""This module gives the defaults that depend on the project, without slowing `--help`."""

from pathlib import Path


def usual_lock() -> Path:
    from cudalock.spec.lock_folder import lock_folder

    return lock_folder()
