"""This module defines the command `cudalock remove`."""

from typing import Any

import click

from cudalock.cli.add import edit, editing_options


@click.command("remove", epilog="Example: cudalock remove peft")
@click.argument("names", nargs=-1, required=True)
@editing_options
def command(names: tuple[str, ...], **options: Any) -> None:
    """Take the packages NAMES out of the spec and lock it again. A refusal changes nothing."""
    edit(options, [], list(names))
