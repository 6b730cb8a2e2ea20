"""This module defines the command `cudalock diff`."""

import re
import subprocess
import tempfile
from pathlib import Path

import click

from cudalock.cli.defaults import usual_lock
from cudalock.cli.output import json_option, report
from cudalock.errors import BadInput
from cudalock.findings import Code
from cudalock.lockfile import LOCK_NAME, Lock, queries, read_lock


@click.command("diff", epilog="Example: cudalock diff origin/main --markdown")
@click.argument("old", default="HEAD")
@click.argument("new", default=usual_lock, type=click.Path(path_type=Path))
@click.option("--markdown", is_flag=True, help="Print a table for a pull request.")
@json_option
def command(old: str, new: Path, markdown: bool, as_json: bool) -> None:
    """Compare two locks, each given as its file or its folder.

    OLD can also be a git revision, and is HEAD by default. NEW is lock/ by default.
    """
    after = read_lock(new)
    is_path = Path(old).is_file() or Path(old).is_fifo() or Path(old, LOCK_NAME).exists()
    changes = list(queries.changes(read_lock(Path(old)) if is_path else _at(old, new), after))
    if as_json:
        report([], as_json=True, changes=changes)
    elif not changes:
        click.echo("The locks install the same files.")
    else:
        click.echo("\n".join(_table(changes) if markdown else map(str, changes)))


def _at(revision: str, lock: Path) -> Lock:
    path = lock / LOCK_NAME if lock.is_dir() else lock
    show = ["git", "-C", str(path.parent), "cat-file", "blob", "--end-of-options"]
    show.append(f"{revision}:./{path.name}")
    try:
        done = subprocess.run(show, capture_output=True)
    except OSError:
        message = f"{revision} is not a lock, and git is needed to read a revision"
        raise BadInput(message, "Install git, or give a lock's folder.", Code.NO_LOCK) from None
    if done.returncode:
        message = f"{revision} is neither a lock nor a git revision that has {path}"
        raise BadInput(message, "Give a lock's folder, a branch or a commit.", Code.NO_LOCK)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, LOCK_NAME).write_bytes(done.stdout)
        try:
            return read_lock(Path(folder))
        except BadInput as problem:
            found = problem.findings[0]
            message = found.message.replace(str(Path(folder, LOCK_NAME)), f"{revision}:{path}")
            fix = "Compare with another revision." if found.code == Code.DAMAGED_LOCK else found.fix
            raise BadInput(message, fix, found.code) from None


def _table(changes: list[queries.Change]) -> list[str]:
    first = 0 if any(change.environment for change in changes) else 1
    rows = [("Environment", "What", "Before", "After"), ("---",) * 4]
    rows += [(c.environment, c.subject, c.old or "none", c.new or "none") for c in changes]
    cells = ([re.sub(r"([|*_<\[\\`])", r"\\\1", cell) for cell in row[first:]] for row in rows)
    return [f"| {' | '.join(row)} |" for row in cells]
