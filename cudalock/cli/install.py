"""This module defines the command `cudalock install`."""

import os
import shlex
from pathlib import Path

import click

from cudalock.cli.output import exit_status, json_option, progress, report, say

_PATH = click.Path(path_type=Path)


@click.command("install", epilog="Example: cudalock install --prefix /scratch/env")
@click.argument("lock", default="lock", type=_PATH)
@click.option("--prefix", metavar="DIR", type=_PATH, help="Default: .venv beside the spec.")
@click.option("--environment", metavar="NAME", help="Default: the one that fits this host.")
@click.option("--from", "vault", metavar="DIR", type=_PATH, help="Use a download, and no network.")
@click.option("--spec", type=_PATH, help="The lock's spec, if that is not beside lock/.")
@click.option("--group", "groups", metavar="NAME", multiple=True, help="Add a dependency group.")
@click.option("--no-dev", is_flag=True, help="Leave the group dev out.")
@click.option("--no-project", is_flag=True, help="Leave the project itself out.")
@click.option("--no-check", is_flag=True, help="Skip the closing imports and doctor's check.")
@click.option("--any-host", is_flag=True, help="Install even if this host could not run it.")
@json_option
def command(
    lock: Path,
    prefix: Path | None,
    environment: str | None,
    vault: Path | None,
    spec: Path | None,
    groups: tuple[str, ...],
    no_dev: bool,
    no_project: bool,
    no_check: bool,
    any_host: bool,
    as_json: bool,
) -> int:
    """Make an environment equal to LOCK (default: lock/), and show that it loads."""
    from packaging.utils import canonicalize_name

    from cudalock.install.flow import install

    with progress() as show:
        done = install(
            lock,
            prefix,
            environment=environment,
            from_folder=vault,
            spec=spec,
            groups=[*map(canonicalize_name, groups), *["dev"] * (not no_dev)],
            project=not no_project,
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
    shown = os.path.relpath(done.prefix) if done.prefix.is_relative_to(Path.cwd()) else done.prefix
    name = f" [{done.environment.name}]" if done.environment.name else ""
    changes = f"{len(done.installed)} installed, {len(done.removed)} removed"
    changes = changes if done.installed or done.removed else "already equal to the lock"
    say(f"{shown}{name}: {changes}.")
    if done.imported:
        say(f"Imported {', '.join(done.imported)}.")
    if done.was_checked and done.environment.support and done.environment.target.is_linux:
        say("The checks found errors." if status else "doctor found no error.")
    if not status and done.environment.target.is_linux:
        option = f" --prefix {shlex.quote(str(shown))}" if prefix else ""
        activate = shlex.quote(f"{shown}/bin/activate")
        say(f"To use it: cudalock run{option} -- python, or . {activate}")
    return status
