"""This flow saves a lock's files, so that it can be installed with no network."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path

from cudalock.indexes.pypi.repository import open_repository
from cudalock.install.store import Store
from cudalock.inventory.lock import environments, project_folder, register_logins


def download(
    lock: str | PathLike[str],
    folder: str | PathLike[str],
    *,
    environment: str | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> list[Path]:
    """Return every file's path. Those that the folder already has are only checked."""
    chosen = environments(Path(lock), environment)
    commits = [package for each in chosen for package in each.pypi if package.is_git]
    with open_repository() as repository:
        register_logins(repository.http, chosen, Path(lock))
        store = Store(repository, Path(folder), progress, project_folder(Path(lock)))
        files = [*(package for each in chosen for package in each.files), *commits]
        return store.fetch_all(list({store.path(package): package for package in files}.values()))
