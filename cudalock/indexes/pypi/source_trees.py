"""This module reads the metadata of source releases. Only `built_metadata` runs their code."""

import ast
import configparser
import os
import re
import subprocess
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

import msgspec
import tomli
from msgspec.structs import replace
from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cudalock.errors import NetworkError, Unsatisfiable
from cudalock.findings import Code, worded
from cudalock.indexes.http import Http
from cudalock.indexes.pypi.metadata import UNKNOWN, Metadata, parse_metadata
from cudalock.indexes.pypi.pages import File
from cudalock.indexes.remote_zip import MEMBER_LIMIT
from cudalock.model import numbers

if TYPE_CHECKING:
    from pyproject_hooks import SubprocessRunner

_METADATA_FILE = re.compile(
    r"PKG-INFO|pyproject\.toml|setup\.(py|cfg)|CMakeLists\.txt|meson\.build|.*\.cu"
    r"|([^/]+/){0,2}[^/]+\.egg-info/(PKG-INFO|requires\.txt)"
)
_NATIVE_SOURCE = re.compile(
    r"(?!(.*/)?(tests?|testing|examples?|docs?|benchmarks?)/).*\.(c|cc|cpp|cxx|cu|pyx|rs|f|f90)"
)
_BUILDS_AN_EXTENSION = re.compile(rb"ext_modules|ext-modules|Extension\(|cythonize|cffi_modules")
_NATIVE_BUILDERS = re.compile(r"(?i)cython|maturin|meson|scikit.build|setuptools.rust|\w+bind")
_LEFT_BY_TOOLS = re.compile(r"\..*|build|dist|__pycache__|node_modules|.*\.egg-info")
_SETUP_REQUIRES = re.compile(
    r"""(?i)\bsetup_requires['"]?\s*[=:]\s*(\[(?:[^][]|\[\w+\])*\]|"[^"]*"|'[^']*')"""
)
_BUILD_SCRIPTS = ("setup.py", "CMakeLists.txt", "meson.build")


class _Project(msgspec.Struct, rename="kebab"):
    name: str
    version: str = ""
    requires_python: str = ""
    dynamic: list[str] = []
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}


class _BuildSystem(msgspec.Struct, rename="kebab"):
    """The default is the one that PEP 517 gives a project which states none."""

    requires: tuple[str, ...] = ("setuptools>=40.8.0",)


def sdist_metadata(
    http: Http,
    project: str,
    file: File,
    *,
    may_build: bool,
    runner: "SubprocessRunner | None" = None,
) -> Metadata:
    with tempfile.TemporaryFile() as download:
        http.download(file.url, download, file.sha256)
        try:
            metadata = archived_metadata(project, download, file.name)
            if metadata.known or not may_build:
                return metadata
            with tempfile.TemporaryDirectory() as folder:
                _unpack(download, file.name, folder)
                return built_metadata(project, next(Path(folder).iterdir()), runner)
        except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
            raise NetworkError(f"{file.url} is not a sound archive: {error}") from None


def archived_metadata(project: str, archive: IO[bytes], file_name: str) -> Metadata:
    files = dict(_metadata_files(archive, file_name))
    return with_build_system(static_metadata(project, files), files)


def with_build_system(metadata: Metadata, files: Mapping[str, bytes]) -> Metadata:
    try:
        pyproject = tomli.loads(files.get("pyproject.toml", b"").decode("utf-8-sig"))
        system = msgspec.convert(pyproject.get("build-system", {}), _BuildSystem)
    except (ValueError, msgspec.ValidationError):
        system = _BuildSystem()
    script = files.get("setup.py", b"").decode(errors="replace")
    against = set(re.findall(r"(?m)^\s*(?:from|import) (torch|tensorflow)\b", script))
    # With no build script, CUDA source is only data that the package compiles when it runs.
    if files.keys() & _BUILD_SCRIPTS and any(name.endswith(".cu") for name in files):
        against.add("cuda")
    requires = (*system.requires, *_setup_requires(script, files.get("setup.cfg", b"")))
    # A pure package may hold C as data, so something must also be set to compile it.
    is_built = any(map(_NATIVE_BUILDERS.match, requires))
    is_built |= any(map(_BUILDS_AN_EXTENSION.search, files.values()))
    is_built |= b"build_ext" in files.get("setup.py", b"")
    return replace(
        metadata,
        build_requires=requires,
        builds_against=tuple(sorted(against)),
        has_native_source=is_built and any(map(_NATIVE_SOURCE.fullmatch, files)),
    )


def _setup_requires(script: str, settings: bytes) -> list[str]:
    """Return the build requirements that setup.py and setup.cfg write out for setuptools."""
    texts: list[str] = []
    for listed in _SETUP_REQUIRES.findall(script):
        with suppress(SyntaxError, ValueError):
            value = ast.literal_eval(listed)
            texts += [value] if isinstance(value, str) else value
    parser = configparser.RawConfigParser()
    with suppress(configparser.Error):
        parser.read_string(settings.decode("utf-8-sig", "replace"))
    texts += parser.get("options", "setup_requires", fallback="").splitlines()
    valid = []
    for text in texts:
        with suppress(InvalidRequirement):
            valid.append(str(Requirement(str(text))))
    return valid


def tree_files(tree: Path) -> dict[str, bytes]:
    """Return the files of a source tree that tell what it is and how it is built."""
    paths = (tree / name for name in ("PKG-INFO", "pyproject.toml", "setup.cfg", *_BUILD_SCRIPTS))
    files = {path.name: path.read_bytes() for path in paths if path.is_file()}
    kernels = (path for path in source_files(tree) if path.suffix == ".cu")
    first = next(kernels, None) if files.keys() & _BUILD_SCRIPTS else None
    return files | ({first.name: b""} if first else {})


def source_files(tree: Path) -> Iterator[Path]:
    """Yield a tree's files, less those of environments, locks, tools and earlier builds."""
    for folder, folders, names in os.walk(tree):
        if folder != str(tree) and (
            {"pyvenv.cfg", "cudalock.lock"} & {*names} or "conda-meta" in folders
        ):
            folders.clear()
            continue
        folders[:] = sorted(f for f in folders if not _LEFT_BY_TOOLS.fullmatch(f))
        yield from (Path(folder, name) for name in sorted(names))


def tree_metadata(project: str, tree: Path, *, may_build: bool) -> Metadata:
    files = tree_files(tree)
    metadata = with_build_system(static_metadata(project, files), files)
    is_stated = metadata.known and metadata.version
    return built_metadata(project, tree) if may_build and not is_stated else metadata


def _metadata_files(download: IO[bytes], file_name: str) -> Iterator[tuple[str, bytes]]:
    def wanted(name: str, size: int) -> bool:
        return size <= MEMBER_LIMIT and bool(_METADATA_FILE.fullmatch(inner(name)))

    def inner(name: str) -> str:
        return name.removeprefix("./").partition("/")[2]

    if file_name.endswith(".zip"):
        with zipfile.ZipFile(download) as zipped:
            for entry in zipped.infolist():
                if wanted(entry.filename, entry.file_size):
                    yield inner(entry.filename), zipped.read(entry)
                elif _NATIVE_SOURCE.fullmatch(inner(entry.filename)):
                    yield inner(entry.filename), b""
        return
    with tarfile.open(fileobj=download) as tar:
        for member in tar:
            is_wanted = member.isfile() and wanted(member.name, member.size)
            if is_wanted and (content := tar.extractfile(member)):
                yield inner(member.name), content.read()
            elif _NATIVE_SOURCE.fullmatch(inner(member.name)):
                yield inner(member.name), b""


def _unpack(download: IO[bytes], file_name: str, folder: str) -> None:
    download.seek(0)
    if file_name.endswith(".zip"):
        with zipfile.ZipFile(download) as zipped:
            zipped.extractall(folder)
    else:
        with tarfile.open(fileobj=download) as tar:
            tar.extractall(folder, filter="data")


def static_metadata(project: str, files: Mapping[str, bytes]) -> Metadata:
    """Read the dependencies from the most binding file that states them."""
    pkg_info = parse_metadata(files.get("PKG-INFO", b""))
    fields, _ = parse_email(files.get("PKG-INFO", b""))
    dynamic = {name.lower() for name in fields.get("dynamic", ())}
    if numbers(fields.get("metadata_version", "")) >= (2, 2) and "requires-dist" not in dynamic:
        return pkg_info
    declared = _pyproject_metadata(files.get("pyproject.toml", b""))
    if declared.known:
        return replace(declared, version=declared.version or pkg_info.version)
    if "requires-dist" in dynamic:
        # What PKG-INFO and the egg-info list then holds only for the machine that made them.
        return replace(pkg_info, known=False)
    if pkg_info.requires:
        return pkg_info
    for path in sorted(files, key=len):
        folder = path.rpartition("/")[0]
        if canonicalize_name(folder.rpartition("/")[2]) == f"{project}-egg-info":
            requires, extras = _egg_requires(files.get(f"{folder}/requires.txt", b""))
            return Metadata(pkg_info.version, requires, extras, pkg_info.requires_python)
    return UNKNOWN


def _pyproject_metadata(text: bytes) -> Metadata:
    try:
        project = msgspec.convert(tomli.loads(text.decode("utf-8-sig")).get("project"), _Project)
    except (ValueError, msgspec.ValidationError):
        return UNKNOWN
    if {"dependencies", "optional-dependencies"} & set(project.dynamic):
        return UNKNOWN
    optional = project.optional_dependencies
    by_extra = (_under(line, extra, "") for extra in optional for line in optional[extra])
    requires, extras = (*project.dependencies, *by_extra), tuple(map(canonicalize_name, optional))
    return Metadata(project.version, requires, extras, project.requires_python)


def _egg_requires(text: bytes) -> tuple[tuple[str, ...], tuple[str, ...]]:
    requires, extras = [], []
    extra = marker = ""
    for line in map(str.strip, text.decode(errors="replace").splitlines()):
        if line.startswith("["):
            extra, _, marker = line.strip("[]").partition(":")
            if extra:
                extras.append(canonicalize_name(extra))
        elif line and not line.startswith("#"):
            requires.append(_under(line, extra, marker))
    return tuple(requires), tuple(extras)


def _under(requirement: str, extra: str, marker: str) -> str:
    """Make the requirement conditional on an extra and a marker, besides its own marker."""
    base, _, own = requirement.partition(";")
    conditions = [f"({part})" for part in (own, marker) if part.strip()]
    if extra:
        conditions.append(f'extra == "{extra}"')
    return f"{base} ; {' and '.join(conditions)}" if conditions else base


def built_metadata(project: str, tree: Path, runner: "SubprocessRunner | None" = None) -> Metadata:
    """Ask the package's build backend, in a throw-away environment on this host."""
    import build
    from build.env import DefaultIsolatedEnv
    from pyproject_hooks import quiet_subprocess_runner

    try:
        with DefaultIsolatedEnv() as env, tempfile.TemporaryDirectory() as output:
            builder = build.ProjectBuilder.from_isolated_env(
                env, tree, runner=runner or quiet_subprocess_runner
            )
            env.install(builder.build_system_requires)
            env.install(builder.get_requires_for_build("wheel"))
            found = parse_metadata(Path(builder.metadata_path(output), "METADATA").read_bytes())
            return with_build_system(found, tree_files(tree))
    except (build.BuildException, build.BuildBackendException, subprocess.SubprocessError) as error:
        raise Unsatisfiable(
            [worded("error", Code.UNKNOWN_METADATA, "build-failed", package=project, why=error)]
        ) from None
