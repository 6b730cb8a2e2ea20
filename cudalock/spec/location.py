"""This module finds a project's spec, and reads the text of a spec or of a pyproject.toml."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import tomli

from cudalock.errors import BadInput
from cudalock.findings import Code

SPEC_NAME = "spec.toml"
PYPROJECT = "pyproject.toml"
# A first `resolve` prefers the versions in one of these, if it lies beside the spec.
FOREIGN_LOCKS = ("uv.lock", "poetry.lock", "pixi.lock")
SIZE_LIMIT = 256 << 10
_READS: ContextVar[set[Path]] = ContextVar("reads")


def find_spec(path: Path = Path()) -> Path:
    """Return a folder's spec.toml, or else its pyproject.toml if it has one. A file is itself."""
    if not path.is_dir():
        return path
    is_project = (path / PYPROJECT).is_file() and not (path / SPEC_NAME).exists()
    return path / (PYPROJECT if is_project else SPEC_NAME)


def is_spec(path: Path) -> bool:
    """Tell whether the file is a spec, as a pyproject.toml is if it has cudalock's table."""
    if not path.is_file():
        return False
    if path.name != PYPROJECT:
        return True
    tools = parse_toml(read_text(path), path.name).get("tool")
    return isinstance(tools, dict) and "cudalock" in tools


@contextmanager
def noting_reads() -> Iterator[set[Path]]:
    """Yield a set that gains the path of each file which a spec is read from."""
    paths: set[Path] = set()
    token = _READS.set(paths)
    try:
        yield paths
    finally:
        _READS.reset(token)


def read_text(path: Path) -> str:
    """Return the text with its own line ends and byte order mark, so that an edit can keep them."""
    _READS.get(set()).add(path)
    try:
        with path.open("rb") as file:
            data = file.read(SIZE_LIMIT + 1)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        fix = 'Give the path of a spec. The smallest is: python = "3.12", framework = "torch".'
        raise BadInput(f"{path}: {error.strerror}", fix, Code.BAD_SPEC) from None
    if len(data) > SIZE_LIMIT:
        raise BadInput(f"{path}: a spec may be at most {SIZE_LIMIT >> 10} KiB", code=Code.BAD_SPEC)
    try:
        return data.decode()
    except UnicodeDecodeError:
        fix = "Save it with the UTF-8 encoding (PowerShell's > writes UTF-16)."
        raise BadInput(f"{path}: the encoding is not UTF-8", fix, Code.BAD_SPEC) from None


def parse_toml(text: str, file: str) -> dict[str, Any]:
    """Parse it, with floats as they were typed: 3.10 is not 3.1."""
    text = text.removeprefix("\ufeff")
    try:
        return tomli.loads(text, parse_float=str)
    except (ValueError, RecursionError) as error:
        message = f"{file}: not valid TOML: {error}"
        raise BadInput(message, _remedy(text, error), Code.BAD_SPEC) from None


def _remedy(text: str, error: Exception) -> str:
    """Word a fix from the character at the error, which is often invisible or pasted in."""
    if re.search(r"(?m)^<{7} ", text):
        return "It has git's conflict markers. Settle them here; `resolve` then repairs the lock."
    place = re.search(r"line (\d+), column (\d+)", str(error))
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    if found == "\r":
        return "Its lines end in a carriage return alone. Save it with LF or CRLF line ends."
    if found == "`":
        return "Remove the Markdown fence."
    if not found.isascii():
        name = unicodedata.name(found, ascii(found)).lower()
        return f"There is a {name} there. Use plain spaces and straight quotes."
    return 'Put text and versions in straight quotes, as in cuda = "12.4.1".'
