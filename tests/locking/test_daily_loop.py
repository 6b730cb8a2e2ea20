"""What a team meets every day: edits by hand, several environments, other tools, and the output."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.project import versions

BOTS = Path(__file__).parents[2] / "examples/bots"
TEAM = """framework = "torch"
packages = ["tqdm"]
{}
[environments.cluster]
cuda = "12.4"
[environments.laptop]
[environments.ci]
cuda = "cpu"
"""
PROJECT = (
    '[project]\nname = "x"\nversion = "1"\ndependencies = ["{}"]\n[tool.uv]\npackage = false\n'
)
TABLE = '[tool.cudalock]\npython = "3.11"\n'


@pytest.fixture
def team(world):
    for version in ("2.6.0+cpu", "2.11.0+cpu"):
        world.pypi("torch", version, cuda="cpu")


@pytest.mark.parametrize("name", ["Dockerfile", "requirements.txt", "cudalock.lock"])
def test_an_edit_is_kept_beside_the_new_file(world, project, name):
    project.lock('packages = ["tqdm"]')
    edited = project.read(name).replace("3.11", "3.12").replace("4.66.0", "4.66.1")
    for copy in (f"{name}.edited", f"{name}.edited.2"):
        edited += "# mine\n"
        Path("lock", name).write_text(edited)
        result = project.resolve()
        assert (copy in result.err, project.read(copy)) == (True, edited)
    assert len(list(Path("lock").glob("*.edited*"))) == 2
    assert project.resolve(None, "--check").status == 0


def test_an_edited_file_that_no_longer_applies_is_kept(world, project):
    project.lock('conda-packages = ["ffmpeg"]')
    Path("lock/explicit.txt").write_text(project.read("explicit.txt") + "# mine\n")
    project.lock('packages = ["tqdm"]')
    assert project.read("explicit.txt.edited").endswith("# mine\n")


def test_a_package_that_was_cut_out_of_the_lock_shows(world, project):
    project.lock('packages = ["tqdm", "numpy"]')
    Path("lock/cudalock.lock").write_text(project.read("cudalock.lock").rpartition("[[env")[0])
    assert "edited by hand" in project.resolve(None, "--check").err


def test_add_says_what_changed_once(team, project):
    project.lock(TEAM.format(""))
    result = project.run("add", "numpy<2")
    assert result.text.splitlines() == [
        "numpy: none -> 1.26.4",
        "Not proven: `cudalock prove` installs it and runs it.",
        "Wrote lock. To install it: cudalock install",
    ]


@pytest.mark.parametrize("options", [[], ["--upgrade"]])
def test_a_run_that_changes_nothing_says_so(world, project, options):
    project.lock('packages = ["tqdm"]')
    assert project.resolve(None, *options).text.splitlines()[1:] == [
        "Nothing changed: lock is up to date."
    ]


def test_a_stale_lock_names_the_packages_once(team, project):
    project.lock(TEAM.format(""))
    (finding,) = project.resolve(
        TEAM.replace("tqdm", "numpy").format(""), "--check", "--json"
    ).json["findings"]
    assert finding["message"].endswith("cluster, laptop, ci: packages (+numpy, -tqdm)")


def test_environments_get_one_framework_where_the_spec_asks(team, project):
    assert "environments-differ" in project.resolve(TEAM.format(""), "--json").codes
    result = project.resolve(TEAM.format("same-framework = true"), "--json")
    assert "environments-differ" not in result.codes
    assert {e.frameworks["torch"].partition("+")[0] for e in project.environments} == {"2.6.0"}


def test_a_leftover_uv_lock_with_other_pins_is_a_warning(world, project):
    Path("pyproject.toml").write_text(PROJECT.format("numpy") + TABLE)
    project.lock()
    uv_lock = 'version = 1\n[[package]]\nname = "numpy"\nversion = "{}"\n'
    for version, codes in (("2.1.3", set()), ("1.26.4", {"other-lock"})):
        Path("uv.lock").write_text(uv_lock.format(version))
        assert project.resolve(None, "--json").codes == codes
    Path("pyproject.toml").write_text(PROJECT.format("numpy") + "managed = false\n" + TABLE)
    assert project.resolve(None, "--json").codes == set()


@pytest.mark.parametrize("later", [["1-py3-none-any"], ["cp311-cp311-manylinux_2_17_x86_64"]])
def test_a_later_upload_leaves_the_locked_file_until_it_is_upgraded(world, project, later):
    (first,) = project.lock('packages = ["tqdm"]').pypi
    world.pypi("tqdm", "4.66.0", tags=later)
    assert project.lock('packages = ["tqdm", "numpy"]').pypi[1].sha256 == first.sha256
    assert later[0] in project.lock(None, "-P", "tqdm").pypi[1].file


def test_the_scheduled_upgrade_proves_and_posts(world, project, monkeypatch, tmp_path_factory):
    tools = tmp_path_factory.mktemp("tools")
    (tools / "gh").write_text(f'#!/bin/sh\necho "$@" >> {tools}/posted\n')
    (tools / "gh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}:{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("UV_PYTHON_SEARCH_PATH", str(Path(sys.executable).resolve().parent))
    world.pypi("app", "1.0", files={"app.py": ""})
    project.lock(f'python = "3.{sys.version_info.minor}"\npackages = ["app"]')
    start = "git init -q; git config user.name a; git config user.email a@git.example; git add ."
    start += f"; git commit -qm a; git init -q --bare {tools}/o; git remote add origin {tools}/o"
    subprocess.run(["sh", "-ec", start], check=True)
    world.pypi("app", "2.0", files={"app.py": ""})
    done = subprocess.run([BOTS / "upgrade.sh"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "| app | 1.0 | 2.0 |" in (tools / "posted").read_text()
    assert project.environments[0].proof


def test_renovates_task_follows_its_edit(world, project):
    Path("pyproject.toml").write_text(PROJECT.format("tqdm>=4") + TABLE)
    project.lock()
    world.pypi("tqdm", "5.0")
    Path("pyproject.toml").write_text(PROJECT.format("tqdm>=5.0") + TABLE)
    (command,) = json.loads((BOTS / "renovate.json").read_text())["postUpgradeTasks"]["commands"]
    assert project.run(*shlex.split(command.replace("{{{depName}}}", "tqdm"))[1:]).status == 0
    assert versions(project.environments[0].pypi) == {"tqdm": "5.0"}
