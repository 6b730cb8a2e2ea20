"""This module defines the command `cudalock run`."""

import os
import shutil
import signal
from pathlib import Path
from typing import NoReturn

import click

from cudalock.cli.output import exit_status, json_option, report
from cudalock.errors import BadInput
from cudalock.rules.policy import Policy


@click.command(
    "run",
    epilog="Example: cudalock run --prefix .venv -- lmp -in in.melt",
    context_settings={"allow_interspersed_args": False},
)
@click.argument("arguments", metavar="-- COMMAND", nargs=-1)
@click.option(
    "--prefix",
    type=click.Path(path_type=Path),
    help="Default: the active environment, else the project's .venv.",
)
@click.option(
    "--print", "prints", is_flag=True, help="Run nothing; print exports for a job script."
)
@click.option("--no-preload", is_flag=True, help="Set only the library path, which loses to RPATH.")
@click.option("--strict", is_flag=True, help="Exit 1, running nothing, if there is a warning.")
@json_option
def command(
    arguments: tuple[str, ...],
    prefix: Path | None,
    prints: bool,
    no_preload: bool,
    strict: bool,
    as_json: bool,
) -> int:
    """Run COMMAND in the activated environment, so that its own CUDA libraries win. Linux only."""
    from cudalock.run.flow import launch

    if bool(arguments) == (prints or as_json):
        raise click.UsageError("give either a command after --, or --print or --json")
    plan = launch(prefix, preload=not no_preload)
    findings = Policy(strict=strict).applied(plan.findings)
    about = {"libraries": list(map(str, plan.libraries)), "prepend": plan.prepends}
    report(findings, as_json=as_json, prefix=str(plan.prefix), **about)
    if as_json or exit_status(findings):
        return exit_status(findings)
    if prints:
        click.echo("\n".join(plan.exports()))
        return 0
    return _become(arguments, plan.variables(), plan.prefix)


def _become(arguments: tuple[str, ...], variables: dict[str, str], prefix: Path) -> NoReturn:
    """The program takes over this process, so signals and the exit status are its own."""
    program = shutil.which(arguments[0], path=variables["PATH"])
    if program is None:
        raise BadInput(f"{arguments[0]} is not a program on PATH or in {prefix / 'bin'}")
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # Python finds its venv from the first argument.
    os.execve(program, [program, *arguments[1:]], variables)
