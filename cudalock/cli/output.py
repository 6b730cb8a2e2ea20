"""This module prints findings, tables, JSON and progress."""

import json
import logging
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from os import environ
from typing import TYPE_CHECKING, Any

import click
import msgspec

from cudalock.errors import Unsatisfiable
from cudalock.findings import Code, Finding
from cudalock.indexes.redaction import without_credentials

if TYPE_CHECKING:
    from rich.status import Status

_SHOWN: list["Status"] = []
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}
_OF_WHAT_IS_KNOWN = (Code.UNCHECKED, Code.NO_BUILD, Code.GPU_UNSUPPORTED)


def _columns(*, err: bool = False) -> int:
    """Return the terminal's width. A file or a pipe has no limit."""
    is_terminal = (sys.stderr if err else sys.stdout).isatty()
    return shutil.get_terminal_size().columns if is_terminal else sys.maxsize


def say(text: str, *, err: bool = False) -> None:
    """Print prose, broken between words to fit a terminal."""
    wrapper = textwrap.TextWrapper(
        _columns(err=err), subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    click.echo("\n".join(map(wrapper.fill, text.split("\n"))), err=err)


def exit_status(findings: Iterable[Finding]) -> int:
    return int(any(finding.severity == "error" for finding in findings))


def print_json(document: Any) -> None:
    # ASCII is valid in any terminal's encoding, and can stand for any path.
    click.echo(json.dumps(msgspec.to_builtins(document), indent=2))


def _public(finding: Finding) -> Finding:
    """Take secrets out of a message that quotes the user's own text."""
    return msgspec.structs.replace(finding, message=without_credentials(finding.message))


def _about_age(findings: Iterable[Finding]) -> list[Finding]:
    """Say that the manifests are old, beside a finding that newer ones might not give."""
    weighty = (each for each in findings if each.package or each.severity != "note")
    if not any(each.code in _OF_WHAT_IS_KNOWN for each in weighty):
        return []
    from cudalock.indexes.cache import own_manifests
    from cudalock.manifests import age
    from cudalock.manifests.catalog import Catalog

    return list(age.if_old(Catalog(own_manifests())))


def report(findings: Iterable[Finding], *, as_json: bool, **fields: Any) -> None:
    """Print the findings. `fields` join them in the JSON object, and are not shown otherwise."""
    findings = list(findings)
    findings += _about_age(findings)
    findings = sorted(map(_public, findings), key=lambda f: list(_COLOURS).index(f.severity))
    if as_json:
        print_json({"ok": not exit_status(findings), **fields, "findings": findings})
    else:
        _print_findings(findings)


@contextmanager
def causes_first(*, as_json: bool) -> Iterator[Callable[[list[Finding]], None] | None]:
    """Yield a function that prints a refusal's causes. The rest follows when it is raised."""
    shown: dict[str, str] = {}

    def show(causes: list[Finding]) -> None:
        shown.update((each.message, each.fix) for each in causes)
        with pausing_progress():
            _print_findings(list(map(_public, causes)))

    try:
        yield None if as_json else show
    except Unsatisfiable as refusal:
        if not shown:
            raise
        later = [each for each in refusal.findings if each.message not in shown]
        _print_findings(list(map(_public, later)))
        printed = {"", *(each.fix for each in later)}
        for each in refusal.findings:
            fix = each.fix.removeprefix(shown.get(each.message, "")).lstrip("\n")
            if fix not in printed:
                printed.add(fix)
                click.echo(textwrap.indent(fix, "  "), err=True)
        _print_findings(_about_age(refusal.findings))
        raise click.exceptions.Exit(refusal.exit_status) from None


def _print_findings(findings: Sequence[Finding]) -> None:
    for position, finding in enumerate(findings):
        label = f"{finding.severity}[{finding.code}]"
        if not environ.get("NO_COLOR"):
            label = click.style(label, fg=_COLOURS[finding.severity], bold=True)
        place = "".join(f"{part}:" for part in (finding.file, finding.line) if part)
        say(f"{place} {label}: ".lstrip() + finding.message.replace("\n", "\n  "), err=True)
        # Findings that share a fix show it once, after the last of them.
        later = findings[position + 1 : position + 2 if finding.file else None]
        if finding.fix and all(other.fix != finding.fix for other in later):
            # A fix may be a command to paste, so it is never broken.
            click.echo(textwrap.indent(finding.fix, "  "), err=True)


def annotate(findings: Iterable[Finding]) -> None:
    """Print GitHub Actions workflow commands, which show on the lines of a pull request."""

    def escaped(text: object, special: str = "") -> str:
        return "".join(f"%{ord(c):02X}" if c in f"%\r\n{special}" else c for c in str(text))

    for finding in map(_public, findings):
        level = "notice" if finding.severity == "note" else finding.severity
        fields = {"file": finding.file, "line": finding.line, "title": finding.code}
        properties = ",".join(f"{k}={escaped(v, ':,')}" for k, v in fields.items() if v)
        text = f"{finding.message}\n{finding.fix}".strip()
        click.echo(f"::{level} {properties}::{escaped(text)}")


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    widths = [max(map(len, column)) for column in zip_longest(*rows, fillvalue="")]
    for row in rows:
        line = (indent + "  ".join(map(str.ljust, row, widths))).rstrip()
        if len(line) > _columns() and len(row) > 1:
            say(indent + "  ".join(row))
        else:
            click.echo(line)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that shows its text on one changing line, on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("Starting") as status:
        _SHOWN.append(status)
        try:
            yield lambda text: status.update(Text(text))
        finally:
            _SHOWN.pop()


@contextmanager
def pausing_progress() -> Iterator[None]:
    """Take the changing line away while the user is asked something."""
    for status in _SHOWN:
        status.stop()
    yield
    for status in _SHOWN:
        status.start()


class _LogLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        line = f"{record.relativeCreated / 1000:.3f} {record.name}: {record.getMessage()}"
        click.echo(without_credentials(line), err=True)


_LOG_LINES = _LogLines()


@contextmanager
def verbose() -> Iterator[None]:
    """Print cudalock's own loggers to standard error. Those of libraries may show secrets."""
    logger = logging.getLogger("cudalock")
    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addHandler(_LOG_LINES)
    try:
        yield
    finally:
        logger.removeHandler(_LOG_LINES)
        logger.setLevel(level)
