"""This module defines the command `cudalock explain`."""

import logging
import textwrap
from pathlib import Path
from typing import IO

import click

from cudalock.cli.output import exit_status, json_option, report
from cudalock.errors import BadInput
from cudalock.rules.policy import Policy

LOG_LIMIT = 16 << 20


@click.command("explain", epilog="Example: python train.py 2>&1 | cudalock explain")
@click.argument("file", default="-", type=click.File("rb"))
@click.option("--strict", is_flag=True, help="Exit 1 if some error in it cannot be explained.")
@click.option("--log-only", is_flag=True, help="Use no lock or environment that is beside the log.")
@json_option
def command(file: IO[bytes], strict: bool, log_only: bool, as_json: bool) -> int:
    """Name the cause of the CUDA error in FILE (default: standard input).

    It uses the environment that the log's paths name, or else the project's environment or lock.
    With -v, it also lists the versions that have each missing library or symbol.
    """
    from cudalock.explain.flow import explain

    if file.isatty():
        click.echo("Paste the error, then press Ctrl-D.", err=True)
    log = file.read(LOG_LIMIT + 1)
    if len(log) > LOG_LIMIT:
        fix = "Pass its end: `tail -n 1000 FILE | cudalock explain`."
        raise BadInput(f"the log is larger than the limit of {LOG_LIMIT >> 20} MiB", fix)
    path = Path(str(getattr(file, "name", "")))
    folder = path.parent if path.is_file() else Path()
    done = explain(log.decode("utf-8-sig", errors="replace"), beside=None if log_only else folder)
    findings = Policy(strict=strict).applied(done.findings)
    if b"\0" in log and exit_status(done.findings):
        raise BadInput("the log is UTF-16 or binary, not UTF-8 text", "Save it as UTF-8.")
    # The causes are the command's answer, so they go to standard output.
    causes = [] if as_json else [finding for finding in findings if finding.severity == "note"]
    for cause in causes:
        first, _, rest = f"{cause.code}: {cause.message}\n{cause.fix}".partition("\n")
        click.echo(f"{first}\n{textwrap.indent(rest, '  ')}")
    if logging.getLogger("cudalock").isEnabledFor(logging.DEBUG) and not as_json:
        for lookup in done.lookups:
            click.echo(
                "\n  ".join((f"{lookup.symbol or lookup.soname}:", *map(str, lookup.holders)))
            )
    report([f for f in findings if f not in causes], as_json=as_json, lookups=done.lookups)
    return exit_status(findings)
