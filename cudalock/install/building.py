"""This module builds a lock's sdists, commits and folders, and stages what comes of them."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from cudalock.doctor.launching import gpus_of
from cudalock.errors import BadInput, CudalockError
from cudalock.files import sha256_of, taking_turns, write_atomically
from cudalock.findings import Code, error
from cudalock.formats.write import build_script
from cudalock.host import read_host
from cudalock.indexes.cache import cache_folder
from cudalock.install import built_wheels, conda_packages, local_trees
from cudalock.install.layout import Layout
from cudalock.install.staging import Stager
from cudalock.lockfile import TOOLCHAIN_FOLDER, Environment, PypiPackage
from cudalock.lockfile.plan import build_of
from cudalock.lockfile.source_builds import SourceBuild, SourceBuilds
from cudalock.manifests.catalog import Catalog

# The likeliest causes come first. Build tools end with errors of their own, which say little.
_CAUSES = (
    r"Killed|[Oo]ut of memory|No space left",
    r"\S+[:(]\d+\S* (fatal |catastrophic )?error\b|nvcc fatal|undefined reference|cannot find -l",
    r"^\s*(?!subprocess)[\w.]*(Error|Exception): ",
    r"(?i)\berror\b",
)


def is_wheel(package: PypiPackage) -> bool:
    return package.file.endswith(".whl")


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]


def local_path(package: PypiPackage, lock_folder: Path) -> Path:
    """Return a local package's folder, or its archive once the hash of that is checked."""
    path = (lock_folder / package.path).resolve()
    if not path.exists():
        fix = "Restore it, or take it out of the spec and run `cudalock resolve`."
        raise BadInput(f"{package.name} is to come from {path}, which does not exist", fix)
    if package.sha256 and sha256_of(path) != package.sha256:
        about = {"package": package, "required": package.sha256, "found": path}
        raise CudalockError([error(Code.HASH_MISMATCH, "download", **about)])
    return path


def identities_of(
    packages: Iterable[PypiPackage], environment: Environment, lock_folder: Path
) -> dict[str, str]:
    """Return for each package a value that changes whenever its installed files would."""
    return {package.name: _identity(package, environment, lock_folder) for package in packages}


def _identity(package: PypiPackage, environment: Environment, lock_folder: Path) -> str:
    source = package.sha256 or package.url
    if package.path and not package.sha256:
        tree = local_path(package, lock_folder)
        source = local_trees.fingerprint(tree, is_editable=package.is_editable)
    if is_wheel(package):
        return source
    build, target = build_of(environment, package), environment.target
    inputs = [each.sha256 for each in build.requires]
    if build.in_environment:
        inputs += [each.sha256 for each in environment.packages if each.in_stack]
    if build.gpus and environment.source_builds:
        inputs += [each.sha256 for each in environment.source_builds.toolchain]
    settings = package.is_editable, build.in_environment, build.gpus, build.variables
    return _digest(
        source, inputs, settings, target.python, target.platform, bool(environment.conda)
    )


@dataclass(frozen=True)
class Builder:
    environment: Environment
    lock_folder: Path
    identities: dict[str, str]
    stager: Stager
    variables: Mapping[str, str]

    @property
    def _layout(self) -> Layout:
        return self.stager.layout

    @property
    def _locked(self) -> SourceBuilds:
        return self.environment.source_builds or SourceBuilds()

    def _requirements_of(self, build: SourceBuild) -> list[Path]:
        local = [local_path(each, self.lock_folder) for each in build.requires if each.path]
        return local + self.stager.store.fetch_all([p for p in build.requires if not p.path])

    def fetch(self, package: PypiPackage) -> None:
        """Download all that the package's build will need."""
        if self._cached(package):
            return
        store, build = self.stager.store, build_of(self.environment, package)
        self._requirements_of(build)
        if build.gpus:
            store.fetch_all(self._locked.toolchain)
        if package.path:
            local_path(package, self.lock_folder)
        else:
            store.fetch(package)

    def stage(self, package: PypiPackage) -> Path:
        """Build the package unless its wheel is cached, and return the folder with its files."""
        if not package.is_editable:
            wheel = self._cached(package) or self._build_wheel(package)
            self._check_gpus(package, wheel)
            return self.stager.stage_files([wheel])
        tree, folder = local_path(package, self.lock_folder), self.stager.new_folder()
        with tempfile.TemporaryDirectory() as scratch:
            command = "pip", "install", "--prefix", folder, "--no-deps", "--editable", tree
            if toolchain := self._run(package, Path(scratch), *command):
                build_script.clean_tree(tree, toolchain)
        if build_of(self.environment, package).gpus:
            self._check_gpus(package, tree)
        return folder

    def _check_gpus(self, package: PypiPackage, built: Path) -> None:
        """Fail unless the result has code for the spec's GPUs, or else for one of this host's."""
        if self.environment.support is None:
            return
        named = self.environment.target.gpus
        gpus = named or gpus_of(Catalog(), read_host())
        lacking, present = build_script.gpus_lacking(build_script.binaries_of(built), gpus)
        # One of the host's cards may only drive the screen.
        if lacking and (named or len(lacking) == len(gpus)):
            about = {"package": package, "component": "gpu", "found": lacking, "required": present}
            raise CudalockError([error(Code.GPU_UNSUPPORTED, "built-without", **about)])

    def _cached(self, package: PypiPackage) -> Path | None:
        return built_wheels.cached_wheel(self.identities[package.name], self._layout.prefix)

    def _build_wheel(self, package: PypiPackage) -> Path:
        store = self.stager.store
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name).resolve()
            if package.is_git:
                source = store.unpack_commit(package, scratch / "source")
            elif package.path:
                source = local_path(package, self.lock_folder)
            else:
                source = store.fetch(package)
            command = "build", "--wheel", "--out-dir", scratch / "out", source
            toolchain = self._run(package, scratch, *command)
            (wheel,) = (scratch / "out").glob("*.whl")
            if toolchain:
                build_script.clean_wheel(wheel, toolchain)
            identity = self.identities[package.name]
            return built_wheels.keep_wheel(wheel, identity, self._layout.prefix)

    def _run(self, package: PypiPackage, scratch: Path, *command: str | Path) -> Path | None:
        """Run one of uv's commands that build, and return the toolchain that it used."""
        build, store, uv = build_of(self.environment, package), self.stager.store, self.stager.uv
        toolchain = self._toolchain() if build.gpus and self._locked.toolchain else None
        # With no index, and only these files to be found, nothing runs that the lock does not hash.
        locked = scratch / "locked"
        locked.mkdir()
        for path in self._requirements_of(build):
            shutil.copy(path, locked)
        options: list[str | Path] = ["--python", self._layout.python, "--no-sources"]
        options += ["--no-index", "--find-links", locked, "--cache-dir", scratch / "cache"]
        is_users_folder = bool(package.path) and not package.sha256
        variables = {**self.variables, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": locked.as_uri()}
        variables |= build_script.scratch_variables(scratch, is_users_folder=is_users_folder)
        if build.in_environment:
            requires = scratch / "requires"
            if build.requires:
                names = [each.name for each in build.requires]
                uv.run("pip", "install", *options, "--no-deps", "--target", requires, *names)
            prefix = self._layout.prefix
            variables = build_script.build_variables(variables, prefix, requires, toolchain)
            variables |= build.variables
            options.append("--no-build-isolation")
        store.progress(f"Building {package.name} {package.version}")
        done = uv.attempt(*command, *options, variables=variables)
        if done.returncode:
            raise _failure(package, done.stdout)
        return toolchain

    def _toolchain(self) -> Path:
        """Return a prefix with the locked nvcc. It is in the cache, unless the lock keeps it."""
        if self._locked.keeps_toolchain:
            return self._layout.prefix / TOOLCHAIN_FOLDER
        packages = self._locked.toolchain
        folder = cache_folder().resolve() / "toolchains" / _digest([p.sha256 for p in packages])
        with taking_turns(folder):
            tools = Layout(folder, self._layout.target)
            conda_packages.sync_tools(tools, packages, self.stager.store)
        return folder


def _failure(package: PypiPackage, output: str) -> CudalockError:
    log = cache_folder() / "build-logs" / f"{package.name}.log"
    write_atomically({log: output.encode()})
    unlocked = re.search(r"Because (\S+) was not found in the provided", " ".join(output.split()))
    if unlocked:
        about = {"package": package, "required": unlocked[1]}
        return CudalockError([error(Code.BUILD_FAILED, "unlocked-requirement", **about)])
    about = {"package": package, "why": cause_in(output), "log": log}
    return CudalockError([error(Code.BUILD_FAILED, "with-log", **about)])


def cause_in(log: str) -> str:
    """Return the few lines of a build's log that most likely say why it failed."""
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    for pattern in _CAUSES:
        # A compiler's command line can name -Werror, and is far longer than any message.
        if found := [line for line in lines if len(line) < 500 and re.search(pattern, line)]:
            return "\n".join(list(dict.fromkeys(found))[:3])
    return "\n".join(lines[-3:])
