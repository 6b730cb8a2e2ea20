"""This module defines the command `cudalock download`."""

import shlex
from pathlib import Path

import click

from cudalock.cli.defaults import usual_lock
from cudalock.cli.output import json_option, progress, report, say
from cudalock.model import megabytes


@click.command("download", epilog="Example: cudalock download -o vault")
@click.argument("lock", default=usual_lock, type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    "folder",
    metavar="DIR",
    required=True,
    type=click.Path(path_type=Path),
    help="The folder to save them in.",
)
@click.option("--environment", metavar="NAME", help="Only this one of the lock's environments.")
@json_option
def command(lock: Path, folder: Path, environment: str | None, as_json: bool) -> None:
    """Save every file of LOCK (default: lock/), for `cudalock install --from`."""
    from cudalock.install.download import download

    with progress() as show:
        paths = download(lock, folder, environment=environment, progress=show)
    size = sum(path.stat().st_size for path in paths)
    report([], as_json=as_json, folder=str(folder), files=list(map(str, paths)), bytes=size)
    if not as_json:
        say(f"{folder} has {len(paths)} files, {megabytes(size)}.")
        say(f"To install from it: cudalock install --from {shlex.quote(str(folder))}")
