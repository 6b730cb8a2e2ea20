"""This module works out what must change for a prefix to equal a plan. It changes nothing."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from packaging.utils import canonicalize_version

from cudalock.indexes.conda.contents import distributions
from cudalock.install import damage, journal, pythons
from cudalock.install.layout import Layout
from cudalock.inventory.prefix.installed import Installed, read_own_packages
from cudalock.lockfile import CondaPackage, PypiPackage
from cudalock.lockfile.plan import Plan
from cudalock.prefixes.state import State

# `python -m venv` and conda put these into every environment.
_SEEDS = ("pip", "setuptools", "wheel")


@dataclass
class Changes:
    # These are to be installed.
    conda: list[CondaPackage] = field(default_factory=list)
    pypi: list[PypiPackage] = field(default_factory=list)
    # These are removed, whether or not another copy takes their place.
    outgoing: list[Installed] = field(default_factory=list)
    kept: list[Installed] = field(default_factory=list)
    removes_venv: bool = False
    makes_venv: bool = False
    adds_pip: bool = False
    # This describes each thing that would go, and that cudalock did not put there.
    foreign: list[str] = field(default_factory=list)

    @property
    def installed_names(self) -> list[str]:
        return [f"conda {each.name}" for each in self.conda] + [each.name for each in self.pypi]

    @property
    def removed_names(self) -> list[str]:
        staying = {*self.installed_names, *map(_label, self.kept)}
        if self.adds_pip:
            staying.add("pip")
        return sorted({_label(package) for package in self.outgoing} - staying)

    @property
    def replaces_python(self) -> bool:
        has_new_python = any(package.name == "python" for package in self.conda)
        return self.makes_venv or self.removes_venv or has_new_python

    @property
    def is_empty(self) -> bool:
        has_packages = bool(self.conda or self.pypi or self.outgoing or self.adds_pip)
        return not (has_packages or self.replaces_python)

    def outgoing_files(self) -> set[str]:
        """Return the files to remove, which leaves out those that a kept package lists too."""
        paths = {path for package in self.outgoing for path in _files_with_record(package)}
        return paths.difference(*(package.files for package in self.kept))


def changes_for(layout: Layout, plan: Plan, state: State, identities: Mapping[str, str]) -> Changes:
    """Compare the prefix with the plan. `identities` says what each Python package comes from."""
    present = read_own_packages(layout.prefix)
    is_moved = state.prefix != str(layout.prefix)
    wanted_conda = {package.name: package for package in plan.conda}
    has_python = bool(plan.conda) or pythons.fits(layout.python, layout.target.python)
    # A lock of wheels alone can go into a conda environment that someone else looks after.
    is_guest = layout.is_conda and not plan.conda and has_python and "python" not in state.conda
    has_venv = layout.is_venv or bool(state.venv_files)
    is_whole_venv = has_venv and all((layout.prefix / name).exists() for name in state.venv_files)
    keeps_venv = is_whole_venv and has_python and not (plan.conda or is_moved)
    changes = Changes(removes_venv=has_venv and not keeps_venv)
    changes.makes_venv = not (plan.conda or is_guest or keeps_venv)
    # A new Python of the same series can use the wheels that are there, unless it is conda's.
    changes_kind = has_venv if plan.conda else layout.is_conda and not is_guest

    def is_wanted(found: Installed) -> bool:
        if found.ecosystem == "conda":
            if is_guest:
                return found.name not in state.conda and not _supplies_any(found, identities)
            return not is_moved and _is_the_locked_build(found, wanted_conda.get(found.name))
        if is_moved or changes_kind or found.root != layout.site:
            return False
        if found.name in identities:
            return state.wheels.get(found.name) == (
                identities[found.name],
                damage.written_at(found),
            )
        # A lock of wheels says nothing of the installer that the user adds packages with.
        if found.name == "pip" and not plan.conda:
            return True
        return found.name in _SEEDS and not state.is_ours

    shared, unfinished = damage.shared_files(present), set(journal.unfinished_files(layout.prefix))
    for found in present:
        is_hosts = is_guest and found.ecosystem == "conda"
        is_whole = is_hosts or not damage.is_damaged(found, shared)
        if is_wanted(found) and is_whole and str(found.record) not in unfinished:
            changes.kept.append(found)
        else:
            changes.outgoing.append(found)
    _replace_what_is_affected(changes, wanted_conda, identities)

    kept = {_label(package) for package in changes.kept}
    changes.conda = [package for package in plan.conda if f"conda {package.name}" not in kept]
    changes.pypi = [package for package in plan.pypi if package.name not in kept]
    has_pip = "pip" in kept or "pip" in identities
    has_own_venv = changes.makes_venv or (keeps_venv and state.is_made_here)
    if has_own_venv and not has_pip:
        changes.adds_pip = changes.makes_venv or bool(pythons.bundled_pip(layout))
    if not state.is_ours:
        changes.foreign = _foreign(changes, plan, state)
    return changes


def conda_changes(present: Iterable[Installed], wanted: Iterable[CondaPackage]) -> Changes:
    """Compare a prefix that holds nothing but cudalock's conda packages with those it should."""
    present, by_name = list(present), {package.name: package for package in wanted}
    changes, shared = Changes(), damage.shared_files(present)
    for found in (each for each in present if each.ecosystem == "conda"):
        is_locked = _is_the_locked_build(found, by_name.get(found.name))
        if is_locked and not damage.is_damaged(found, shared):
            changes.kept.append(found)
        else:
            changes.outgoing.append(found)
    _replace_what_is_affected(changes, by_name, {})
    kept = {package.name for package in changes.kept}
    changes.conda = [package for package in by_name.values() if package.name not in kept]
    return changes


def _label(package: Installed) -> str:
    return f"conda {package.name}" if package.ecosystem == "conda" else package.name


def _files_with_record(package: Installed) -> list[str]:
    """A .dist-info folder is a record itself, even where an installer died before RECORD."""
    if package.info is None:
        return [*package.files, str(package.record)]
    return [*package.files, *map(str, package.info.rglob("*")), str(package.info)]


def _is_the_locked_build(found: Installed, locked: CondaPackage | None) -> bool:
    if locked is None or (found.version, found.build) != (locked.version, locked.build):
        return False
    return locked.sha256 in ("", found.sha256)


def _supplies_any(found: Installed, names: Iterable[str]) -> bool:
    """Tell whether the conda package holds a Python distribution with one of the names."""
    supplied = {name for name, _, _ in distributions(found.namelist())}
    return not supplied.isdisjoint(names)


def _replace_what_is_affected(
    changes: Changes, wanted_conda: Mapping[str, CondaPackage], identities: Mapping[str, str]
) -> None:
    """Install anew each locked package that the outgoing ones leave unsound."""
    has_new_python = any(_label(package) == "conda python" for package in changes.outgoing)
    leaving = {path: entry for each in changes.outgoing for path, entry in each.files.items()}

    def is_affected(found: Installed) -> bool:
        if found.ecosystem == "conda" and found.name not in wanted_conda:
            return False
        if found.ecosystem == "pypi" and found.name not in identities:
            return False
        # noarch packages are linked for one Python.
        is_noarch = found.ecosystem == "conda" and wanted_conda[found.name].subdir == "noarch"
        if has_new_python and is_noarch:
            return True
        # The file that is there may be the outgoing package's version of it.
        for path in leaving.keys() & found.files.keys():
            theirs, own = leaving[path], found.files[path]
            is_the_same = own.digest and own.hexadecimal == theirs.hexadecimal
            if not (is_the_same or path.endswith(".pyc")):
                return True
        return False

    for found in [package for package in changes.kept if is_affected(package)]:
        changes.kept.remove(found)
        changes.outgoing.append(found)


def _foreign(changes: Changes, plan: Plan, state: State) -> list[str]:
    versions = {package.name: canonicalize_version(package.version) for package in changes.pypi}
    builds = {package.name: (package.version, package.build) for package in plan.conda}
    found = ["its Python"] if changes.removes_venv else []
    for package in changes.outgoing:
        if package.ecosystem == "conda":
            is_own = package.name in state.conda
            comes_back = builds.get(package.name) == (package.version, package.build)
        else:
            is_own = state.wheels.get(package.name, ("", -1))[1] == damage.written_at(package)
            # One from a folder or a URL may be the user's own build of that version.
            is_from_an_index = not package.record.with_name("direct_url.json").exists()
            is_same = versions.get(package.name) == canonicalize_version(package.version)
            comes_back = is_from_an_index and (is_same or package.name in _SEEDS)
        if not (is_own or comes_back):
            found.append(f"{_label(package)} {package.version}")
    return found
