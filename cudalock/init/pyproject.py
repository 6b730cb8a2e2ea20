"""This module adds a [tool.cudalock] table to a project's pyproject.toml."""

from pathlib import Path

import tomli

from cudalock.errors import BadInput
from cudalock.files import write_atomically
from cudalock.findings import Code
from cudalock.formats.read.documents import load
from cudalock.init import clone, stack
from cudalock.init.conversion import choose_environment, convert, report_gpu_choice
from cudalock.init.draft import Draft
from cudalock.inventory.files.reading import read_all
from cudalock.manifests.catalog import Catalog
from cudalock.spec.overrides import name_in
from cudalock.spec.pyproject import ProjectFile

PYPROJECT = Path("pyproject.toml")


def is_project(path: Path = PYPROJECT) -> bool:
    try:
        return "project" in load(path).toml()
    except BadInput:
        return False


def has_table(path: Path = PYPROJECT) -> bool:
    tool = load(path).toml().get("tool")
    return isinstance(tool, dict) and "cudalock" in tool


def require_no_table(path: Path) -> None:
    if "project" not in load(path).toml():
        raise BadInput(f"{path} has no [project] table", f"Run `cudalock init --from {path}`.")
    if has_table(path):
        fix = "Edit that table, and run `cudalock resolve`."
        raise BadInput(f"{path} already has [tool.cudalock]", fix, Code.FILE_IN_THE_WAY)


def states_dependencies(path: Path) -> bool:
    file = ProjectFile(path)
    return bool(file.dependencies() or (file.dependencies() is not None and file.extras()))


def table_for(catalog: Catalog, path: Path, python: str) -> Draft:
    """Draft the table of a project that states its own dependencies."""
    listings, draft = read_all(catalog, [path])[0], Draft(python)
    # Groups are always resolved, so only an extra is left to choose.
    choices = [listing for listing in listings if not listing.variant.startswith("group")]
    environment = choose_environment(catalog, choices, python, draft)
    kind, _, extra = environment.variant.partition(" ")
    draft.extras = [extra] if kind == "extra" else []
    entries = [entry for entry in environment.entries if not entry.is_constraint]
    imported = clone.imported_frameworks(catalog, path.parent, entries, draft.findings)
    on_the_gpu = stack.gpu_frameworks(catalog, [*entries, *imported])
    # In a project, a framework means its GPU build unless the table has it under `packages`.
    for entry in (*entries, *imported):
        row = catalog.framework_by_any_name(entry.ecosystem, entry.name)
        if row and row.name in on_the_gpu and entry in imported:
            draft.framework.append(row.name)
        elif row and row.name not in on_the_gpu and (on_the_gpu or entry in imported):
            draft.packages.append(entry.name)
    draft.frameworks_of_project = list(on_the_gpu)
    report_gpu_choice(catalog, draft, [*entries, *imported])
    return draft


def table_for_pixi(catalog: Catalog, path: Path, python: str) -> Draft:
    """Draft a table that has what [tool.pixi] adds to [project]."""
    file = ProjectFile(path)
    draft = convert(catalog, read_all(catalog, [path])[0], python, path.parent)
    stated = {file.name, *map(name_in, file.dependencies() or ())}
    # A framework under `packages` is one that stays on the CPU.
    stated -= stack.left_on_the_cpu(catalog, draft.packages, ())
    draft.packages = [t for t in draft.packages if name_in(t.removeprefix("-e ")) not in stated]
    draft.frameworks_of_project = [name for name in map(name_in, draft.framework) if name in stated]
    draft.framework = [text for text in draft.framework if name_in(text) not in stated]
    return draft


def add_table(path: Path, draft: Draft) -> str:
    """Append the table, and return the file's new text."""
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
