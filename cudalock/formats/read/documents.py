"""This module reads files as text, and as YAML and TOML values whose lines can be found."""

import re
import sys
from collections import Counter
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import tomli
import yaml
from yaml.composer import Composer

from cudalock.errors import BadInput
from cudalock.findings import Place

T = TypeVar("T")

SIZE_LIMIT = 32 << 20
STANDARD_INPUT = Path("-")


def bad_file(place: Place, problem: str, fix: str) -> BadInput:
    error = BadInput(problem)
    error.findings = (place.mark(*BadInput(problem, fix).findings),)
    return error


class _Text(str):
    line: int


class _Loader(Composer, yaml.CBaseLoader):
    """Every scalar stays text, so 3.10 is not 3.1. libyaml's composer crashes on deep nesting."""

    def __init__(self, text: str) -> None:
        yaml.CBaseLoader.__init__(self, text)
        Composer.__init__(self)

    def construct_document(self, node: Any) -> Any:
        @cache
        def size(part: Any) -> int:
            if isinstance(part, yaml.ScalarNode):
                return 1 + len(part.value)
            return 1 + sum(map(size, part if isinstance(part, tuple) else part.value))

        # An alias repeats a value for nothing here, but whatever walks the result pays in full.
        if size(node) > SIZE_LIMIT:
            raise yaml.YAMLError(f"its aliases expand to more than {SIZE_LIMIT >> 20} MiB")
        return super().construct_document(node)

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            counts = Counter(key.value for key, _ in node.value)
            key = next(key for key, _ in reversed(node.value) if counts[key.value] > 1)
            problem = f"the key {key.value[:40]!r} is repeated"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        # msgspec takes only plain keys.
        return {str(key): value for key, value in mapping.items()}

    def construct_scalar(self, node: Any) -> _Text:
        text = _Text(node.value)
        text.line = node.start_mark.line + 1
        return text


@dataclass(frozen=True)
class Document:
    path: Path
    text: str

    @property
    def name(self) -> str:
        return "<stdin>" if self.path == STANDARD_INPUT else self.path.as_posix()

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def at(self, line: int = 1) -> Place:
        return Place(self.name, line)

    def place_of(self, scalar: str) -> Place:
        """Return the place of a value from `yaml`."""
        return self.at(getattr(scalar, "line", 1))

    def find(self, pattern: str, start: int = 1) -> Place:
        """Return the first line from `start` on that matches outside a comment, else that line."""
        search = re.compile(pattern).search
        found = (
            number
            for number in range(start, len(self.lines) + 1)
            if search(self.lines[number - 1])
            and not self.lines[number - 1].lstrip().startswith("#")
        )
        return self.at(next(found, start))

    def table_places(self, name: str, count: int) -> list[Place]:
        """Return the place of each [[name]] table, of which there are `count`."""
        heading = re.compile(rf"\s*\[\[\s*{name}\s*\]\]")
        starts = [n for n, line in enumerate(self.lines, 1) if heading.match(line)]
        if len(starts) != count:
            return [self.at()] * count
        return [self.find(r"^\s*name\s*=", start) for start in starts]

    def yaml(self) -> Any:
        try:
            return _Loader(self.text).get_single_data()
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            problem = f"not valid YAML: {getattr(error, 'problem', error)}"
            fix = "Correct it; note that YAML is indented with spaces, not tabs."
            raise bad_file(self.at(mark.line + 1 if mark else 1), problem, fix) from None

    def toml(self) -> dict[str, Any]:
        try:
            return tomli.loads(self.text)
        except (ValueError, RecursionError) as error:
            line = re.search(r"line (\d+)", str(error))
            place = self.at(int(line[1]) if line else 1)
            raise bad_file(place, f"not valid TOML: {error}", "Correct it.") from None

    def shaped(self, value: Any, kind: type[T], what: str) -> T:
        try:
            return msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            fix = "Correct it, or write it again with the tool that made it."
            raise bad_file(self.at(), f"not a valid {what}: {error}", fix) from None


def load(path: Path) -> Document:
    whole = Place(Document(path, "").name, 0)
    try:
        if path == STANDARD_INPUT:
            data = sys.stdin.buffer.read(SIZE_LIMIT + 1)
        else:
            with path.open("rb") as file:
                data = file.read(SIZE_LIMIT + 1)
    except OSError as error:
        raise bad_file(whole, str(error.strerror), "Give the path of a readable file.") from None
    if len(data) > SIZE_LIMIT:
        problem = f"a file may be at most {SIZE_LIMIT >> 20} MiB"
        raise bad_file(whole, problem, "Check that it is the right file.")
    fix = "Save it as UTF-8. PowerShell's > writes UTF-16: use `| Out-File -Encoding utf8`."
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise bad_file(whole, "the encoding is not UTF-8", fix) from None
    if "\0" in text:
        raise bad_file(whole, "it holds NUL bytes, so it is not UTF-8 text", fix)
    return Document(path, re.sub(r"\r\n?", "\n", text))
