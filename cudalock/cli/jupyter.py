"""This module defines the command `cudalock jupyter`."""

import os
from pathlib import Path

import click

from cudalock.cli.output import json_option, report, say


@click.command("jupyter", epilog="Example: cudalock jupyter --name training")
@click.option("--name", help="Default: the name of the project's folder.")
@click.option("--prefix", type=click.Path(path_type=Path), help="Default: the project's .venv.")
@json_option
def command(name: str | None, prefix: Path | None, as_json: bool) -> None:
    """Register the environment as a Jupyter kernel that has the lock's variables."""
    from cudalock.prefixes.location import chosen_prefix
    from cudalock.run.currency import refuse_unless_current
    from cudalock.run.jupyter import default_name, register_kernel

    prefix, project = chosen_prefix(prefix, os.environ)
    refuse_unless_current(prefix, project)
    name = name.lower() if name else default_name(prefix)
    path = register_kernel(prefix, name)
    report([], as_json=as_json, name=name, path=str(path))
    if not as_json:
        say(f"Registered the kernel {name}. To remove it, delete {path.parent}")
