"""This module defines the command `cudalock diff`."""

from pathlib import Path

import click

from cudalock.cli.output import json_option, report
from cudalock.lockfile import queries, read_lock


@click.command("diff", epilog="Example: cudalock diff <(git show main:lock/cudalock.lock) lock")
@click.argument("old", type=click.Path(path_type=Path))
@click.argument("new", type=click.Path(path_type=Path))
@json_option
def command(old: Path, new: Path, as_json: bool) -> None:
    """Compare two locks, each given as its file or its folder."""
    changes = list(queries.changes(read_lock(old), read_lock(new)))
    if as_json:
        report([], as_json=True, changes=changes)
        return
    for change in changes:
        click.echo(str(change))
    if not changes:
        click.echo("The locks install the same files.")
