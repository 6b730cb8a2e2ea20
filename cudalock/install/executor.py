"""This module carries out a plan: it fetches everything, and only then changes the prefix."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import assert_never

from cudalock.formats.write import shell
from cudalock.install import conda_packages, damage, journal, pythons, staging
from cudalock.install.building import Builder, is_wheel, local_path
from cudalock.install.changes import Changes
from cudalock.install.layout import Layout
from cudalock.install.store import Store
from cudalock.inventory.prefix.installed import read_own_packages
from cudalock.lockfile import LINKS_FOLDER, TOOLCHAIN_FOLDER, CondaPackage, PypiPackage
from cudalock.lockfile.names import HOME_FOLDER
from cudalock.lockfile.plan import (
    CheckImports,
    Compile,
    InstallCommits,
    InstallFiles,
    InstallLocal,
    KeepToolchain,
    LinkConda,
    LinkLibraries,
    MakeVenv,
    Plan,
    Step,
    pypi_of,
)
from cudalock.prefixes.library_links import make_links
from cudalock.prefixes.state import State, write_state


@dataclass
class Executor:
    plan: Plan
    changes: Changes
    state: State
    builder: Builder
    # It is given the files that no record lists and that a package would replace, and may raise.
    confirm: Callable[[list[str]], None]
    # The folders that hold the files of each package that is ready to be moved in.
    _staged: dict[str, list[Path]] = field(default_factory=dict)
    _conda_files: list[str] = field(default_factory=list)
    _python: Path | None = None
    _python_packages: list[CondaPackage] = field(default_factory=list)
    # The old environment is being replaced, so its wheels' successors wait in the store.
    _has_stored_wheels: bool = False

    @property
    def _layout(self) -> Layout:
        return self.builder.stager.layout

    @property
    def _store(self) -> Store:
        return self.builder.stager.store

    def run(self) -> None:
        try:
            if not self.changes.is_empty:
                self._fetch()
                self._remove_outgoing()
            for step in self.plan.steps:
                self._take(step)
            self._remove_unused()
        finally:
            journal.clear_staging(self._layout.prefix)

    def _fetch(self) -> None:
        """Do all that can fail for want of the network, and as much else as can be done so soon."""
        changes, layout = self.changes, self._layout
        self._conda_files = conda_packages.files_of(layout, changes.conda, self._store)
        for step in self.plan.steps_of(KeepToolchain):
            self._store.fetch_all(conda_packages.missing_tools(self._toolchain, step.packages))
        if changes.makes_venv:
            self._fetch_python()
        wheels = [package for package in changes.pypi if is_wheel(package)]
        sources = [package for package in changes.pypi if not is_wheel(package)]
        for package in sources:
            self.builder.fetch(package)
        if not changes.replaces_python:
            self._stage(wheels)
            self._stage([package for package in sources if self._can_be_built_now(package)])
        elif changes.outgoing or changes.removes_venv:
            # uv needs the new Python to unpack them, and that would take the old one's place.
            self._wheel_files(wheels)
            self._has_stored_wheels = True
        staged = {folder for folders in self._staged.values() for folder in folders}
        self._protect([*self._conda_files, *self._moves(staged).values()])

    def _fetch_python(self) -> None:
        self._python = pythons.installed_python(self._layout, self.builder.stager.uv)
        if self._python is None:
            self._python_packages = pythons.python_packages(self.builder.environment, self._store)
            self._store.fetch_all(self._python_packages)

    def _can_be_built_now(self, package: PypiPackage) -> bool:
        """Tell whether all that the build will see is already as the lock has it."""
        if self.changes.conda:
            return False
        if package not in self.plan.compiled:
            return True
        return self.changes.pypi == [package] and not self.plan.steps_of(KeepToolchain)

    def _wheel_files(self, wheels: Sequence[PypiPackage]) -> list[Path]:
        local = [local_path(each, self.builder.lock_folder) for each in wheels if each.path]
        return local + self._store.fetch_all([each for each in wheels if not each.path])

    def _stage(self, packages: Sequence[PypiPackage]) -> None:
        stager, waiting = self.builder.stager, [p for p in packages if p.name not in self._staged]
        wheels = [package for package in waiting if is_wheel(package)]
        on_disk = [package for package in wheels if package.path or self._has_stored_wheels]
        remote = [package for package in wheels if package not in on_disk]
        if remote:
            self._store.progress(f"Fetching {len(remote)} wheels")
            self._staged |= dict.fromkeys((each.name for each in remote), stager.stage(remote))
        for package in waiting:
            if not is_wheel(package):
                self._staged[package.name] = [self.builder.stage(package)]
        if on_disk:
            folder = stager.stage_files(self._wheel_files(on_disk))
            self._staged |= {package.name: [folder] for package in on_disk}

    def _moves(self, folders: Iterable[Path]) -> dict[str, str]:
        moves: dict[str, str] = {}
        for folder in folders:
            moves |= staging.destinations(folder, self._layout.prefix)
        return moves

    def _protect(self, incoming: Iterable[str]) -> None:
        """Ask before a package takes the place of a file that no record lists."""
        prefix, site = self._layout.prefix, f"{self._layout.site}{os.sep}"
        present = {path for path in incoming if os.path.lexists(path) and not path.endswith(".pyc")}
        if self.state.is_ours:
            present = {path for path in present if not path.startswith(site)}
        if not present:
            return
        present -= {*self.changes.outgoing_files(), *self._base_files(), *self._own_files()}
        present = present.difference(*(package.files for package in read_own_packages(prefix)))
        in_the_way = sorted(path for path in present if not Path(path).is_dir())
        if in_the_way:
            self.confirm([os.path.relpath(path, prefix) for path in in_the_way])

    def _own_files(self) -> list[str]:
        return [os.path.normpath(self._layout.prefix / name) for name in self.state.own_files]

    def _base_files(self) -> list[str]:
        """Return the files of no package that go when the prefix changes its kind or its Python."""
        layout, changes = self._layout, self.changes
        paths = pythons.venv_files(layout.prefix) if changes.removes_venv else []
        if changes.makes_venv and layout.is_conda:
            paths += self._own_files()
            paths += [str(layout.prefix / "conda-meta" / name) for name in ("history", "pinned")]
        return paths

    def _remove_outgoing(self) -> None:
        prefix, state, changes = self._layout.prefix, self.state, self.changes
        paths = {*changes.outgoing_files(), *self._base_files()}
        kept = {(package.ecosystem, package.name) for package in changes.kept}
        state.is_unfinished, state.has_bytecode, state.checked = True, False, ""
        write_state(prefix, state)
        if changes.outgoing:
            self._store.progress(f"Removing {len(changes.outgoing)} packages")
        with journal.touching(prefix, paths):
            journal.remove_files(prefix, paths)
            if state.prefix != str(prefix):
                # Their files hold the path of the folder that they were copied from.
                conda_packages.remove_tools(self._toolchain, self._store)
                conda_packages.remove_tools(self._own_python, self._store)
            state.prefix = str(prefix)
            if changes.removes_venv:
                state.venv_files = []
            state.wheels = {n: each for n, each in state.wheels.items() if ("pypi", n) in kept}
            state.conda = [name for name in state.conda if ("conda", name) in kept]
            state.conda = sorted({*state.conda, *(package.name for package in changes.conda)})
            write_state(prefix, state)

    def _take(self, step: Step) -> None:
        match step:
            case MakeVenv():
                self._make_venv()
            case LinkConda():
                if due := self.changes.conda:
                    conda_packages.link(self._layout, due, self._conda_files, self._store)
            case KeepToolchain():
                conda_packages.sync_tools(self._toolchain, step.packages, self._store)
            case InstallFiles() | InstallCommits() | InstallLocal() | Compile():
                self._install([each for each in pypi_of(step) if each in self.changes.pypi])
            case LinkLibraries():
                self._link(step)
            case CheckImports():
                # It runs once the environment can be activated.
                pass
            case _:
                assert_never(step)

    @property
    def _toolchain(self) -> Layout:
        return Layout(self._layout.prefix / TOOLCHAIN_FOLDER, self._layout.target)

    @property
    def _own_python(self) -> Layout:
        return Layout(self._layout.prefix / pythons.OWN_PYTHON, self._layout.target)

    def _link(self, step: LinkLibraries) -> None:
        prefix = self._layout.prefix

        def files(patterns: Iterable[str]) -> list[Path]:
            return [path for pattern in patterns for path in sorted(prefix.glob(pattern))]

        make_links(prefix / LINKS_FOLDER, files(step.patterns), files(step.unversioned))
        home, tools = prefix / HOME_FOLDER, prefix / step.nvcc_folder
        if not step.nvcc_folder or (home / "bin").resolve() != (tools / "bin").resolve():
            shutil.rmtree(home, ignore_errors=True)
        for command in shell.home_commands(step, shlex.quote(str(prefix))):
            # Without a working C compiler there is no stub, and the checks say what follows.
            subprocess.run(["/bin/sh", "-c", command], capture_output=True, check=False)

    def _make_venv(self) -> None:
        layout, stager = self._layout, self.builder.stager
        if self.changes.makes_venv:
            self._store.progress(f"Making a venv with Python {layout.target.python}")
            if self._python_packages:
                conda_packages.sync_tools(self._own_python, self._python_packages, self._store)
            folder = pythons.stage_venv(layout, self._python or self._own_python.python, stager.uv)
            paths = self._moves([folder]).values()
            self.state.venv_files = sorted(os.path.relpath(path, layout.prefix) for path in paths)
            self._move_in([folder], [])
        layout.site.mkdir(parents=True, exist_ok=True)
        if self.changes.adds_pip and (wheel := pythons.bundled_pip(layout)):
            self._move_in([stager.stage_files([pythons.repacked(wheel)])], [])

    def _install(self, packages: list[PypiPackage]) -> None:
        if not packages:
            return
        self._stage(packages)
        self._store.progress(f"Installing {len(packages)} packages")
        folders = {folder for package in packages for folder in self._staged[package.name]}
        # A folder may also hold the wheels of a later step, which then finds them in place.
        arriving = [name for name, own in self._staged.items() if folders.intersection(own)]
        self._move_in(folders, arriving)
        self._staged |= {name: [] for name in arriving}

    def _move_in(self, folders: Iterable[Path], names: Sequence[str]) -> None:
        prefix, moves = self._layout.prefix, self._moves(folders)
        self._protect(moves.values())
        with journal.touching(prefix, moves.values()):
            staging.move_into(prefix, moves)
            if names:
                self._record_wheels(names)
            write_state(prefix, self.state)

    def _record_wheels(self, names: Sequence[str]) -> None:
        for package in read_own_packages(self._layout.prefix):
            if package.ecosystem == "pypi" and package.name in names:
                identity = self.builder.identities[package.name]
                self.state.wheels[package.name] = identity, damage.written_at(package)

    def _remove_unused(self) -> None:
        """Remove what earlier plans had, and this one has no step for."""
        layout = self._layout
        if not self.plan.steps_of(LinkLibraries):
            self._link(LinkLibraries(()))
        if not self.plan.steps_of(KeepToolchain):
            conda_packages.remove_tools(self._toolchain, self._store)
        if not layout.python.resolve().is_relative_to(self._own_python.prefix):
            conda_packages.remove_tools(self._own_python, self._store)


def compile_bytecode(layout: Layout) -> None:
    """Compile the packages' modules, which Python cannot do later where the folder is read-only."""
    if not (layout.python.exists() and layout.site.is_dir()):
        return
    # Python writes each file under a name of its own first, and a kill leaves that behind.
    for leftover in layout.site.rglob("__pycache__/*.pyc.[0-9]*"):
        leftover.unlink()
    # Some packages ship modules that do not compile, which is no fault of the install.
    command = [str(layout.python), "-IB", "-m", "compileall", "-qq", "-j0", str(layout.site)]
    # pip would take longer than a small lock does, and has no use in a read-only environment.
    command += ["-x", r"site-packages[/\\]pip[/\\]"]
    subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
