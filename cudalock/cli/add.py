"""This module defines the command `cudalock add`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from cudalock.cli.output import json_option, progress
from cudalock.cli.summary import report_resolution

_PATH = click.Path(path_type=Path)


def editing_options(function: Callable[..., Any]) -> Callable[..., Any]:
    options = (
        click.option("--conda", is_flag=True, help="They are conda packages."),
        click.option("--group", metavar="NAME", default="", help="In this dependency group."),
        click.option("--environment", metavar="NAME", default="", help="In this environment only."),
        click.option("--spec", default=".", type=_PATH, help="Default: as for `resolve`."),
        click.option(
            "-o", "--output", "folder", metavar="DIR", type=_PATH, help="The lock's folder."
        ),
        json_option,
    )
    for option in reversed(options):
        function = option(function)
    return function


def edit(options: dict[str, Any], added: list[str], removed: list[str]) -> None:
    from cudalock.resolve.editing import edit_spec
    from cudalock.spec.editing import Scope

    scope = Scope(options["conda"], options["group"], options["environment"])
    with progress() as show:
        places = options["spec"], options["folder"], scope
        done = edit_spec(*places, added=added, removed=removed, progress=show)
    report_resolution(done, options["spec"], as_json=options["as_json"])


@click.command("add", epilog='Example: cudalock add "transformers>=4.57" peft')
@click.argument("requirements", nargs=-1, required=True)
@click.option("-e", "--editable", is_flag=True, help="They are folders, to be installed editable.")
@editing_options
def command(requirements: tuple[str, ...], editable: bool, **options: Any) -> None:
    """Add REQUIREMENTS to the spec and lock it again. A refusal changes nothing."""
    edit(options, [f"{'-e ' * editable}{text}" for text in requirements], [])
