"""This module defines the command `cudalock sbom`."""

from pathlib import Path

import click

from cudalock.cli.defaults import usual_lock
from cudalock.cli.output import print_json
from cudalock.errors import BadInput
from cudalock.lockfile import read_lock


@click.command("sbom", epilog="Example: cudalock sbom > sbom.cdx.json")
@click.argument("lock", default=usual_lock, type=click.Path(path_type=Path))
@click.option("-e", "--environment", "name", help="Which one, if the lock has several.")
def command(lock: Path, name: str | None) -> None:
    """Print a CycloneDX bill of materials for LOCK (default: lock/)."""
    from cudalock.formats.write.sbom import cyclonedx

    environments = read_lock(lock).environments
    chosen = [environment for environment in environments if name in (None, environment.name)]
    if len(chosen) != 1:
        names = ", ".join(environment.name for environment in environments)
        fix = f"Give --environment with one of: {names}." if names else "Leave --environment out."
        raise BadInput(
            f"{lock} has {f'no environment {name}' if name else 'several environments'}", fix
        )
    print_json(cyclonedx(chosen[0]))
