"""This module defines the command `cudalock run`."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import click
import msgspec

from cudalock.cli.output import exit_status, json_option, report
from cudalock.errors import BadInput


@click.command(
    "run",
    epilog="Example: cudalock run train.py --epochs 3",
    context_settings={"allow_interspersed_args": False},
)
@click.argument("arguments", metavar="[--] COMMAND", nargs=-1)
@click.option("--prefix", type=click.Path(path_type=Path), help="Default: the project's .venv.")
@click.option("--active", is_flag=True, help="Use the active environment, not the project's.")
@click.option("--no-check", is_flag=True, help="Run even if the spec or the lock has changed.")
@click.option(
    "--print", "prints", is_flag=True, help="Run nothing; print exports for a job script."
)
@click.option(
    "--preload/--no-preload",
    default=None,
    help="Preload all of the CUDA libraries, or none. Default: those that are shadowed.",
)
@click.option("--strict", is_flag=True, help="Exit 1, running nothing, if there is a warning.")
@json_option
def command(
    arguments: tuple[str, ...],
    prefix: Path | None,
    active: bool,
    no_check: bool,
    prints: bool,
    preload: bool | None,
    strict: bool,
    as_json: bool,
) -> int:
    """Run COMMAND, or a .py file, in the project's environment, whose CUDA libraries then win."""
    from cudalock.prefixes.location import chosen_prefix
    from cudalock.run.currency import refuse_unless_current
    from cudalock.run.flow import launch

    if not (arguments or prints or as_json):
        raise click.UsageError("give a command, or --print or --json")
    if prefix and active:
        raise click.UsageError("give --prefix or --active, not both")
    prefix, project = chosen_prefix(prefix, os.environ, active=active)
    if not no_check:
        refuse_unless_current(prefix, project)
    if arguments and arguments[0].endswith(".py") and Path(arguments[0]).is_file():
        arguments = ("python", *arguments)
    plan = launch(prefix, arguments, preload=preload)
    findings = plan.findings
    if strict:
        findings = [msgspec.structs.replace(finding, severity="error") for finding in findings]
    about = {"libraries": list(map(str, plan.libraries)), "prepend": plan.prepends}
    report(findings, as_json=as_json, prefix=str(plan.prefix), **about)
    if as_json or exit_status(findings):
        return exit_status(findings)
    if prints:
        click.echo("\n".join(plan.exports()))
        return 0
    return _start(arguments, plan.variables, plan.prefix)


def _start(arguments: Sequence[str], variables: dict[str, str], prefix: Path) -> int:
    """Let the program take over this process, so that signals and the exit status are its own."""
    program = shutil.which(arguments[0], path=variables["PATH"])
    if program is None:
        raise BadInput(f"{arguments[0]} is not a program on PATH or in {prefix}")
    if sys.platform == "win32":
        # Windows cannot replace a process. Ctrl-C reaches the child, which decides when to end.
        signal.signal(signal.SIGINT, lambda *_: None)
        return subprocess.run([program, *arguments[1:]], env=variables).returncode
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # Python finds its venv from the first argument.
    return os.execve(program, [program, *arguments[1:]], variables)
