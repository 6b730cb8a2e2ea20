"""This module defines the command `cudalock tree`."""

from pathlib import Path
from typing import Any

import click

from cudalock.cli.defaults import usual_lock
from cudalock.cli.output import json_option, report
from cudalock.errors import CudalockError
from cudalock.findings import Code, error
from cudalock.lockfile import PypiPackage
from cudalock.lockfile.queries import label_of, named
from cudalock.lockfile.tree import Tree, TreeRow


@click.command("tree", epilog="Example: cudalock tree --package numpy --invert")
@click.argument("lock", default=usual_lock, type=click.Path(path_type=Path))
@click.option("--environment", metavar="NAME", help="Show only this environment.")
@click.option("--package", metavar="NAME", help="Start from this package.")
@click.option("--invert", is_flag=True, help="Under each package, show what needs it.")
@click.option("-d", "--depth", type=click.IntRange(min=0), help="Show this many levels below.")
@json_option
def command(
    lock: Path,
    environment: str | None,
    package: str | None,
    invert: bool,
    depth: int | None,
    as_json: bool,
) -> None:
    """Show who needs what in LOCK (default: lock/)."""
    from cudalock.inventory.lock import environments

    shown = []
    for each in environments(lock, environment):
        tree = Tree(each, is_inverted=invert)
        roots = named(each, package) if package else tree.roots()
        if roots or not package:
            shown.append((each.name, list(tree.rows(roots, depth))))
    if not shown:
        absent = error(Code.NOT_IN_LOCK, "no-such-name", lock=lock, required=package, close=[])
        raise CudalockError([absent])
    found = [{"name": name, "packages": _nested(rows)} for name, rows in shown]
    report([], as_json=as_json, environments=found)
    if as_json:
        return
    for name, rows in shown:
        if name:
            click.echo(f"[{name}]")
        for row in rows:
            click.echo(_line(row))
    if any(row.is_repeated for _, rows in shown for row in rows):
        click.echo("(*) What is under it is shown above.")


def _line(row: TreeRow) -> str:
    package = row.package
    line = f"{'  ' * row.depth}{label_of(package)} {package.version}".rstrip()
    if row.depth == 0 and isinstance(package, PypiPackage) and package.groups:
        line += f" (group {', '.join(package.groups)})"
    if row.is_repeated:
        line += " (*)"
    return line


def _nested(rows: list[TreeRow]) -> list[dict[str, Any]]:
    levels: list[list[dict[str, Any]]] = [[]]
    for depth, package, is_repeated in rows:
        under: list[dict[str, Any]] = []
        ecosystem = "pypi" if isinstance(package, PypiPackage) else "conda"
        node = {"name": package.name, "version": package.version, "ecosystem": ecosystem}
        levels[depth].append({**node, "repeated": is_repeated, "packages": under})
        levels[depth + 1 :] = [under]
    return levels[0]
