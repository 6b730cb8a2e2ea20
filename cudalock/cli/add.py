"""This module defines the command `cudalock add`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from cudalock.cli.output import causes_first, json_option, progress
from cudalock.cli.summary import report_resolution
from cudalock.model import DEFAULT_BUDGET_SECONDS

_PATH = click.Path(path_type=Path)


def editing_options(function: Callable[..., Any]) -> Callable[..., Any]:
    options = (
        click.option("--conda", is_flag=True, help="They are conda packages."),
        click.option("--group", metavar="NAME", default="", help="In this dependency group."),
        click.option("--dev", is_flag=True, help="The same as --group dev."),
        click.option("--optional", metavar="EXTRA", default="", help="In this extra."),
        click.option("--environment", metavar="NAME", default="", help="In this environment only."),
        click.option("--spec", default=".", type=_PATH, help="Default: as for `resolve`."),
        click.option(
            "-o", "--output", "folder", metavar="DIR", type=_PATH, help="The lock's folder."
        ),
        click.option("--offline", is_flag=True, help="Use only the cache."),
        click.option("--no-read-binaries", is_flag=True, help="As for `resolve`."),
        json_option,
    )
    for option in reversed(options):
        function = option(function)
    return function


def edit(options: dict[str, Any], added: list[str], removed: list[str]) -> None:
    from cudalock.cli.memory import share_memory_between_threads
    from cudalock.project.editing import edit_spec
    from cudalock.project.resolution import Options
    from cudalock.spec import find_spec
    from cudalock.spec.editing import Scope
    from cudalock.spec.lock_folder import lock_folder

    if options["dev"] and options["group"]:
        raise click.UsageError("--dev and --group both name a group; give one.")
    group = "dev" if options["dev"] else options["group"]
    scope = Scope(options["conda"], group, options["environment"], options["optional"])
    spec = find_spec(options["spec"])
    share_memory_between_threads()
    with causes_first(as_json=options["as_json"]) as on_refusal, progress() as show:
        settings = Options(
            spec,
            options["folder"] or lock_folder(spec),
            upgrade=False,
            upgraded=[],
            offline=options["offline"],
            strict=False,
            budget=DEFAULT_BUDGET_SECONDS,
            progress=show,
            reads_binaries=not options["no_read_binaries"],
            on_refusal=on_refusal,
        )
        done = edit_spec(settings, scope, added=added, removed=removed)
    report_resolution(done, options["spec"], as_json=options["as_json"])


@click.command("add", epilog='Example: cudalock add "transformers>=4.57" peft')
@click.argument("requirements", nargs=-1, required=True)
@click.option("-e", "--editable", is_flag=True, help="They are folders, to be installed editable.")
@editing_options
def command(requirements: tuple[str, ...], editable: bool, **options: Any) -> None:
    """Add REQUIREMENTS to the spec and lock it again. A refusal changes nothing."""
    if editable and options["conda"]:
        raise click.UsageError("a conda package cannot be editable")
    edit(options, [f"{'-e ' * editable}{text}" for text in requirements], [])
