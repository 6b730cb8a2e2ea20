"""This module defines the command `cudalock schema`."""

import click

from cudalock.cli.output import print_json
from cudalock.spec.schema import json_schema


@click.command("schema", epilog="Example: cudalock schema > spec.schema.json")
def command() -> None:
    """Print the spec's JSON Schema, for editors."""
    print_json(json_schema())
