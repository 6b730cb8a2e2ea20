"""This module defines the command `cudalock manifests`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from cudalock.cli.output import exit_status, json_option, progress, report, say
from cudalock.indexes.cache import own_manifests
from cudalock.model import megabytes

_TABLES = (
    "toolkits",
    "providers",
    "builds",
    "exports",
    "links",
    "extensions",
    "dependants",
    "conda-contents",
)
_OPTIONS = (
    click.argument("packages", nargs=-1),
    click.option(
        "-o",
        "--output",
        "folder",
        metavar="DIR",
        type=click.Path(path_type=Path, file_okay=False),
        help="Default: your own rows, in the cache.",
    ),
    click.option("--channel", default="conda-forge", show_default=True, help="Its name or URL."),
    click.option("--rescan", is_flag=True, help="Read known releases again."),
    click.option("--dry-run", is_flag=True, help="Only say how much there is to read."),
    json_option,
)


def _refresh_options(function: Callable[..., int]) -> Callable[..., int]:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


@click.group("manifests", epilog="Example: cudalock manifests update")
def command() -> None:
    """Refresh what cudalock knows of toolkits, frameworks and extensions."""


@command.command(epilog="Example: cudalock manifests update --dry-run")
@_refresh_options
@click.option(
    "--table", "tables", type=click.Choice(_TABLES), multiple=True, help="Refresh only this."
)
@click.option("--redist", metavar="URL|DIR", help="Also read NVIDIA's redistrib JSON from here.")
def update(**options: Any) -> int:
    """Read the releases that the manifests lack, of all packages or of those named.

    This can read many gigabytes, and says first how many. Stop it at any time; the next run goes on
    from there. No row is ever lost.
    """
    return _refresh(**options)


@command.command(epilog="Example: cudalock manifests links torch nvidia-cublas")
@_refresh_options
def links(**options: Any) -> int:
    """Update only the link facts of the frameworks and of NVIDIA's libraries."""
    return _refresh(tables=["links"], reports_one_count=True, **options)


@command.command(epilog="Example: cudalock manifests extensions vllm")
@_refresh_options
def extensions(**options: Any) -> int:
    """Update only the packages around the frameworks, and what the frameworks export."""
    return _refresh(
        tables=["exports", "extensions", "dependants"], reports_one_count=True, **options
    )


@command.command(epilog="Example: cudalock manifests conda pytorch")
@_refresh_options
def conda(**options: Any) -> int:
    """Update only the contents of a channel's CUDA builds of the frameworks."""
    return _refresh(tables=["conda-contents"], reports_one_count=True, **options)


@command.command(epilog="Example: cudalock manifests index team-manifests")
@click.argument("folder", type=click.Path(path_type=Path, exists=True, file_okay=False))
def index(folder: Path) -> int:
    """List FOLDER's files in its index.json, after an edit by hand, so that it can be served."""
    from cudalock.manifests import folders, saving

    saving.write_index(folder)
    say(f"Wrote {folder / folders.INDEX_FILE}.")
    return 0


def _refresh(
    *,
    tables: Sequence[str],
    packages: Sequence[str],
    folder: Path | None,
    channel: str,
    rescan: bool,
    dry_run: bool,
    as_json: bool,
    redist: str | None = None,
    reports_one_count: bool = False,
) -> int:
    from packaging.utils import canonicalize_name

    from cudalock.indexes.pypi.repository import open_repository, user_index
    from cudalock.manifests.team import fetch_team_manifests
    from cudalock.scrape.refresh import Refresh
    from cudalock.scrape.update import carry_out, make_plan

    fetch_team_manifests(refresh=True)
    # Another folder may be the one that the team's is made from, and must not lack the team's rows.
    with_team, folder = folder is None, folder or own_manifests()
    # conda's names keep their dots and underscores.
    only = {*map(str.lower, packages), *map(canonicalize_name, packages)}
    with open_repository(refresh=True) as repository:
        address = repository.http.register(user_index(Path.cwd()))
        refresh = Refresh(folder, with_team, repository, address, channel, redist, only, rescan)
        with progress() as refresh.progress:
            plan = make_plan(refresh, tables)
        due = [reading.size for readings in plan.values() for reading in readings]
        if dry_run and not as_json:
            say(_amount(due))
        elif due:
            say(_amount(due), err=True)
        with progress() as refresh.progress:
            changed = dict.fromkeys(plan, 0) if dry_run else carry_out(refresh, plan)
    fields = {
        "due": len(due),
        "due-bytes": sum(filter(None, due)),
        "changed": sum(changed.values()) if reports_one_count else changed,
    }
    report(refresh.findings, as_json=as_json, folder=str(folder), **fields)
    if not (as_json or dry_run):
        counts = ", ".join(f"{count} in {name}" for name, count in changed.items() if count)
        say(f"New rows in {folder}: {counts or 'none'}.")
    return 3 if exit_status(refresh.findings) else 0


def _amount(sizes: list[int | None]) -> str:
    known = megabytes(sum(filter(None, sizes)))
    if None in sizes:
        return f"Files to read: {len(sizes)}; {known}, and {sizes.count(None)} of no stated size."
    return f"Files to read: {len(sizes)}; at most {known}."
