"""This module parses an entry of `packages`, which may name a local path as pip's files do."""

import re
from typing import Any, NamedTuple
from urllib.parse import unquote

from packaging.requirements import Requirement

from cudalock.spec import values
from cudalock.spec.table import Invalid

_EDITABLE = re.compile(r"(?:-e|--editable)(?:\s+|=|(?=\.))")
_AT_A_PATH = re.compile(
    r"(?:(?P<name>[\w.-]+)\s*(?P<extras>\[[^\]]*\])?\s*@\s*)?"
    r"(?P<path>[^;]+?)(?P<later_extras>\[[^\]]*\])?\s*(?P<marker>;.*)?"
)
# PDM and Hatch have their own words for the project's folder.
_PROJECT_FOLDER = re.compile(r"^(file:///\$\{PROJECT_ROOT\}|\{root:uri\})")
# It stands for the name of a package that is given by its path alone.
UNNAMED = "0"


class PackageEntry(NamedTuple):
    # It has no URL if there is a path.
    requirement: Requirement
    path: str = ""
    is_editable: bool = False


def package_entry(value: Any) -> PackageEntry:
    typed = values.text(value)
    flag = _EDITABLE.match(typed)
    typed = typed[flag.end() :] if flag else typed
    match = _AT_A_PATH.fullmatch(typed)
    if not (match and (path := _path(match["path"], is_named=bool(match["name"] or flag)))):
        if flag:
            raise Invalid("only a local folder can be editable", 'Write it like "-e ./libs/mylib".')
        return PackageEntry(Requirement(values.requirement(typed)))
    parts = (match["name"] or UNNAMED, match["extras"] or match["later_extras"], match["marker"])
    requirement = Requirement(values.requirement("".join(filter(None, parts))))
    return PackageEntry(requirement, path, bool(flag))


def _path(text: str, *, is_named: bool) -> str:
    """Return the relative path that the text gives, or nothing if it is not a path."""
    text = _PROJECT_FOLDER.sub(".", text.strip("\"'")).replace("\\", "/")
    if text.startswith("file:"):
        text, is_named = unquote(text.removeprefix("file:")), True
    if re.match(r"[/~]|[A-Za-z]:/", text):
        fix = 'Give it relative to the spec, as in "mylib @ ./libs/mylib".'
        raise Invalid("an absolute path would hold on this computer alone", fix)
    is_path = is_named or text.startswith(".") or "/" in text or text.endswith(".whl")
    return text if is_path and not re.search(r"[:$@]", text) else ""
