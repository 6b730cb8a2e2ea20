"""This module defines the command `cudalock why`."""

import difflib
from pathlib import Path

import click

from cudalock.cli.defaults import usual_lock
from cudalock.cli.output import json_option, report
from cudalock.errors import CudalockError
from cudalock.findings import Code, error
from cudalock.lockfile import queries, read_lock


@click.command("why", epilog="Example: cudalock why cublas")
@click.argument("name")
@click.argument("lock", default=usual_lock, type=click.Path(path_type=Path))
@json_option
def command(name: str, lock: Path, as_json: bool) -> None:
    """Show what brings a package or a CUDA component into LOCK (default: lock/)."""
    environments = read_lock(lock).environments
    found = [(e, package) for e in environments for package in queries.named(e, name)]
    if not found:
        names = sorted({package.name for e in environments for package in e.packages})
        close = difflib.get_close_matches(name, names, 1)
        raise CudalockError(
            [error(Code.NOT_IN_LOCK, "no-such-name", lock=lock, required=name, close=close)]
        )
    answers = []
    for environment, package in found:
        chains = queries.chains(environment, package)
        notes = [c.note for c in environment.components if c.provider == package.name and c.note]
        limits = list(queries.spec_limits(environment, package))
        if limits:
            notes.append(f"the spec limits it to {', '.join(limits)}")
        if cause := environment.held_back.get(queries.label_of(package), ""):
            notes.append(f"it is not newer, since {cause}")
        notes += [each for each in queries.lessons_about(environment, package) if each not in cause]
        about = {"environment": environment.name, "name": package.name, "version": package.version}
        answers.append(about | {"chains": chains, "notes": notes})
        if not as_json:
            where = f"[{environment.name}] " if environment.name else ""
            click.echo(f"{where}{package.name} {package.version}")
            click.echo("\n".join(f"  {line}" for line in (*map(" -> ".join, chains), *notes)))
    report([], as_json=as_json, packages=answers)
