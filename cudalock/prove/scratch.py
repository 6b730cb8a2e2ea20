"""This module keeps the one prefix that every try of an environment is installed in."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from cudalock.indexes.cache import cache_folder
from cudalock.indexes.conda.contents import distributions
from cudalock.indexes.pypi.interpreter import Interpreter
from cudalock.install.flow import Settings, install_environment
from cudalock.install.layout import Layout
from cudalock.inventory.prefix.installed import Installed, read_own_packages
from cudalock.lockfile import Environment
from cudalock.lockfile.plan import Selection
from cudalock.prove.bytecode import match_bytecode
from cudalock.prove.contents import InstalledFiles, PrefixFiles
from cudalock.prove.sandbox import BYTECODE, build_variables


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a folder beside the caches, so that installers can link their files into it.

    Compiling is most of a first import. So the folder has the same path each time, unless another
    run is using it, and its bytecode stays.
    """
    home = cache_folder().resolve() / "proving"
    for number in count():
        folder = home / str(number)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            descriptor = _lock(folder)
        except BlockingIOError:
            continue
        except OSError:
            # Windows and some network file systems cannot lock a folder.
            break
        try:
            # A run that was killed leaves gigabytes behind.
            _clear(folder)
            yield folder
        finally:
            _clear(folder)
            os.close(descriptor)
        return
    with tempfile.TemporaryDirectory(dir=home, ignore_cleanup_errors=True) as temporary:
        yield Path(temporary)


def _lock(folder: Path) -> int:
    descriptor = os.open(folder, os.O_RDONLY)
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(descriptor)
            raise
    return descriptor


def _clear(folder: Path) -> None:
    for path in folder.iterdir():
        if path.is_symlink() or not path.is_dir():
            path.unlink()
        elif path.name != BYTECODE:
            shutil.rmtree(path, ignore_errors=True)


class ScratchPrefix:
    def __init__(self, folder: Path, lock_folder: Path, *, has_project: bool) -> None:
        self.prefix, self.lock_folder = folder / "prefix", lock_folder
        self._bytecode, self._has_project = folder / BYTECODE, has_project
        self._installed: tuple[Environment, PrefixFiles] | None = None

    @property
    def python(self) -> Path:
        assert self._installed is not None
        return Layout(self.prefix, self._installed[0].target).python

    def holding(self, environment: Environment, progress: Callable[[str], None]) -> PrefixFiles:
        """Make the prefix equal to the environment, and return what it then holds."""
        if self._installed:
            present, contents = self._installed
            if (present.packages, present.variables) == (
                environment.packages,
                environment.variables,
            ):
                return contents
        self._installed = None
        groups = sorted({group for package in environment.pypi for group in package.groups})
        selection = Selection(tuple(groups), self._has_project)
        settings = Settings(
            compile_bytecode=False,
            is_scratch=True,
            build_variables=build_variables(),
            progress=progress,
        )
        install_environment(environment, self.lock_folder, self.prefix, selection, settings)
        site = Layout(self.prefix, environment.target).site
        hashes = {package.name: package.sha256 for package in environment.packages}
        installed, sources = [], {}
        for package in read_own_packages(self.prefix):
            found = list(_files_of(package, site))
            installed += found
            release = f"{package.name} {package.version} {hashes.get(package.name)}"
            sources[release] = [path for files in found for path in files.modules.values()]
        match_bytecode(self._bytecode, site, sources)
        contents = PrefixFiles(site, installed, Interpreter(environment.target))
        self._installed = environment, contents
        return contents


def _files_of(package: Installed, site: Path) -> Iterator[InstalledFiles]:
    """Yield the Python distribution that a wheel is, or those that a conda package holds."""
    inside = f"{site}{os.sep}"
    paths = [p[len(inside) :].replace(os.sep, "/") for p in package.files if p.startswith(inside)]
    if package.info:
        yield InstalledFiles(package.name, site, package.info / "METADATA", paths)
        return
    for name, _, metadata in distributions(package.namelist()):
        yield InstalledFiles(name, site, package.root / metadata, paths)
