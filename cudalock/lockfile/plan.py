"""This module lists the steps that install an environment of a lock.

`cudalock install` executes them. The Dockerfile, apptainer.def, build.py, the requirements files
and the printed commands render them.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from packaging.utils import canonicalize_name

from cudalock.lockfile import THE_SPEC, CondaPackage, Environment, FrameworkCheck, PypiPackage
from cudalock.lockfile.source_builds import SourceBuild

DEFAULT_GROUP = "dev"


@dataclass(frozen=True)
class MakeVenv:
    python: str


@dataclass(frozen=True)
class LinkConda:
    packages: tuple[CondaPackage, ...]


@dataclass(frozen=True)
class KeepToolchain:
    """Put nvcc and a host compiler beside the environment's packages, for later builds."""

    packages: tuple[CondaPackage, ...]


@dataclass(frozen=True)
class InstallFiles:
    """Install wheels and sdists by their hashes. An sdist is built in isolation."""

    packages: tuple[PypiPackage, ...]


@dataclass(frozen=True)
class InstallCommits:
    packages: tuple[PypiPackage, ...]


@dataclass(frozen=True)
class InstallLocal:
    packages: tuple[PypiPackage, ...]


@dataclass(frozen=True)
class Compile:
    """Build a package against all that the earlier steps have installed."""

    package: PypiPackage
    build: SourceBuild


@dataclass(frozen=True)
class LinkLibraries:
    """Link these files of the prefix into a folder that can go on the library path alone."""

    patterns: tuple[str, ...]
    # These get a link under the name that a linker looks for, which wheels leave out.
    unversioned: tuple[str, ...] = ()
    # If this names the folder of the wheels' nvcc, a CUDA_HOME is made for it.
    nvcc_folder: str = ""


@dataclass(frozen=True)
class CheckImports:
    frameworks: tuple[FrameworkCheck, ...]
    # The other distributions that were asked for, each with a module to import before it or "".
    distributions: tuple[tuple[str, str], ...]


Step = (
    MakeVenv
    | LinkConda
    | KeepToolchain
    | InstallFiles
    | InstallCommits
    | InstallLocal
    | Compile
    | LinkLibraries
    | CheckImports
)
S = TypeVar("S", bound=Step)


@dataclass(frozen=True)
class Selection:
    """This says which parts of an environment to install."""

    groups: tuple[str, ...] = ()
    has_project: bool = True
    # Leave out the project's own dependencies, unless a group needs them.
    has_only_groups: bool = False


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]

    def steps_of(self, kind: type[S]) -> list[S]:
        return [step for step in self.steps if isinstance(step, kind)]

    @property
    def conda(self) -> list[CondaPackage]:
        return [package for step in self.steps_of(LinkConda) for package in step.packages]

    @property
    def pypi(self) -> list[PypiPackage]:
        """These are the Python packages, in the order in which they are installed."""
        return [package for step in self.steps for package in pypi_of(step)]

    @property
    def compiled(self) -> list[PypiPackage]:
        return [step.package for step in self.steps_of(Compile)]

    @property
    def needs_build_script(self) -> bool:
        return bool(self.steps_of(Compile) or self.steps_of(KeepToolchain))


def pypi_of(step: Step) -> tuple[PypiPackage, ...]:
    """Return the Python packages that the step installs."""
    if isinstance(step, InstallFiles | InstallCommits | InstallLocal):
        return step.packages
    if isinstance(step, Compile):
        return (step.package,)
    return ()


def install_plan(environment: Environment, selection: Selection | None = None) -> Plan:
    """Return the steps that make a whole environment. By default it has no dependency group."""
    packages = _selected(environment, selection or Selection())
    steps: list[Step] = []
    if environment.conda:
        steps.append(LinkConda(environment.conda))
    else:
        steps.append(MakeVenv(environment.target.python))
    builds = environment.source_builds
    if builds and builds.keeps_toolchain:
        steps.append(KeepToolchain(builds.toolchain))
    steps += _package_steps(environment, packages)
    links = environment.library_links, environment.unversioned_links, environment.nvcc_folder
    if any(links):
        steps.append(LinkLibraries(*links))
    steps.append(_import_checks(environment, packages))
    return Plan(tuple(steps))


def group_plan(environment: Environment, group: str) -> Plan:
    """Return the steps that add a dependency group to an environment that is already installed."""
    packages = [package for package in environment.pypi if group in package.groups]
    return Plan(tuple(_package_steps(environment, packages)))


def whole_plan(environment: Environment) -> Plan:
    """Return the steps that install the environment with all of its groups."""
    return install_plan(environment, Selection(tuple(groups_of(environment))))


def groups_of(environment: Environment) -> list[str]:
    """Return the dependency groups that add a package."""
    return sorted({group for package in environment.pypi for group in package.groups})


def build_of(environment: Environment, package: PypiPackage) -> SourceBuild:
    """Return how the package is built. One with no entry is isolated, and gets no requirements."""
    builds = environment.source_builds.packages if environment.source_builds else ()
    for build in builds:
        if build.name == package.name:
            return build
    return SourceBuild(package.name)


def _selected(environment: Environment, selection: Selection) -> list[PypiPackage]:
    chosen = set(selection.groups)
    packages = [each for each in environment.pypi if not each.groups or chosen & set(each.groups)]
    if selection.has_only_groups:
        needed = _needed_by_groups(environment, packages, selection.groups)
        packages = [package for package in packages if package.name in needed]
    if not selection.has_project:
        packages = [package for package in packages if not package.is_project]
    return packages


def _needed_by_groups(
    environment: Environment, packages: list[PypiPackage], groups: Iterable[str]
) -> set[str]:
    from packaging.requirements import Requirement

    # conda's packages are always installed, and with them the wheels that they need.
    askers = {name for each in environment.conda for name in (each.name, *each.provides)}
    needed = {package.name for package in packages if package.groups}
    for group in groups:
        texts = environment.inputs.get("groups", {}).get(group, ())
        needed |= {canonicalize_name(Requirement(text).name) for text in texts}
        for entry in environment.inputs.get("framework", ()):
            if group in entry.get("groups", ()):
                checks = environment.framework_checks
                needed |= {check.package for check in checks if check.framework == entry["name"]}
    while True:
        reached = {each.name for each in packages if (needed | askers) & set(each.needed_by)}
        if reached <= needed:
            return needed
        needed |= reached


def _package_steps(environment: Environment, packages: list[PypiPackage]) -> Iterator[Step]:
    by_name = {package.name: package for package in packages}
    builds = environment.source_builds.packages if environment.source_builds else ()
    compiled = [build for build in builds if build.in_environment and build.name in by_name]
    compiled_names = {build.name for build in compiled}
    files, commits, local = [], [], []
    for package in packages:
        if package.name in compiled_names:
            continue
        if package.path:
            local.append(package)
        elif package.is_git:
            commits.append(package)
        else:
            files.append(package)
    if files:
        yield InstallFiles(tuple(files))
    if commits:
        yield InstallCommits(tuple(commits))
    if local:
        yield InstallLocal(tuple(local))
    # The lock lists a build after those that it may import.
    for build in compiled:
        yield Compile(by_name[build.name], build)


def _import_checks(environment: Environment, packages: list[PypiPackage]) -> CheckImports:
    installed = {each.name for each in packages} | {each.name for each in environment.conda}
    frameworks = [check for check in environment.framework_checks if check.package in installed]
    # An extension may count on torch having been imported, for its libraries.
    has_torch = any(check.framework == "torch" for check in frameworks)
    of_frameworks = {check.package for check in frameworks}
    of_frameworks |= {check.framework for check in frameworks}
    askers = {THE_SPEC, *(package.name for package in environment.pypi if package.is_project)}
    distributions: dict[str, str] = {}
    for conda in environment.conda:
        is_asked_for = THE_SPEC in conda.needed_by and conda.name not in ("python", "pip")
        if is_asked_for and conda.name not in of_frameworks:
            distributions |= dict.fromkeys(conda.provides, "")
    for package in packages:
        is_compiled = build_of(environment, package).in_environment
        is_asked_for = bool(askers & set(package.needed_by))
        # The project's own code is the user's to run.
        if package.is_project or package.name in of_frameworks:
            continue
        if is_asked_for or is_compiled:
            extends_torch = has_torch and (is_compiled or package.name in environment.extensions)
            distributions[package.name] = "torch" if extends_torch else ""
    return CheckImports(tuple(frameworks), tuple(sorted(distributions.items())))
