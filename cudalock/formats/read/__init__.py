"""This package reads environment files. Nothing that a file names is contacted or run."""

import re
from pathlib import Path

from cudalock import lockfile
from cudalock.formats.read import (
    conda_locks,
    dockerfile,
    environment_yml,
    own_lock,
    pixi_toml,
    poetry_lock,
    pylock,
    pyproject,
    reports,
    requirements,
    setup_py,
    uv_lock,
)
from cudalock.formats.read.documents import Document, bad_file, load
from cudalock.formats.read.listing import Listing, parse_marker

_FORMATS = "`cudalock check --help` lists the formats."
_TOML = re.compile(r"(?m)^(\[\[?[a-z][\w.-]*\]\]?[ \t]*$|[a-z-]+ = [\"\[])")
_YAML = re.compile(
    r"""(?im)^[ {]*["']?(dependencies|package|environments|channels)["']? *:(\s|$)"""
)
_SCRIPTS = ".sh", ".def", ".py"


def read(path: Path) -> list[list[Listing]]:
    """Return the file's environments; then, for a file that cudalock rendered, its lock's."""
    document = load(path / lockfile.LOCK_NAME if (path / lockfile.LOCK_NAME).is_file() else path)
    try:
        listings = _by_content(document) or [Listing(document.name)]
        for marker in {marker for listing in listings for marker in listing.markers()} - {""}:
            parse_marker(marker)
    except ValueError as error:
        # From packaging, about a marker, name or version that the file's own tool would refuse.
        problem = str(error).partition("\n")[0]
        raise bad_file(document.at(), f"cannot be read: {problem}", "Correct it.") from None
    origin = own_lock.rendered_from(document)
    return [listings, [origin]] if origin else [listings]


def _by_content(document: Document) -> list[Listing]:
    """Names are only hints: output is saved under any name."""
    if document.path.name in setup_py.NAMES:
        return setup_py.read(document)
    if dockerfile.is_dockerfile(document):
        return dockerfile.read(document, _for_conda)
    if reports.is_collect_env(document):
        return reports.read_collect_env(document)
    # A lock's folder has these too, and a check of all its files must pass over them.
    is_script = document.path.suffix in _SCRIPTS and lockfile.MARK in document.lines[0]
    if is_script or document.path.name == ".gitattributes":
        return []
    if document.path.suffix.lower() == ".toml" or _TOML.search(document.text):
        return _from_toml(document)
    return _from_conda(document) or requirements.read(document)


def _for_conda(document: Document) -> list[Listing]:
    """conda's --file also takes a plain list of match specs."""
    specs = [re.sub(r"#.*", "", line).strip() for line in document.lines]
    return _from_conda(document) or environment_yml.read(document, {"dependencies": specs})


def _from_conda(document: Document) -> list[Listing]:
    text = document.text
    if re.search(r"(?im)^[ \t]*@EXPLICIT", text):
        return conda_locks.read_explicit(document)
    if re.match(r"\s*\[\s*\{", text):
        return reports.read_json(document, document.yaml())
    if document.path.suffix.lower() in (".yml", ".yaml") or _YAML.search(text):
        value = document.yaml()
        keys = {key.lower() for key in value} if isinstance(value, dict) else set()
        if "dependencies" in keys:
            return environment_yml.read(document, value)
        if "environments" in keys:
            return conda_locks.read_pixi(document, value) or [Listing(document.name)]
        if "package" in keys:
            return conda_locks.read_conda_lock(document, value) or [Listing(document.name)]
        raise bad_file(document.at(), "this YAML file has no `dependencies`", _FORMATS)
    return reports.read_table(document) if reports.is_table(document) else []


def _from_toml(document: Document) -> list[Listing]:
    table = document.toml()
    if "format" in table and "environments" in table:
        return own_lock.read(document)
    if "lock-version" in table:
        return pylock.read(document, table)
    if pixi_toml.is_manifest(table):
        return pixi_toml.read(document, table) or [Listing(document.name)]
    if isinstance(table.get("version"), int):
        return uv_lock.read(document, table)
    if "package" in table and "lock_version" not in str(table.get("metadata")):
        return poetry_lock.read(document, {"metadata": {}} | table)
    if table.keys() & {"project", "tool", "dependency-groups", "build-system"} and (
        "dependencies" not in table
    ):
        return pyproject.read(document, table)
    fix = "It looks like a spec: run `cudalock resolve`." if "python" in table else _FORMATS
    raise bad_file(document.at(), "not a TOML file that `check` reads", fix)
