"""This module reads the name, version and dependencies of a local package, and runs no code."""

import ast
import configparser
import hashlib
import re
import tarfile
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from packaging.utils import canonicalize_name

from cudalock.errors import BadInput
from cudalock.findings import Code
from cudalock.spec.location import PYPROJECT
from cudalock.spec.pyproject import ProjectFile

_BUILD_FILES = (PYPROJECT, "setup.py", "setup.cfg")
_ARCHIVE = re.compile(r"(.+?)-\d.*\.(whl|tar\.gz|zip)")


@dataclass(frozen=True)
class Declaration:
    """This is what a package's files state. Whatever they leave to code is empty or None."""

    name: str = ""
    version: str = ""
    requires_python: str = ""
    dependencies: tuple[str, ...] | None = None
    extras: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # This is the hash of an archive, or of the files whose code gives the dependencies.
    sha256: str = ""


def is_package(path: Path) -> bool:
    if path.is_file():
        return bool(_ARCHIVE.fullmatch(path.name))
    return any((path / name).is_file() for name in _BUILD_FILES)


def stated_name(path: Path) -> str:
    """Return the name of the package at the path, or "" if there is none or only its code tells."""
    if not is_package(path):
        return ""
    if path.is_file():
        return canonicalize_name(_ARCHIVE.sub(r"\1", path.name))
    return declaration(ProjectFile(path / PYPROJECT)).name


def declaration(file: ProjectFile) -> Declaration:
    project, extras = file.project, file.extras()
    dependencies = None if extras is None else file.dependencies()
    found = Declaration(
        file.name, project.version, project.requires_python, dependencies, extras or {}
    )
    if not file.name:
        found = _from_setuptools(file.folder)
    if found.dependencies is not None:
        return found
    paths = [file.folder / name for name in _BUILD_FILES]
    paths += sorted(file.folder.glob("requirements*.txt"))
    # git may check the files out with either kind of line end.
    lines = [line for path in paths if path.is_file() for line in path.read_bytes().splitlines()]
    sha256 = hashlib.sha256(b"\n".join(lines)).hexdigest()
    return Declaration(found.name, found.version, sha256=sha256)


def archive_declaration(path: Path) -> Declaration:
    from cudalock.indexes.pypi.metadata import archive_metadata
    from cudalock.indexes.pypi.source_trees import archived_metadata

    name = stated_name(path)
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        file.seek(0)
        try:
            if path.suffix == ".whl":
                metadata = archive_metadata(zipfile.ZipFile(file))
            else:
                metadata = archived_metadata(name, file, path.name)
        except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
            raise BadInput(f"{path} is not a sound archive: {error}", code=Code.BAD_SPEC) from None
    requires = metadata.requires if metadata.known else None
    extras: dict[str, tuple[str, ...]] = dict.fromkeys(metadata.extras, ())
    return Declaration(name, metadata.version, metadata.requires_python, requires, extras, sha256)


class _Setup(msgspec.Struct):
    install_requires: str | tuple[str, ...] = ()
    extras_require: dict[str, str | tuple[str, ...]] = {}


def setup_options(folder: Path) -> dict[str, Any]:
    """Read setup.cfg, and the arguments of setup() that are written out as literals.

    An argument that only code can give is None, and "**" stands for any that are unseen.
    """
    try:
        return _setup_cfg(folder / "setup.cfg") | _setup_arguments(folder / "setup.py")
    except (SyntaxError, ValueError, configparser.Error):
        return {"**": None}


def _from_setuptools(folder: Path) -> Declaration:
    given = setup_options(folder)
    name, version, python = (
        value if isinstance(value := given.get(key), str) and ":" not in value else ""
        for key in ("name", "version", "python_requires")
    )
    unknown = Declaration(canonicalize_name(name), version)
    try:
        setup = msgspec.convert(given, _Setup)
    except msgspec.ValidationError:
        return unknown
    lists = {"": setup.install_requires} | setup.extras_require
    texts = {
        key: value if isinstance(value, str) else "\n".join(value) for key, value in lists.items()
    }
    # A key such as "gpu:sys_platform=='linux'", "file:" and pbr all leave something to setuptools.
    if (
        not name
        or {"**", "pbr"} & set(given)
        or any(":" in key or text.startswith("file:") for key, text in texts.items())
    ):
        return unknown
    lines = {key: tuple(re.findall(r"(?m)^\s*([^#\s].*?)(?: +#.*)?$", texts[key])) for key in texts}
    extras: dict[str, tuple[str, ...]] = {
        canonicalize_name(key): lines[key] for key in lines if key
    }
    return Declaration(unknown.name, version, python, lines[""], extras)


def _setup_cfg(path: Path) -> dict[str, Any]:
    parser = configparser.RawConfigParser()
    parser.read(path, encoding="utf-8-sig")
    sections = {name: dict(parser.items(name)) for name in parser.sections()}
    given = sections.get("metadata", {}) | sections.get("options", {})
    extras = {"extras_require": sections.get("options.extras_require", {})}
    return {key.replace("-", "_"): value for key, value in given.items()} | extras


def _setup_arguments(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    tree = ast.parse(path.read_bytes())
    calls = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("setup", "setuptools.setup")
    ]
    if len(calls) != 1:
        return {"**": None}
    return {each.arg or "**": _literal(each.value, tree) for each in calls[0].keywords}


def _literal(node: ast.expr, tree: ast.Module) -> Any:
    if isinstance(node, ast.Name):
        node = _only_value_of(node.id, tree) or node
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return None


def _only_value_of(name: str, tree: ast.Module) -> ast.expr | None:
    """Return what a name is set to at the top, if nothing but setup() then touches it."""
    if sum(isinstance(node, ast.Name) and node.id == name for node in ast.walk(tree)) != 2:
        return None
    for node in tree.body:
        if isinstance(node, ast.Assign) and list(map(ast.unparse, node.targets)) == [name]:
            return node.value
    return None
