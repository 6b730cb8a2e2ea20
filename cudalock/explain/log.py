"""This module cleans a pasted log, and tells the error that ended the run from what came before."""

import re
from collections import Counter
from dataclasses import dataclass

# Pasted text often has the escape character spelled out, or has lost it.
_ESCAPE = r"(?:\x1b|\\x1b|\\033|\\u001b|\\e|\^\[|\u241b|\ufffd)"
_COLOUR = re.compile(
    rf"{_ESCAPE}(?:\[[\d;:?]*[A-Za-z]|\(B|\][^\x07\x1b\n]{{0,2000}}(?:\x07|\x1b\\))"
    r"|\[\d{1,2}(?:;\d{1,3}){0,9}m"
)
_DECORATION = re.compile(r"(?m:^(?:> ?)+)|[\u200b\ufeff\u2500-\u257f]")
_QUOTE = re.compile("\\\\?[`'\"\u2018\u2019\u201c\u201d]")
_WINDOWS_PATH = re.compile(r"\b[A-Za-z]:\\(?!\\)|(-packages|\btorch)\\(?!\\)")

# Of the two, the one that comes first in a line says what the line is.
_TONE = re.compile(
    r"(?P<warning>Warning:|\bWARN(?:ING)?\b|\bwarning:|\bINFO\b|\[[WI][\]\d: ]"
    r"|(?:^|[:\]] )[WI](?:\d{4} \d| [\w/.-]+\.cc:))"
    r"|(?P<error>(?:Error|Exception|\bERROR|\berror|\bfatal|\bFATAL) ?:|: F [\w/.-]+\.cc:|^F\d{4} "
    r"|Segmentation fault|core dumped|^Aborted|Illegal instruction|error in \S+ setup command)"
)
_NO_DIGITS = str.maketrans("", "", "0123456789")
_MOST_ALIKE = 1000
_TRACEBACK = "Traceback (most recent call last)"
_CHAINED = re.compile(r"During handling of the above exception|was the direct cause of the")
# Python prints these tracebacks, and goes on.
_PASSED_OVER = re.compile(r"Exception ignored (?:in|on)|Error in atexit")
# A build's output is one report, whatever tracebacks it holds.
_BUILD = re.compile(
    r"Getting requirements to build|subprocess-exited-with-error|Failed to build|Preparing metadata"
)
# These say only that another process failed.
_ECHO = re.compile(
    r"ChildFailedError|CalledProcessError|ProcessExitedException|EngineDeadError|srun: error"
    r"|[Ee]ngine (?:core initialization|process) failed|WorkerProc initialization failed"
    r"|Error compiling objects|Error building extension|did not complete successfully"
    r"|subprocess-exited-with-error|metadata-generation-failed|failed with exit (?:code|status)"
    r"|(?:Failed|Could not) (?:to )?build\w* (?:installable )?wheel|exitcode"
)


@dataclass(frozen=True)
class Log:
    lines: list[str]
    # This line ended the run. It is empty if no line looks like an error.
    ending: str
    # The three parts are each one line of text. The first has the ending with its traceback.
    last_report: str
    earlier: str
    warnings: str


def plain_lines(log: str) -> list[str]:
    """Return the lines, without what terminals, mail and JSON logs add."""
    log = _COLOUR.sub("", log)
    # In a Windows path, \t and \n begin names such as torch and numba.
    if not _WINDOWS_PATH.search(log):
        log = re.sub(r"(?<!\\)\\[rt]", " ", re.sub(r"(?<!\\)\\n", "\n", log))
    return _QUOTE.sub("'", _DECORATION.sub(" ", log)).splitlines()


def flattened(log: str) -> str:
    """Return the log as one plain line."""
    return _joined(plain_lines(log))


def read_log(log: str) -> Log:
    lines = _without_progress(plain_lines(log))
    warnings, others = _without_warnings(lines)
    errors = [number for number, line in enumerate(others) if _tone(line) == "error"]
    own = [number for number in errors if not _ECHO.search(others[number])]
    if not errors:
        return Log(lines, "", _joined(others), "", _joined(warnings))
    end = (own or errors)[-1]
    start = _start_of_report(others[: end + 1])
    parts = [others[end]], others[start:], others[:start], warnings
    return Log(lines, *map(_joined, parts))


def _without_progress(lines: list[str]) -> list[str]:
    """Drop the lines of a long run that differ only in their numbers, since searching is slow."""
    seen: Counter[str] = Counter()
    kept = []
    for line in lines:
        shape = line.translate(_NO_DIGITS)
        seen[shape] += 1
        is_of_an_error = "Error" in line or "File " in line or _TRACEBACK in line
        if seen[shape] <= _MOST_ALIKE or is_of_an_error:
            kept.append(line)
    return kept


def _joined(lines: list[str]) -> str:
    return " ".join(" ".join(lines).split())


def _tone(line: str) -> str | None:
    found = _TONE.search(line)
    return found.lastgroup if found else None


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def _without_warnings(lines: list[str]) -> tuple[list[str], list[str]]:
    """Return the lines of the warnings, and the other lines."""
    warnings: list[str] = []
    others: list[str] = []
    is_in_warning = is_passed_over = False
    warnings_indent = 0
    for line in lines:
        tone = _tone(line)
        is_passed_over = is_passed_over or bool(_PASSED_OVER.search(line))
        if is_passed_over or tone == "warning":
            is_in_warning, warnings_indent = True, _indent(line)
        elif tone == "error" or _TRACEBACK in line or line.lstrip().startswith("File "):
            is_in_warning = False
        elif is_in_warning:
            # A warning goes on in lines that are indented further, and after a colon.
            is_in_warning = _indent(line) > warnings_indent or warnings[-1].rstrip().endswith(":")
        (warnings if is_in_warning else others).append(line)
        if tone == "error":
            is_passed_over = False
    return warnings, others


def _start_of_report(lines: list[str]) -> int:
    """Return where the last chain of tracebacks begins, or 0 if there is none."""
    start, is_chained = 0, False
    for number, line in enumerate(lines):
        if _BUILD.search(line):
            return number
        if _CHAINED.search(line):
            is_chained = True
        elif _TRACEBACK in line:
            if not is_chained:
                start = number
            is_chained = False
    return start
