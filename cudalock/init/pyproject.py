"""This module adds a [tool.cudalock] table to a project's pyproject.toml."""

from pathlib import Path

import tomli

from cudalock.errors import BadInput
from cudalock.files import write_atomically
from cudalock.findings import Code
from cudalock.formats.read.documents import load
from cudalock.init import stack
from cudalock.init.conversion import choose_environment
from cudalock.init.draft import Draft
from cudalock.inventory.files.reading import read_all
from cudalock.manifests.catalog import Catalog

PYPROJECT = Path("pyproject.toml")


def is_project(path: Path = PYPROJECT) -> bool:
    try:
        return "project" in load(path).toml()
    except BadInput:
        return False


def has_table(path: Path = PYPROJECT) -> bool:
    tool = load(path).toml().get("tool")
    return isinstance(tool, dict) and "cudalock" in tool


def add_table(catalog: Catalog, path: Path, draft: Draft, python: str) -> str:
    """Append the table, for the draft's machine, and return the file's new text."""
    if "project" not in load(path).toml():
        raise BadInput(f"{path} has no [project] table", f"Run `cudalock init --from {path}`.")
    if has_table(path):
        fix = "Edit that table, and run `cudalock resolve`."
        raise BadInput(f"{path} already has [tool.cudalock]", fix, Code.FILE_IN_THE_WAY)
    listings = read_all(catalog, [path])[0]
    # Groups are always resolved, so only an extra is left to choose.
    choices = [listing for listing in listings if not listing.variant.startswith("group")]
    environment, draft.python = choose_environment(catalog, choices, python)
    kind, _, extra = environment.variant.partition(" ")
    draft.extras = [extra] if kind == "extra" else []
    if not stack.gpu_frameworks(catalog, environment.entries):
        draft.variant_indexes = {}
    old = path.read_bytes().decode()
    line_end = "\r\n" if "\r\n" in old else "\n"
    new = old + ("\n" * (2 - old.endswith("\n")) + draft.table()).replace("\n", line_end)
    try:
        tomli.loads(new.removeprefix("\ufeff"))
    except tomli.TOMLDecodeError:
        fix = "Write `tool` as [tool.NAME] tables, or run `cudalock init --no-pyproject`."
        raise BadInput(f"{path} has `tool` as an inline table, which is closed", fix) from None
    mode = path.stat().st_mode
    write_atomically({path.resolve(): new.encode()})
    path.chmod(mode)
    return new
