"""This module defines the command `cudalock manifests`."""

from pathlib import Path

import click

from cudalock.cli.output import exit_status, json_option, progress, report
from cudalock.findings import Finding
from cudalock.indexes.cache import own_manifests
from cudalock.model import megabytes

_output_option = click.option(
    "-o",
    "--output",
    "folder",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Default: your copy, in the cache.",
)
_channel_option = click.option(
    "--channel", default="conda-forge", show_default=True, help="Its name or URL."
)
_rescan_option = click.option("--rescan", is_flag=True, help="Read known releases again.")


@click.group("manifests", epilog="Example: cudalock manifests update")
def command() -> None:
    """Refresh what cudalock knows of toolkits and framework builds."""


@command.command(epilog="Example: cudalock manifests update")
@_output_option
@_channel_option
@click.option("--redist", metavar="URL|DIR", help="Also read NVIDIA's redistrib JSON from here.")
@_rescan_option
@json_option
def update(
    folder: Path | None, channel: str, redist: str | None, rescan: bool, as_json: bool
) -> int:
    """Scrape the releases that the manifests lack. A source that fails keeps its rows."""
    from cudalock.indexes.pypi.repository import open_repository, user_index
    from cudalock.scrape.update import Update

    folder = folder or own_manifests()
    with open_repository() as repository, progress() as show:
        index = repository.http.register(user_index(Path.cwd()))
        done = Update(folder, repository, index, rescan=rescan, progress=show).run(channel, redist)
    report(done.findings, as_json=as_json, folder=str(folder), changed=done.changed)
    if not as_json:
        counts = ", ".join(f"{count} in {name}" for name, count in done.changed.items())
        click.echo(f"Wrote {folder}. New or changed rows: {counts}.")
    return _status(done.findings)


@command.command(epilog="Example: cudalock manifests links torch nvidia-cublas")
@click.argument("packages", nargs=-1)
@_output_option
@_channel_option
@_rescan_option
@click.option("--dry-run", is_flag=True, help="Only say how much there is to read.")
@json_option
def links(
    packages: tuple[str, ...],
    folder: Path | None,
    channel: str,
    rescan: bool,
    dry_run: bool,
    as_json: bool,
) -> int:
    """Stream the binaries that the link facts lack, of all packages or of those named.

    This can read many gigabytes. Stop it at any time; the next run goes on from there.
    """
    from cudalock.indexes.pypi.repository import open_repository, user_index
    from cudalock.scrape.links import LinkUpdate

    folder = folder or own_manifests()
    with open_repository() as repository, progress() as show:
        index = repository.http.register(user_index(Path.cwd()))
        scrape = LinkUpdate(folder, repository, show)
        due = scrape.due(index, channel, only=packages, rescan=rescan)
        changed = 0 if dry_run else scrape.run(due)
    size = sum(artifact.size for artifact in due)
    counts = {"due": len(due), "due-bytes": size, "changed": changed}
    report(scrape.findings, as_json=as_json, folder=str(folder), **counts)
    if not as_json:
        wrote = "" if dry_run else f" Wrote {folder}. New or changed rows: {changed}."
        click.echo(f"{len(due)} packages to read, {megabytes(size)}.{wrote}")
    return _status(scrape.findings)


@command.command(epilog="Example: cudalock manifests extensions vllm")
@click.argument("packages", nargs=-1)
@_output_option
@_channel_option
@_rescan_option
@json_option
def extensions(
    packages: tuple[str, ...], folder: Path | None, channel: str, rescan: bool, as_json: bool
) -> int:
    """Stream the binaries of the packages around the frameworks, or of those named.

    This can read many gigabytes. Stop it at any time; the next run goes on from there.
    """
    from cudalock.indexes.pypi.repository import open_repository, user_index
    from cudalock.scrape.dependants import update_dependants
    from cudalock.scrape.extension_update import ExtensionUpdate

    folder = folder or own_manifests()
    with open_repository() as repository, progress() as show:
        index = repository.http.register(user_index(Path.cwd()))
        scrape = ExtensionUpdate(folder, repository, index, channel, show)
        changed = scrape.run(packages, rescan=rescan)
        if not packages:
            update_dependants(folder, repository, index)
    report(scrape.findings, as_json=as_json, folder=str(folder), changed=changed)
    if not as_json:
        click.echo(f"Wrote {folder}. New or changed rows: {changed}.")
    return _status(scrape.findings)


@command.command(epilog="Example: cudalock manifests conda pytorch")
@click.argument("packages", nargs=-1)
@_output_option
@_channel_option
@_rescan_option
@json_option
def conda(
    packages: tuple[str, ...], folder: Path | None, channel: str, rescan: bool, as_json: bool
) -> int:
    """Stream a channel's CUDA builds of all frameworks, or of those named.

    This can read many gigabytes. Stop it at any time; the next run goes on from there.
    """
    from cudalock.indexes.pypi.repository import open_repository
    from cudalock.scrape.conda_contents import CondaContentsUpdate

    folder = folder or own_manifests()
    with open_repository() as repository, progress() as show:
        scrape = CondaContentsUpdate(folder, repository, show)
        changed = scrape.run(channel, packages, rescan=rescan)
    report(scrape.findings, as_json=as_json, folder=str(folder), changed=changed)
    if not as_json:
        click.echo(f"New or changed rows in {folder}: {changed}.")
    return _status(scrape.findings)


def _status(findings: list[Finding]) -> int:
    return 3 if exit_status(findings) else 0
