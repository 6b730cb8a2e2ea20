"""This flow edits a spec and locks it again. It changes nothing unless the new spec locks."""

import dataclasses
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from packaging.utils import canonicalize_name
from tomlkit.exceptions import TOMLKitError

from cudalock.errors import BadInput
from cudalock.files import taking_turns, write_atomically
from cudalock.findings import Code, Finding, warning
from cudalock.indexes.redaction import without_credentials
from cudalock.manifests.catalog import Catalog, open_catalog
from cudalock.project.flow import resolve_specs
from cudalock.project.resolution import Options, Resolution
from cudalock.spec import Spec, parse_spec
from cudalock.spec.editing import Scope, SpecEditor
from cudalock.spec.location import read_text
from cudalock.spec.overrides import name_in
from cudalock.spec.table import Invalid
from cudalock.spec.toml_layout import LayoutError

_AT_A_PATH = re.compile(
    r"(?P<head>(?:-e )?(?:[\w.-]+(?:\[[^\]]*\])?\s*@\s*)?)"
    r"(?P<path>[^\[;:$@]+)(?P<tail>(?:\[[^\]]*\])?(?:;.*)?)"
)


def edit_spec(
    options: Options, scope: Scope, *, added: Sequence[str] = (), removed: Sequence[str] = ()
) -> Resolution:
    path, catalog = options.spec_path, open_catalog(offline=options.offline)
    # A spec that is absent must not get a folder made for it.
    read_text(path)
    with taking_turns(path.resolve().parent):
        before = read_text(path)
        text, findings = _edited(catalog, path, before, scope, added, removed)
        specs = parse_spec(text, catalog, str(path))
        if added:
            findings += _not_locked(specs, scope, added)
        with _replacing(path, before, text):
            done = resolve_specs(catalog, specs, options)
    return dataclasses.replace(done, findings=(*done.findings, *findings))


def _edited(
    catalog: Catalog,
    path: Path,
    text: str,
    scope: Scope,
    added: Sequence[str],
    removed: Sequence[str],
) -> tuple[str, list[Finding]]:
    def as_written(entry: str) -> str:
        return entry.strip() if scope.is_conda else _from_spec(entry.strip(), path.parent)

    try:
        editor = SpecEditor(catalog, path, text, scope)
        for entry in added:
            editor.add(as_written(entry))
        absent = [name for name in removed if not editor.remove(as_written(name))]
        text = editor.text()
    except Invalid as problem:
        message = without_credentials(f"{path}: {problem}")
        raise BadInput(message, problem.fix, Code.BAD_SPEC) from None
    except (TOMLKitError, LayoutError):
        message = f"{path} is valid, but cudalock cannot make this change in its layout"
        fix = "Edit the file by hand, and run `cudalock resolve`."
        raise BadInput(message, fix, Code.USAGE) from None
    if absent:
        fix = "--conda, --group, --optional and --environment say which list to look in."
        named = scope.group or scope.environment or scope.extra
        message = f"{path} does not list {absent[0]} {f'in {named}' if named else 'there'}"
        raise BadInput(without_credentials(message), fix, Code.USAGE)
    return text, editor.findings


def _not_locked(specs: list[Spec], scope: Scope, added: Sequence[str]) -> Iterator[Finding]:
    group, extra = canonicalize_name(scope.group), canonicalize_name(scope.extra)
    if group and not any(group in spec.groups for spec in specs):
        fix = "List it under `groups` in [tool.cudalock]."
        raise BadInput(f"the group {group} is not locked", fix, Code.USAGE)
    if extra and not any(extra in spec.extras for spec in specs):
        for entry in added:
            yield warning(Code.NOT_IN_LOCK, "extra", package=name_in(entry), name=extra)


@contextmanager
def _replacing(path: Path, before: str, text: str) -> Iterator[None]:
    """Write the text beside the spec at once, and put it in the spec's place if all goes well.

    So a spec that cannot be written fails before its lock changes, and is never half written.
    """
    real = path.resolve()
    # Replacing a file would succeed even if the file is read-only.
    real.open("r+b").close()
    staged = real.with_name(f".{real.name}.cudalock-new")
    try:
        staged.touch()
        shutil.copymode(real, staged)
        write_atomically({staged: text.encode()})
        yield
        if read_text(path) != before:
            message = f"{path} was changed by something else meanwhile, and is left as it is"
            raise BadInput(message, "Run the command again.", Code.STALE_LOCK)
        staged.replace(real)
    finally:
        staged.unlink(missing_ok=True)


def _from_spec(entry: str, folder: Path) -> str:
    """A path on the command line starts from the current folder."""
    match = _AT_A_PATH.fullmatch(entry)
    if not (match and (match["head"] or re.search(r"^\.|[/\\]|\.whl$", match["path"]))):
        return entry
    relative = Path(os.path.relpath(match["path"], folder)).as_posix()
    dot = "" if relative.partition("/")[0] in (".", "..") else "./"
    return f"{match['head']}{dot}{relative}{match['tail']}"
