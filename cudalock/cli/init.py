"""This module defines the command `cudalock init`."""

import shlex

import click

from cudalock.cli.output import json_option, report

_DEFAULT = "spec.toml"


@click.command("init", epilog="Example: cudalock init --from environment.yml")
@click.option("--from", "from_file", metavar="FILE", help="An environment file to convert.")
@click.option("-o", "--output", default=_DEFAULT, show_default=True, help="The spec to write.")
@click.option("--python", help="The Python version, if the file's or this one's will not do.")
@json_option
def command(from_file: str | None, output: str, python: str | None, as_json: bool) -> None:
    """Write a first spec, for this machine or from a file. It never replaces one."""
    from cudalock.init.flow import init_spec

    spec = init_spec(output, from_file=from_file, python=python)
    report(spec.findings, as_json=as_json, spec=str(spec.path))
    if not as_json:
        argument = "" if output == _DEFAULT else f" {shlex.quote(output)}"
        click.echo(f"Wrote {spec.path}. Look it over, then run: cudalock resolve{argument}")
