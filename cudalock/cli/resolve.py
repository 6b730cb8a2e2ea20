"""This module is the command `cudalock resolve`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from cudalock.cli import news
from cudalock.cli.output import causes_first, json_option, progress, report, say
from cudalock.model import DEFAULT_BUDGET_SECONDS

if TYPE_CHECKING:
    from cudalock.project.resolution import Resolution


@click.command("resolve", epilog="Example: cudalock resolve spec.toml --upgrade-package torch")
@click.argument("spec", default=".", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    "folder",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Default: lock/ beside the spec.",
)
@click.option("--check", is_flag=True, help="Write nothing; exit 1 if the lock is stale or edited.")
@click.option("--dry-run", is_flag=True, help="Show what would change, and write nothing.")
@click.option("-U", "--upgrade", is_flag=True, help="Ignore the earlier lock's pins.")
@click.option(
    "-P",
    "--upgrade-package",
    "upgraded",
    metavar="REQUIREMENT",
    multiple=True,
    help="Let this package move, into a range if one is given.",
)
@click.option("--offline", is_flag=True, help="Use only the cache.")
@click.option(
    "--no-read-binaries",
    "skips_binaries",
    is_flag=True,
    help="Do not download packages to read their binaries; name them as unchecked.",
)
@click.option("--strict", is_flag=True, help="Exit 1, writing nothing, if there is a warning.")
@click.option(
    "--budget",
    metavar="SECONDS",
    type=click.FloatRange(min=0, min_open=True),
    default=DEFAULT_BUDGET_SECONDS,
    show_default=True,
    help="Give up on an environment after this long.",
)
@json_option
def command(
    spec: Path,
    folder: Path | None,
    check: bool,
    dry_run: bool,
    upgrade: bool,
    upgraded: tuple[str, ...],
    offline: bool,
    skips_binaries: bool,
    strict: bool,
    budget: float,
    as_json: bool,
) -> int:
    """Write the lock for SPEC (default: spec.toml, else [tool.cudalock] in pyproject.toml)."""
    if check:
        if upgrade or upgraded:
            raise click.UsageError("--check changes nothing, so it cannot upgrade")
        return _check(spec, folder, as_json=as_json)
    from cudalock.cli.memory import share_memory_between_threads
    from cudalock.cli.summary import report_resolution
    from cudalock.project.flow import resolve

    share_memory_between_threads()
    with causes_first(as_json=as_json) as on_refusal, progress() as show:
        done = resolve(
            spec,
            folder,
            upgrade=upgrade,
            upgrade_packages=upgraded,
            offline=offline,
            strict=strict,
            budget=budget,
            progress=show,
            read_binaries=not skips_binaries,
            dry_run=dry_run,
            on_refusal=on_refusal,
        )
    if dry_run and not as_json:
        _print_dry_run(done)
    else:
        report_resolution(done, spec, as_json=as_json)
    return 0


def _print_dry_run(done: "Resolution") -> None:
    report(news.findings(done, is_verbose=False), as_json=False)
    lines = news.changes(done, is_verbose=False)
    say("Would change:" if lines else "No pin would change.")
    for line in lines:
        say(f"  {line}")


def _check(spec: Path, folder: Path | None, *, as_json: bool) -> int:
    from cudalock.project.staleness import check

    findings = check(spec, folder)
    report(findings, as_json=as_json)
    if not (findings or as_json):
        say("The lock is up to date.")
    return 1 if findings else 0
