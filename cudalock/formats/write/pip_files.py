"""This module renders requirements.txt, constraints.txt and pylock.toml."""

from collections.abc import Iterable
from typing import TYPE_CHECKING
from urllib.parse import parse_qs

import tomli_w
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from cudalock.indexes.redaction import VARIABLE
from cudalock.lockfile import Environment, PypiPackage
from cudalock.model import series_of

if TYPE_CHECKING:
    from packaging.pylock import Package

REQUIREMENTS = "requirements.txt"
GIT_REQUIREMENTS = "requirements-git.txt"
_PLATFORM_MARKERS = {
    "linux-64": "sys_platform == 'linux' and platform_machine == 'x86_64'",
    "linux-aarch64": "sys_platform == 'linux' and platform_machine == 'aarch64'",
    "win-64": "sys_platform == 'win32' and platform_machine == 'AMD64'",
    "osx-arm64": "sys_platform == 'darwin' and platform_machine == 'arm64'",
}


def lines(texts: Iterable[str]) -> str:
    return "".join(f"{text}\n" for text in texts)


def variables_in(texts: Iterable[str]) -> list[str]:
    """List the variables that stand for secrets in these addresses."""
    return sorted(set(VARIABLE.findall(" ".join(texts))))


def pip_variables(environment: Environment) -> list[str]:
    """List the variables that pip needs to install the environment."""
    urls = (package.url for package in environment.pypi if package.by_url)
    return variables_in((environment.index_url, *urls))


def pin(package: PypiPackage) -> str:
    name = f"{package.name}[{','.join(package.extras)}]" if package.extras else package.name
    return f"{name} @ {package.url}" if package.by_url else f"{name}=={package.version}"


def index_option(environment: Environment) -> list[str]:
    return [f"--index-url {environment.index_url}"] if environment.index_url else []


def hashed(environment: Environment, packages: Iterable[PypiPackage]) -> str:
    entries = (f"{pin(p)} \\\n    --hash=sha256:{p.sha256}" for p in packages if not p.is_git)
    return lines((*index_option(environment), *entries))


def requirements(environment: Environment) -> str:
    return hashed(environment, environment.pypi)


def git_requirements(environment: Environment) -> str | None:
    """List git requirements apart from the others, since pip cannot check a commit's hash."""
    return lines(pin(package) for package in environment.pypi if package.is_git) or None


def constraints(environment: Environment) -> str:
    versions = {name: v for package in environment.conda for name, v in package.provides.items()}
    versions |= {package.name: package.version for package in environment.pypi}
    sections = {
        "What is installed.": [f"{name}=={versions[name]}" for name in sorted(versions)],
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
    from packaging.pylock import Pylock

    target = environment.target
    document = Pylock(
        lock_version=Version("1.0"),
        requires_python=SpecifierSet(f"=={series_of(target.python)}.*"),
        created_by="cudalock",
        packages=[_pylock_entry(package) for package in environment.pypi],
    )
    # A Marker would print with double quotes, which TOML then has to escape.
    head = {"lock-version": "", "environments": [_PLATFORM_MARKERS[target.platform]]}
    return tomli_w.dumps({**head, **document.to_dict()})


def _pylock_entry(package: PypiPackage) -> "Package":
    from packaging.pylock import Package, PackageArchive, PackageSdist, PackageVcs, PackageWheel

    name, url = canonicalize_name(package.name), package.url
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
