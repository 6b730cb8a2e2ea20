"""This module reads what a failed Python process printed."""

import ast
import re
import warnings
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from cudalock.explain.lacks import Lack, lacks
from cudalock.explain.log import flattened

_CHAINED = re.compile(r"\n(?:The above exception was the|During handling of the above).*\n")
_FRAME = re.compile(r'(?m)^[ |]*File "(?P<file>.+)", line (?P<line>\d+).*\n(?:[ |]{4}.*\n)*')
_ERROR = re.compile(r"(?m)^[\w.]+Error:")
# pytest prints its frames and its errors in another way.
_SHORT_FRAME = re.compile(r"(?m)^(?P<file>\S+\.py):(?P<line>\d+): ")
_SHORT_ERROR = re.compile(r"(?m)^E +(\w.*)")
_FATAL = "Fatal Python error: "
_LONGEST_LINE = 240


@dataclass(frozen=True)
class Frame:
    file: str
    line: int

    def nodes(self) -> list[ast.AST]:
        """Return every node of the frame's file, or none if it cannot be read or parsed."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return list(ast.walk(ast.parse(Path(self.file).read_bytes())))
        except (OSError, SyntaxError, ValueError, RecursionError):
            return []


@dataclass(frozen=True)
class Raised:
    """This is the error that was the cause, where several are chained."""

    # It begins with the kind of error, and may have many lines.
    message: str
    # The innermost comes first.
    frames: tuple[Frame, ...] = ()
    lack: Lack | None = None

    @property
    def kind(self) -> str:
        return re.split(r"[:\s]", self.message)[0].rpartition(".")[2]

    @property
    def line(self) -> str:
        """Return the message as one short line, with no folder or address of this machine."""
        text = re.sub(r" \((?:/[^()\n]*|unknown location)\)|\w+://\S*", "", self.message)
        text = re.sub(r"(?<![\w.>])/(?:[^\s/'\"]+/)+", "", text)
        first, _, rest = text.strip().partition("\n")
        # Some errors begin with an empty line, or with a heading.
        if first.rstrip().endswith(":"):
            first += f" {rest}"
        printable = "".join(c for c in " ".join(first.split()) if c.isprintable())
        if len(printable) > _LONGEST_LINE:
            return printable[:_LONGEST_LINE] + "..."
        return printable


def raised_in(output: str) -> Raised | None:
    """Return the cause of the last traceback in the output, if there is one."""
    sections = _CHAINED.split(output + "\n")
    chain = [each for each in map(_last_error, sections) if each]
    if not chain:
        return _in_short_form(output)
    lacking = [each for each in chain if each.lack]
    if not lacking:
        return chain[0]
    # A wrapper repeats the words of its cause, and has other frames.
    return next(each for each in lacking if each.lack == lacking[-1].lack)


def ended_in(output: str, message: str) -> Raised:
    """Return where a process was when it crashed or was ended, as its fault handler printed it."""
    _, found, dump = output.rpartition(_FATAL)
    threads = dump.split("(most recent call first):") if found else []
    stack = threads[-1] if threads else ""
    for before, thread in pairwise(threads):
        if "Current thread" in before.rpartition("\n")[2]:
            stack = thread
    return Raised(message, _frames(_FRAME, stack + "\n"))


def _last_error(section: str) -> Raised | None:
    section = section.rpartition("Traceback (most recent call last):")[2]
    first = _FRAME.search(section)
    if first is None:
        return None
    # TorchScript's messages have lines that look like frames.
    error = _ERROR.search(section, first.end())
    stack = section[: error.start()] if error else section
    *_, last = _FRAME.finditer(stack)
    message = section[last.end() :].strip()
    return Raised(message, _frames(_FRAME, stack)[::-1], _lack(message))


def _in_short_form(output: str) -> Raised | None:
    first = _SHORT_ERROR.search(output)
    if first is None:
        return None
    frames = _frames(_SHORT_FRAME, output[: first.end() + 500])
    return Raised(first[1], frames[::-1], _lack(first[1]))


def _frames(pattern: re.Pattern[str], text: str) -> tuple[Frame, ...]:
    return tuple(Frame(match["file"], int(match["line"])) for match in pattern.finditer(text))


def _lack(message: str) -> Lack | None:
    return next(iter(lacks(flattened(message))), None)
