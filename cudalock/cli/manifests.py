"""`cudalock manifests update`."""

from pathlib import Path

import click

from cudalock.cli.output import json_option, progress, report
from cudalock.net.cache import own_manifests


@click.group("manifests")
def command() -> None:
    """Refresh what cudalock knows of toolkits and framework builds."""


@command.command(epilog="Example: cudalock manifests update")
@click.option(
    "-o",
    "--output",
    "folder",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Default: your copy, in the cache.",
)
@click.option("--channel", default="conda-forge", show_default=True, help="Its name or URL.")
@click.option("--redist", metavar="URL|DIR", help="Also read NVIDIA's redistrib JSON from here.")
@click.option("--rescan", is_flag=True, help="Read known releases again.")
@json_option
def update(
    folder: Path | None, channel: str, redist: str | None, rescan: bool, as_json: bool
) -> int:
    """Scrape the releases that the manifests lack. A source that fails keeps its rows."""
    from cudalock.pypi.repository import open_repository, user_index
    from cudalock.scrape.update import Update

    folder = folder or own_manifests()
    with open_repository() as repository, progress() as show:
        index = repository.http.register(user_index(Path.cwd()))
        done = Update(folder, repository, index, rescan=rescan, progress=show).run(channel, redist)
    report(done.findings, as_json=as_json, folder=str(folder), changed=done.changed)
    if not as_json:
        counts = ", ".join(f"{count} in {name}" for name, count in done.changed.items())
        click.echo(f"Wrote {folder}. New or changed rows: {counts}.")
    return 3 if any(finding.severity == "error" for finding in done.findings) else 0
