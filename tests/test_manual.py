"""The manual's examples work, and the manual and the command line cover each other."""

import json
import re
import shlex
import sys
import tomllib
from pathlib import Path

import click
import jsonschema
import pytest

from cudalock import api
from cudalock.cli import cudalock
from cudalock.findings import Code
from cudalock.spec import parse_spec
from cudalock.spec.schema import INDEX_KEYS, KEYS, MACHINE_KEYS, json_schema
from tests.support.world import CATALOG

ROOT = Path(__file__).parents[1]
PAGES = {
    path: path.read_text("utf-8") for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
}
MANUAL = "\n".join(PAGES.values())
COMMANDS = cudalock.list_commands(click.Context(cudalock))


def blocks(language, text=MANUAL):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


SPECS = [*blocks("toml"), *(p.read_text() for p in sorted(ROOT.glob("examples/*/spec.toml")))]
LINES = re.findall(
    r'(?m)^(?:\$ |.*\| )?cudalock ((?:"[^"]*"|[^"[#>\n])+)(?:[#>].*)?$',
    "\n".join(blocks("(?:sh|console)")),
)


@pytest.mark.parametrize("text", SPECS, ids=range(len(SPECS)))
def test_specs_are_read_and_meet_the_schema(project, text):
    given = tomllib.loads(text)
    if "tool" in given:
        assert parse_spec(text, CATALOG, "pyproject.toml")[0].framework
        jsonschema.validate(given["tool"]["cudalock"], json_schema())
        return
    least = {"python": '"3.11"', "framework": '"torch"'}
    whole = "".join(f"{k} = {v}\n" for k, v in least.items() if k not in given) + text
    assert parse_spec(whole, CATALOG)
    jsonschema.validate(json.loads(json.dumps(given, default=str)), json_schema())


def test_the_schema_refuses_a_misspelt_key(project):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"machine": {"gpu": "A100"}}, project.run("schema").json)


@pytest.mark.parametrize("line", LINES)
def test_command_lines_parse(project, line):
    Path("error.log").touch()
    command, words = cudalock, shlex.split(line)
    while isinstance(command, click.Group):
        command = command.get_command(click.Context(command), words.pop(0))
    with command.make_context(command.name, words) as context:
        assert context.args == []


def test_the_api_example_runs(world, project, capsys):
    (example,) = blocks("python", PAGES[ROOT / "docs/api.md"])
    exec(example, {})
    assert capsys.readouterr().out == "12.4.1 {'torch': '2.6.0'} 525.60.13\n"


def test_the_check_example_is_what_check_prints(project):
    Path("requirements.txt").write_text("torch==2.4.0\ntorchvision==0.20.1\n")
    shown = blocks("console", PAGES[ROOT / "docs/check.md"])[0].partition("\n")[2]
    assert project.run("check", "requirements.txt").text == shown


@pytest.mark.live
def test_the_readme_shows_real_output(project):
    readme = PAGES[ROOT / "README.md"]
    printed = project.resolve(blocks("toml", readme)[0]).out
    shown = blocks("console", readme)[0].splitlines()[1:]
    assert [line for line in shown if line != "  ..." and line not in printed.splitlines()] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_an_example_and_a_place_in_the_manual(project, name):
    assert f"cudalock {name}" in project.run(name, "--help").out.partition("Example")[2]
    assert re.search(rf"`(cudalock )?{name}\b", MANUAL)


def test_the_table_of_codes_is_whole_and_current(request):
    codes = tomllib.loads((ROOT / "cudalock/findings/codes.toml").read_text("utf-8"))
    assert list(codes) == sorted(Code)
    path, head = ROOT / "docs/findings.md", "| Code | Cause | Fix |\n"
    rows = (f"| `{code}` | {row['cause']} | {row['fix']} |\n" for code, row in codes.items())
    page = "".join((PAGES[path].partition(head)[0], head, "|---|---|---|\n", *rows))
    if request.config.getoption("--update-snapshots"):
        path.write_text(page, "utf-8")
    assert path.read_text("utf-8") == page, "run `make findings`"


def test_every_key_and_function_is_documented():
    names = {*KEYS, *MACHINE_KEYS, *INDEX_KEYS, *api.__all__} - {"Environment"}
    assert [name for name in sorted(names) if not re.search(rf"[`[]{name}\b", MANUAL)] == []


def test_links_between_pages_lead_somewhere():
    for page, text in PAGES.items():
        for target in re.findall(r"\]\(([^)#:]+)[)#]", text):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_a_narrow_terminal_without_colour(world, project, monkeypatch):
    for stream in (sys.stdout, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setenv("TERM", "dumb")
    result = project.resolve('framework = "torch"\nmachine.driver = "570"\nmachine.gpus = "sm_120"')
    assert "note[held-back]" in result.err
    assert "\x1b" not in result.text
    # Commands and fixes stay whole, to be pasted.
    long = [line for line in result.text.splitlines() if len(line) > 40]
    assert [line for line in long if not line.startswith(("  pip ", "  Add "))] == []


def test_shell_completion(project, monkeypatch, capsys):
    monkeypatch.setenv("_CUDALOCK_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", "cudalock resolve --upgrade-")
    monkeypatch.setenv("COMP_CWORD", "2")
    with pytest.raises(SystemExit):
        project.run()
    assert "--upgrade-package" in capsys.readouterr().out
