"""These flows edit a spec and lock it again. Neither changes anything unless the new spec locks."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from cudalock.errors import BadInput
from cudalock.findings import Code
from cudalock.indexes.cache import own_manifests
from cudalock.manifests.catalog import Catalog
from cudalock.model import DEFAULT_BUDGET_SECONDS
from cudalock.resolve import staleness
from cudalock.resolve.flow import resolve_specs
from cudalock.resolve.resolution import Options, Resolution
from cudalock.spec import find_spec, parse_spec, values
from cudalock.spec.editing import Scope, SpecEditor, is_path
from cudalock.spec.location import parse_toml, read_text
from cudalock.spec.reader import is_project
from cudalock.spec.table import Invalid


def edit_spec(
    spec_path: Path,
    folder: Path | None,
    scope: Scope,
    *,
    added: Sequence[str] = (),
    removed: Sequence[str] = (),
    progress: Callable[[str], None] = lambda _: None,
) -> Resolution:
    path, catalog = find_spec(spec_path), Catalog(own_manifests())
    text = read_text(path)
    # A spec with nothing in it yet does not parse, and is just the one to add to.
    specs = parse_spec(text, catalog, str(path)) if removed else []
    local = {os.path.normpath(p.path): name for spec in specs for name, p in spec.local.items()}
    document = parse_toml(text, str(path))
    if is_project(path, document) and "cudalock" not in document.get("tool", {}):
        parse_spec(text, catalog, str(path))
    editor = SpecEditor(text, scope, local, is_project=is_project(path, document))
    for entry in added:
        is_framework = not scope.is_conda and _is_framework(catalog, entry)
        editor.add(_from_spec(entry, path.parent), is_framework=is_framework)
    for name in removed:
        if not editor.remove(name):
            fix = "--conda, --group and --environment say which list to look in."
            raise BadInput(f"{path} does not list {name} there", fix, Code.USAGE)
    folder = folder or staleness.default_folder(path)
    options = Options(path, folder, False, [], False, False, DEFAULT_BUDGET_SECONDS, progress)
    # A spec that cannot be written must fail before its lock changes.
    with path.open("r+b") as file:
        done = resolve_specs(catalog, parse_spec(editor.text(), catalog, str(path)), options)
        file.write(editor.text().encode())
        file.truncate()
    return done


def _is_framework(catalog: Catalog, entry: str) -> bool:
    try:
        return not is_path(entry) and bool(values.framework(catalog, entry))
    except Invalid:
        return False


def _from_spec(entry: str, folder: Path) -> str:
    """A path on the command line starts from the current folder."""
    path = entry.removeprefix("-e ")
    if not (path.startswith((".", "/")) or entry != path) or "@" in entry:
        return entry.strip()
    relative = Path(os.path.relpath(path, folder)).as_posix()
    return entry.removesuffix(path) + (relative if relative.startswith(".") else f"./{relative}")
