"""This flow edits a spec and locks it again. It changes nothing unless the new spec locks."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from cudalock.errors import BadInput
from cudalock.findings import Code
from cudalock.indexes.cache import own_manifests
from cudalock.indexes.redaction import without_credentials
from cudalock.manifests.catalog import Catalog
from cudalock.project.flow import resolve_specs
from cudalock.project.resolution import Options, Resolution
from cudalock.spec import parse_spec
from cudalock.spec.editing import Scope, SpecEditor
from cudalock.spec.location import read_text
from cudalock.spec.table import Invalid

_AT_A_PATH = re.compile(
    r"(?P<head>(?:-e )?(?:[\w.-]+(?:\[[^\]]*\])?\s*@\s*)?)"
    r"(?P<path>[^\[;:$@]+)(?P<tail>(?:\[[^\]]*\])?(?:;.*)?)"
)


def edit_spec(
    options: Options, scope: Scope, *, added: Sequence[str] = (), removed: Sequence[str] = ()
) -> Resolution:
    path, catalog = options.spec_path, Catalog(own_manifests())

    def as_written(entry: str) -> str:
        return entry.strip() if scope.is_conda else _from_spec(entry.strip(), path.parent)

    try:
        editor = SpecEditor(catalog, path, read_text(path), scope)
        for entry in added:
            editor.add(as_written(entry))
        absent = [name for name in removed if not editor.remove(as_written(name))]
    except Invalid as problem:
        raise BadInput(
            without_credentials(f"{path}: {problem}"), problem.fix, Code.BAD_SPEC
        ) from None
    if absent:
        fix = "--conda, --group and --environment say which list to look in."
        place = (
            f"in {scope.group or scope.environment}"
            if scope.group or scope.environment
            else "there"
        )
        message = without_credentials(f"{path} does not list {absent[0]} {place}")
        raise BadInput(message, fix, Code.USAGE)
    specs, group = parse_spec(editor.text(), catalog, str(path)), canonicalize_name(scope.group)
    if added and group and not any(group in spec.groups for spec in specs):
        fix = "List it under `groups` in [tool.cudalock]."
        raise BadInput(f"the group {group} is not locked", fix, Code.USAGE)
    # A spec that cannot be written must fail before its lock changes.
    with path.open("r+b") as file:
        done = resolve_specs(catalog, specs, options)
        file.write(editor.text().encode())
        file.truncate()
    return dataclasses.replace(done, findings=(*done.findings, *editor.findings))


def _from_spec(entry: str, folder: Path) -> str:
    """A path on the command line starts from the current folder."""
    match = _AT_A_PATH.fullmatch(entry)
    if not (match and (match["head"] or re.search(r"^\.|[/\\]|\.whl$", match["path"]))):
        return entry
    relative = Path(os.path.relpath(match["path"], folder)).as_posix()
    dot = "" if relative.partition("/")[0] in (".", "..") else "./"
    return f"{match['head']}{dot}{relative}{match['tail']}"
