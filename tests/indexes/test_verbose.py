"""-v shows what a command does."""

import click
import pytest

from cudalock.cli import cudalock


@pytest.mark.parametrize("words", [["-v", "resolve"], ["resolve", "--verbose"]])
def test_requests_are_logged_only_when_asked(world, project, words):
    project.write_spec('packages = ["tqdm"]')
    result = project.run(*words, "--json")
    assert (result.json["ok"], f"GET {world.url}/simple/tqdm/" in result.err) == (True, True)
    assert "GET" not in project.resolve().err


@pytest.mark.parametrize(
    "name", [*cudalock.list_commands(click.Context(cudalock)), "manifests update"]
)
def test_every_command_has_the_flag(project, name):
    assert "-v, --verbose" in project.run(*name.split(), "--help").out
