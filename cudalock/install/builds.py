"""This module builds a lock's sdists, commits and folders, and keeps the wheels in the cache."""

import hashlib
import os
import re
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cudalock.errors import BadInput, CudalockError
from cudalock.files import taking_turns, write_atomically
from cudalock.findings import Code, error
from cudalock.formats.write import build_script
from cudalock.indexes.cache import cache_folder
from cudalock.indexes.uv import Uv
from cudalock.install import conda
from cudalock.install.state import Layout
from cudalock.install.store import Store, sha256_of
from cudalock.install.wheels import install_wheels
from cudalock.lockfile import TOOLCHAIN_FOLDER, Environment, PypiPackage
from cudalock.lockfile.source_builds import SourceBuild, SourceBuilds

# An editable package is built again only if one of these changes.
_BUILD_INPUT = re.compile(
    r"setup\.(py|cfg)|pyproject\.toml|CMakeLists\.txt|.*\.(c|cc|cpp|cuh?|h|hpp|pyx)"
)
# The likeliest causes come first. Build tools end with errors of their own, which say little.
_CAUSES = (
    r"Killed|[Oo]ut of memory|No space left",
    r"\S+[:(]\d+\S* (fatal |catastrophic )?error\b|nvcc fatal|undefined reference|cannot find -l",
    r"^\s*(?!subprocess)[\w.]*(Error|Exception): ",
    r"(?i)\berror\b",
)


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Builder:
    layout: Layout
    environment: Environment
    lock_folder: Path
    uv: Uv
    store: Store

    @cached_property
    def _locked(self) -> SourceBuilds:
        return self.environment.source_builds or SourceBuilds()

    def build_of(self, package: PypiPackage) -> SourceBuild:
        """A lock from before builds were locked has none, and gets an isolated one."""
        builds = (build for build in self._locked.packages if build.name == package.name)
        return next(builds, SourceBuild(package.name))

    def position(self, package: PypiPackage) -> tuple[bool, int]:
        """Builds that see the environment come last, in the lock's order."""
        build = self.build_of(package)
        return build.in_environment, (*self._locked.packages, build).index(build)

    def identity(self, package: PypiPackage) -> str:
        """Return a value that changes whenever the installed files would."""
        source: object = package.sha256 or package.url
        if package.path and not package.sha256:
            source = self._tree_state(package)
        if package.file.endswith(".whl"):
            return str(source)
        build, target = self.build_of(package), self.environment.target
        stack = [p.sha256 for p in self.environment.packages if p.in_stack and build.in_environment]
        tools = [p.sha256 for p in self._locked.toolchain if build.gpus]
        return _digest(
            source, package.is_editable, build, stack, tools, target.python, target.platform
        )

    def local_path(self, package: PypiPackage) -> Path:
        path = (self.lock_folder / package.path).resolve()
        if not path.exists():
            fix = "Restore it, or take it out of the spec and run `cudalock resolve`."
            raise BadInput(f"{package.name} is to come from {path}, which does not exist", fix)
        if package.sha256 and sha256_of(path) != package.sha256:
            about = {"package": package, "required": package.sha256, "found": path}
            raise CudalockError([error(Code.HASH_MISMATCH, "download", **about)])
        return path

    def _tree_state(self, package: PypiPackage) -> list[object]:
        from cudalock.indexes.pypi.source_trees import source_files

        tree = self.local_path(package)
        paths = [
            p
            for p in source_files(tree)
            if not package.is_editable or _BUILD_INPUT.fullmatch(p.name)
        ]
        return [tree, *((p, p.lstat().st_size, p.lstat().st_mtime_ns) for p in paths)]

    def install(self, package: PypiPackage) -> None:
        where = "--python", self.layout.python
        if package.is_editable:
            tree = self.local_path(package)
            command = "pip", "install", *where, "--no-deps", "--reinstall", "--editable", tree
            with tempfile.TemporaryDirectory() as scratch:
                if toolchain := self._run(package, Path(scratch), *command):
                    build_script.clean_tree(tree, toolchain)
        else:
            install_wheels(self.uv, self.store, where, [self._wheel(package)])

    def _wheel(self, package: PypiPackage) -> Path:
        home = cache_folder() / "built-wheels" / self.identity(package)
        if cached := next(home.glob("*.whl"), None):
            return cached
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name).resolve()
            if package.is_git:
                source = self.store.unpack_commit(package, scratch / "source")
            else:
                source = self.local_path(package) if package.path else self.store.fetch(package)
            where = "--python", self.layout.python, "--out-dir", scratch / "out"
            toolchain = self._run(package, scratch, "build", "--wheel", *where, source)
            (wheel,) = (scratch / "out").glob("*.whl")
            if toolchain:
                build_script.clean_wheel(wheel, toolchain)
            write_atomically({home / wheel.name: wheel.read_bytes()})
            return home / wheel.name

    def _run(self, package: PypiPackage, scratch: Path, *command: str | Path) -> Path | None:
        """Run one of uv's commands that build, and return the toolchain that it used."""
        build, variables = self.build_of(package), dict(os.environ)
        toolchain = self.toolchain() if build.gpus and self._locked.toolchain else None
        if build.in_environment:
            requires, prefix = scratch / "requires", self.layout.prefix
            where = "--python", self.layout.python, "--target", requires
            if build.requires:
                install_wheels(self.uv, self.store, where, build.requires)
            own = build.variables | {"PIP_NO_INDEX": "1"}
            variables = build_script.build_variables(own, prefix, requires, toolchain, scratch)
            options: list[str | Path] = ["--no-build-isolation"]
        else:
            pins = scratch / "constraints.txt"
            pins.write_text("".join(f"{p.name}=={p.version}\n" for p in build.requires), "utf-8")
            options = ["--build-constraints", pins, *["--no-index"] * self.store.is_offline]
            for path in self.store.fetch_all(build.requires):
                options += ["--find-links", path.parent]
        self.store.progress(f"Building {package.name} {package.version}")
        done = self.uv.attempt(*command, *options, variables=variables)
        if done.returncode:
            log = cache_folder() / "build-logs" / f"{package.name}.log"
            write_atomically({log: done.stdout.encode()})
            about = {"package": package, "why": cause_in(done.stdout), "log": log}
            raise CudalockError([error(Code.BUILD_FAILED, "with-log", **about)])
        return toolchain

    def toolchain(self) -> Path:
        """Return a prefix with the locked nvcc. It is in the cache, unless the lock keeps it."""
        packages = self._locked.toolchain
        folder = cache_folder().resolve() / "toolchains" / _digest([p.sha256 for p in packages])
        if self._locked.keeps_toolchain:
            folder = self.layout.prefix / TOOLCHAIN_FOLDER
        with taking_turns(folder):
            conda.sync(folder, packages, self.store)
        return folder


def cause_in(log: str) -> str:
    """Return the few lines of a build's log that most likely say why it failed."""
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    for pattern in _CAUSES:
        # A compiler's command line can name -Werror, and is far longer than any message.
        if found := [line for line in lines if len(line) < 500 and re.search(pattern, line)]:
            return "\n".join(list(dict.fromkeys(found))[:3])
    return "\n".join(lines[-3:])
