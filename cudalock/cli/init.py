"""This module defines the command `cudalock init`."""

import shlex
import sys
from pathlib import Path

import click

from cudalock.cli.output import json_option, report
from cudalock.errors import BadInput
from cudalock.findings import Code

_DEFAULT = "spec.toml"
_QUESTION = "Add [tool.cudalock] to pyproject.toml, to lock this project's dependencies?"


@click.command("init", epilog="Example: cudalock init --from environment.yml")
@click.option("--from", "from_file", metavar="FILE", help="An environment file to convert.")
@click.option("-o", "--output", help=f"The spec to write.  [default: {_DEFAULT}]")
@click.option("--python", help="The Python version, if the file's or this one's will not do.")
@click.option(
    "--pyproject/--no-pyproject",
    "adds_table",
    default=None,
    help="Add [tool.cudalock] to pyproject.toml, or do not. Default: add it, asking on a terminal.",
)
@json_option
def command(
    from_file: str | None,
    output: str | None,
    python: str | None,
    adds_table: bool | None,
    as_json: bool,
) -> None:
    """Write a first spec, for this folder's code or from a file. It never replaces one."""
    from cudalock.init import pyproject
    from cudalock.init.flow import init_spec

    if adds_table and output:
        raise click.UsageError("--pyproject and --output both say where to write; give one.")
    if adds_table is None and not (output or from_file) and pyproject.is_project():
        if pyproject.has_table():
            fix = f"Run `cudalock resolve`. For a {_DEFAULT} that outranks it, add --no-pyproject."
            raise BadInput("pyproject.toml already has [tool.cudalock]", fix, Code.FILE_IN_THE_WAY)
        if sys.stdin.isatty() and not (as_json or Path(_DEFAULT).exists()):
            adds_table = click.confirm(_QUESTION, default=True, err=True)
        else:
            # A spec.toml would hide the project from `resolve`.
            adds_table = not Path(_DEFAULT).exists()
    path = pyproject.PYPROJECT if adds_table else Path(output or _DEFAULT)
    spec = init_spec(path, from_file=from_file, python=python)
    report(spec.findings, as_json=as_json, spec=str(spec.path))
    if not as_json:
        is_found = path == Path(_DEFAULT) or (adds_table and not Path(_DEFAULT).exists())
        argument = "" if is_found else f" {shlex.quote(str(path))}"
        done = "Added [tool.cudalock] to" if path.name == pyproject.PYPROJECT.name else "Wrote"
        click.echo(f"{done} {path}. Look it over, then run: cudalock resolve{argument}")
