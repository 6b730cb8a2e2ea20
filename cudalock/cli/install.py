"""This module defines the command `cudalock install`."""

import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cudalock.cli.output import exit_status, json_option, pausing_progress, progress, report, say

if TYPE_CHECKING:
    from cudalock.install.flow import InstallReport

_PATH = click.Path(path_type=Path)


@click.command("install", epilog="Example: cudalock install --prefix /scratch/env")
@click.argument("lock", required=False, type=_PATH)
@click.option("--prefix", metavar="DIR", type=_PATH, help="Default: .venv beside the spec.")
@click.option("--environment", metavar="NAME", help="Default: the one that fits this host.")
@click.option("--from", "vault", metavar="DIR", type=_PATH, help="Use a download, and no network.")
@click.option("--spec", type=_PATH, help="The lock's spec, if that is not beside lock/.")
@click.option("--group", "groups", metavar="NAME", multiple=True, help="Add a dependency group.")
@click.option("--only-group", "only_groups", metavar="NAME", multiple=True, help="Take it alone.")
@click.option("--no-dev", is_flag=True, help="Leave the group dev out.")
@click.option("--no-project", is_flag=True, help="Leave the project itself out.")
@click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")
@click.option("--adopt", is_flag=True, help="Take over an environment that cudalock did not make.")
@click.option("--no-compile", is_flag=True, help="Leave the bytecode to the first import.")
@click.option("--no-check", is_flag=True, help="Skip the closing imports and doctor's check.")
@click.option("--any-host", is_flag=True, help="Install even if this host could not run it.")
@json_option
def command(
    lock: Path | None,
    prefix: Path | None,
    environment: str | None,
    vault: Path | None,
    spec: Path | None,
    groups: tuple[str, ...],
    only_groups: tuple[str, ...],
    no_dev: bool,
    no_project: bool,
    dry_run: bool,
    adopt: bool,
    no_compile: bool,
    no_check: bool,
    any_host: bool,
    as_json: bool,
) -> int:
    """Make an environment equal to LOCK (default: lock/), and show that it loads."""
    from packaging.utils import canonicalize_name

    from cudalock.install.flow import install

    chosen = [canonicalize_name(name) for name in (*groups, *only_groups)]
    if only_groups and groups:
        raise click.UsageError("give --group or --only-group, not both")
    with progress() as show:
        done = install(
            lock,
            prefix,
            environment=environment,
            from_folder=vault,
            spec=spec,
            groups=chosen if no_dev or only_groups else [*chosen, "dev"],
            only_groups=bool(only_groups),
            project=not no_project,
            adopt=adopt,
            confirm=lambda going: not as_json and _agrees_to_lose(going),
            dry_run=dry_run,
            compile_bytecode=not no_compile,
            check=not no_check,
            check_host=not any_host,
            progress=show,
        )
    lists = {"installed": done.installed, "removed": done.removed, "imported": done.imported}
    about = {"prefix": str(done.prefix), "environment": done.environment.name}
    report(done.findings, as_json=as_json, **about, **lists)
    status = exit_status(done.findings)
    if as_json:
        return status
    if dry_run:
        _print_plan(done)
    else:
        _print_result(done, has_failed=bool(status), names_prefix=prefix is not None)
    return status


def _agrees_to_lose(going: list[str]) -> bool:
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    with pausing_progress():
        say(f"These would go, and cudalock did not put them there: {', '.join(going)}.", err=True)
        return click.confirm("Let cudalock take over this environment?", err=True)


def _shown(prefix: Path) -> str:
    return os.path.relpath(prefix) if prefix.is_relative_to(Path.cwd()) else str(prefix)


def _title(done: "InstallReport") -> str:
    name = done.environment.name
    return f"{_shown(done.prefix)} [{name}]" if name else _shown(done.prefix)


def _print_plan(done: "InstallReport") -> None:
    from cudalock.lockfile.queries import label_of

    if not (done.installed or done.removed or done.has_new_venv):
        say(f"{_title(done)}: already equal to the lock.")
        return
    say(f"{_title(done)}: would install {len(done.installed)} and remove {len(done.removed)}.")
    if done.has_new_venv:
        say(f"  + a venv with Python {done.environment.target.python}")
    versions = {label_of(package): package.version for package in done.environment.packages}
    for name in done.removed:
        say(f"  - {name}")
    for name in done.installed:
        say(f"  + {name} {versions[name]}".rstrip())


def _print_result(done: "InstallReport", *, has_failed: bool, names_prefix: bool) -> None:
    environment, shown = done.environment, _shown(done.prefix)
    if done.installed or done.removed:
        say(f"{_title(done)}: {len(done.installed)} installed, {len(done.removed)} removed.")
    elif done.has_new_venv:
        say(f"{_title(done)}: has a new Python {environment.target.python}.")
    else:
        say(f"{_title(done)}: already equal to the lock.")
    if done.imported:
        say(f"Imported {', '.join(done.imported)}.")
    if done.was_checked and environment.support and environment.target.is_linux:
        say("The checks found errors." if has_failed else "doctor found no error.")
    if has_failed:
        return
    option = f" --prefix {shlex.quote(shown)}" if names_prefix else ""
    advice = f"To use it: cudalock run{option} -- python"
    if not environment.target.platform.startswith("win"):
        advice += f", or . {shlex.quote(f'{shown}/bin/activate')}"
    say(advice)
