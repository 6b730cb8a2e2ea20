"""This module renders the requirements files, constraints.txt and pylock.toml."""

import shlex
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING
from urllib.parse import parse_qs

import tomli_w
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from cudalock.formats.write.local_paths import path_of
from cudalock.indexes.redaction import VARIABLE
from cudalock.lockfile import Environment, PypiPackage
from cudalock.lockfile.plan import (
    InstallCommits,
    InstallLocal,
    Plan,
    build_of,
    group_plan,
    groups_of,
    install_plan,
    whole_plan,
)
from cudalock.model import series_of

if TYPE_CHECKING:
    from packaging.pylock import Package

REQUIREMENTS = "requirements.txt"
GIT_REQUIREMENTS = "requirements-git.txt"
LOCAL_REQUIREMENTS = "requirements-local.txt"
BUILD_SCRIPT = "build.py"
# No platform has this name, so installers skip the pin and print the marker as their reason.
_LEFT_TO_THE_SCRIPT = f'sys_platform == "left to {BUILD_SCRIPT}"'
_PLATFORM_MARKERS = {
    "linux-64": "sys_platform == 'linux' and platform_machine == 'x86_64'",
    "linux-aarch64": "sys_platform == 'linux' and platform_machine == 'aarch64'",
    "win-64": "sys_platform == 'win32' and platform_machine == 'AMD64'",
    "osx-arm64": "sys_platform == 'darwin' and platform_machine == 'arm64'",
}


def lines(texts: Iterable[str]) -> str:
    return "".join(f"{text}\n" for text in texts)


def spaced(texts: Iterable[str]) -> str:
    """Return the pins with a blank line between them, without which git cannot merge neighbours."""
    return "\n".join(f"{text}\n" for text in texts)


def variables_in(texts: Iterable[str]) -> list[str]:
    """List the variables that stand for secrets in these addresses."""
    return sorted(set(VARIABLE.findall(" ".join(texts))))


def pip_variables(environment: Environment) -> list[str]:
    """List the variables that pip needs to install the environment."""
    urls = (package.url for package in environment.pypi if package.by_url)
    return variables_in((environment.index_url, *urls))


def group_file(name: str, group: str) -> str:
    """Name a group's counterpart of a requirements file, such as requirements.dev.txt."""
    return f"{name.removesuffix('.txt')}.{group}.txt" if group else name


def pin(package: PypiPackage) -> str:
    name = f"{package.name}[{','.join(package.extras)}]" if package.extras else package.name
    if package.by_url and package.url:
        return f"{name} @ {package.url}"
    return f"{name}=={package.version}"


def without_address(packages: Iterable[PypiPackage]) -> list[str]:
    """Name the packages whose address only one person's settings have."""
    return [package.name for package in packages if package.follows_settings and not package.url]


def index_option(environment: Environment) -> list[str]:
    return [f"--index-url {environment.index_url}"] if environment.index_url else []


def local_line(environment: Environment, package: PypiPackage) -> str:
    folder = path_of(environment, package)
    # Installers split an option's line as a shell would, and take any other line whole.
    return f"-e {shlex.quote(folder)}" if package.is_editable else folder


def hashed(environment: Environment, packages: Iterable[PypiPackage]) -> str:
    """Return a requirements file for those of the packages that have an address and a hash."""

    def entry(package: PypiPackage) -> str:
        is_compiled = build_of(environment, package).in_environment
        marker = f" ; {_LEFT_TO_THE_SCRIPT}" if is_compiled else ""
        return f"{pin(package)}{marker} \\\n    --hash=sha256:{package.sha256}"

    files = (package for package in packages if not (package.is_git or package.path))
    return spaced((*index_option(environment), *map(entry, files)))


def requirements_files(environment: Environment, group: str = "") -> dict[str, str]:
    """Return the files of one group by name, in the order in which they are installed.

    Commits and folders have files of their own, since pip cannot check a hash of either.
    """
    plan = group_plan(environment, group) if group else install_plan(environment)
    commits = [package for step in plan.steps_of(InstallCommits) for package in step.packages]
    on_disk = [package for step in plan.steps_of(InstallLocal) for package in step.packages]
    local = lines(local_line(environment, package) for package in on_disk)
    base = f"-r {REQUIREMENTS}\n" if group else ""
    texts = {
        REQUIREMENTS: base + hashed(environment, plan.pypi),
        GIT_REQUIREMENTS: spaced(map(pin, commits)),
        LOCAL_REQUIREMENTS: local and f"# Install it from this folder, with --no-deps.\n{local}",
    }
    return {
        group_file(name, group): text
        for name, text in texts.items()
        if text or name == REQUIREMENTS
    }


def constraints(environment: Environment) -> str:
    versions = {name: v for package in environment.conda for name, v in package.provides.items()}
    # A local package's version changes as its author works.
    versions |= {package.name: package.version for package in environment.pypi if not package.path}
    installed = spaced(f"{name}=={versions[name]}" for name in sorted(versions))
    sections = {
        "What is installed.": installed.splitlines(),
        "What would fit, if it is added.": environment.bounds,
        "What would bring a second copy of a library, or another CUDA.": [
            f"{name}<0" for name in environment.bans
        ],
    }
    return "".join(lines(("", f"# {title}", *body)) for title, body in sections.items() if body)


def pylock(environment: Environment) -> str | None:
    """Render PEP 751's file, which has no place for conda packages or for variables."""
    if environment.conda or variables_in(package.url for package in environment.pypi):
        return None
    if without_address(environment.pypi):
        return None
    from packaging.pylock import Pylock

    target, plan = environment.target, whole_plan(environment)
    document = Pylock(
        lock_version=Version("1.0"),
        requires_python=SpecifierSet(f"=={series_of(target.python)}.*"),
        dependency_groups=groups_of(environment) or None,
        created_by="cudalock",
        packages=[
            replace(_pylock_entry(environment, package), marker=_group_marker(package))
            for package in environment.pypi
            if package not in plan.compiled
        ],
    )
    # A Marker would print with double quotes, which TOML then has to escape.
    head = {"lock-version": "", "environments": [_PLATFORM_MARKERS[target.platform]]}
    return lines(build_advice(plan)) + tomli_w.dumps({**head, **document.to_dict()})


def build_advice(plan: Plan) -> list[str]:
    """Return a comment for each run of build.py that the plan's compiled packages need."""
    by_group: dict[str, list[str]] = {}
    for package in plan.compiled:
        for group in package.groups or ("",):
            by_group.setdefault(group, []).append(package.name)
    advice = []
    for group, names in by_group.items():
        command = f"{BUILD_SCRIPT} --group {group}" if group else BUILD_SCRIPT
        advice.append(f"# Afterwards, run {command} in the environment for {', '.join(names)}.")
    return advice


def _group_marker(package: PypiPackage) -> Marker | None:
    tests = (f"'{group}' in dependency_groups" for group in package.groups)
    return Marker(" or ".join(tests)) if package.groups else None


def _pylock_entry(environment: Environment, package: PypiPackage) -> "Package":
    from packaging.pylock import (
        Package,
        PackageArchive,
        PackageDirectory,
        PackageSdist,
        PackageVcs,
        PackageWheel,
    )

    name, url = canonicalize_name(package.name), package.url
    if package.path:
        path = path_of(environment, package)
        if package.sha256:
            archive = PackageArchive(path=path, hashes={"sha256": package.sha256})
            return Package(name=name, archive=archive)
        directory = PackageDirectory(path=path, editable=package.is_editable)
        return Package(name=name, directory=directory)
    if package.is_git:
        address, _, fragment = url.removeprefix("git+").partition("#")
        url, _, commit = address.rpartition("@")
        within = next(iter(parse_qs(fragment).get("subdirectory", ())), None)
        vcs = PackageVcs(type="git", url=url, commit_id=commit, subdirectory=within)
        return Package(name=name, vcs=vcs)
    version, hashes, size = Version(package.version), {"sha256": package.sha256}, package.size
    if package.file.endswith(".whl"):
        wheel = PackageWheel(name=package.file, url=url, size=size or None, hashes=hashes)
        return Package(name=name, version=version, wheels=[wheel])
    if package.by_url:
        # An archive at a URL need not have the name of an sdist.
        archive = PackageArchive(url=url, size=size or None, hashes=hashes)
        return Package(name=name, version=version, archive=archive)
    sdist = PackageSdist(name=package.file, url=url, size=size or None, hashes=hashes)
    return Package(name=name, version=version, sdist=sdist)
