"""`install` removes only what a record lists, and asks first in another's environment."""

import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cudalock import api
from cudalock.install.settings_files import with_constraints
from tests.installing.conftest import PYTHON

TQDM = 'packages = ["tqdm"]'


@pytest.fixture
def theirs(world, venv):
    """A venv of the user's, with a package that the lock lacks."""
    world.pypi("precious", "1.0", files={"precious.py": ""})
    venv.make_by_hand("precious", "--default-index", f"{world.url}/simple")
    venv.lock(TQDM)
    return venv


def test_what_would_go_is_named_and_nothing_changes_until_adopt(theirs):
    before = theirs.tree
    finding = theirs.refusal()
    assert ("precious 1.0" in finding["message"], "--adopt" in finding["fix"]) == (True, True)
    assert theirs.tree == before
    assert theirs.install(None, "--adopt")["removed"] == ["precious"]
    assert theirs.install('packages = ["numpy"]')["removed"] == ["tqdm"]


@pytest.mark.parametrize(("answer", "left"), [(b"n\n", "precious"), (b"y\n", "tqdm")])
def test_a_terminal_is_asked(theirs, answer, left):
    ours, terminal = pty.openpty()
    os.write(ours, answer)
    command = [sys.executable, "-m", "cudalock", "install", "--no-check"]
    subprocess.run(command, stdin=terminal, stderr=terminal, stdout=terminal)
    assert b"precious 1.0" in os.read(ours, 1 << 16)
    for descriptor in (ours, terminal):
        os.close(descriptor)
    assert list(theirs.versions) == [left]


def test_a_dry_run_names_the_changes_and_makes_none(theirs, project):
    before = theirs.tree
    result = project.run("install", "--dry-run")
    assert (result.status, theirs.tree) == (0, before)
    assert result.out.splitlines()[1:] == ["  - precious", "  + tqdm 4.66.0"]
    assert "--adopt" in result.err
    assert project.run("install", "--dry-run", "--prefix", "new").status == 0
    assert not Path("new").exists()


def test_adding_to_an_environment_does_not_make_it_ours(world, venv):
    world.pypi("precious", "1.0")
    venv.make_by_hand()
    venv.install('packages = ["tqdm", "numpy"]')
    venv.shell(f"{Path(sys.executable).parent}/uv pip install precious -i {world.url}/simple")
    venv.lock(TQDM)
    assert venv.refusal()["message"].endswith("would remove precious 1.0")


def test_another_version_of_a_package_is_not_replaced_unasked(world, venv):
    venv.make_by_hand("numpy==1.26.4", "--default-index", f"{world.url}/simple")
    venv.lock('packages = ["numpy"]')
    assert "numpy 1.26.4" in venv.refusal()["message"]


def conda_by_hand(venv, **packages):
    """Make a conda prefix around this Python, with records as micromamba writes them."""
    venv.make_by_hand()
    (venv.prefix / "conda-meta").mkdir()
    for name, files in ({"python": {}} | packages).items():
        for path, text in files.items():
            (venv.prefix / path).parent.mkdir(parents=True, exist_ok=True)
            (venv.prefix / path).write_text(text)
        record = {"name": name, "version": "1.0", "build": "0", "files": list(files)}
        (venv.prefix / f"conda-meta/{name}-1.0-0.json").write_text(json.dumps(record))
    (venv.prefix / "pyvenv.cfg").unlink()


def test_a_wheel_in_someones_conda_environment_leaves_it_theirs(world, project, venv):
    conda_by_hand(venv, tool={"bin/tool": ""})
    assert venv.install(TQDM)["removed"] == []
    for spec in ('conda-packages = ["ffmpeg"]', f'python = "3.9"\n{TQDM}'):
        project.lock(spec)
        assert "conda tool 1.0" in venv.refusal()["message"]
    assert (venv.prefix / "bin/tool").exists()


def test_condas_copy_of_a_locked_wheel_is_not_overwritten_unasked(world, venv):
    metadata = f"lib/python{PYTHON}/site-packages/tqdm-1.0.dist-info/METADATA"
    conda_by_hand(venv, tqdm={metadata: ""})
    venv.lock(TQDM)
    assert "conda tqdm 1.0" in venv.refusal()["message"]
    venv.install(None, "--adopt")
    assert venv.versions == {"tqdm": "4.66.0"}


def test_a_venv_in_the_projects_folder_is_replaced_around_the_users_files(world, project, venv):
    venv.prefix = project.folder / "app"
    venv.make_by_hand()
    (venv.prefix / "CACHEDIR.TAG").unlink()
    (venv.prefix / f"lib/python{PYTHON}").rename(venv.prefix / "lib/python3.7")
    (venv.prefix / "bin/python").unlink()
    own = ["lib/model.py", "bin/train.sh", "bin/python-wrapper", ".gitignore", "toolchain/notes"]
    for name in own:
        (venv.prefix / name).parent.mkdir(exist_ok=True)
        (venv.prefix / name).write_text("mine")
    venv.lock(TQDM)
    assert "its Python" in venv.refusal("--prefix", "app")["message"]
    venv.install(None, "--prefix", "app", "--adopt")
    assert {(venv.prefix / name).read_text() for name in own} == {"mine"}
    assert not (venv.prefix / "CACHEDIR.TAG").exists()


def test_a_file_that_no_record_lists_is_not_replaced_unasked(world, venv):
    world.pypi("app", "1.0", files={"app-1.0.data/scripts/train": "theirs"})
    venv.install(TQDM)
    (venv.prefix / "bin/train").write_text("mine")
    venv.lock('packages = ["app"]')
    assert "bin/train" in venv.refusal()["message"]
    assert ((venv.prefix / "bin/train").read_text(), list(venv.versions)) == ("mine", ["tqdm"])


def test_a_record_cannot_reach_outside_the_prefix(world, venv):
    venv.install(TQDM)
    Path("notes.txt").write_text("mine")
    with (venv.site / "tqdm-4.66.0.dist-info/RECORD").open("a") as record:
        record.write(f"../../../../notes.txt,,\n{Path('notes.txt').resolve()},,\n")
    assert venv.install('packages = ["numpy"]')["removed"] == ["tqdm"]
    assert Path("notes.txt").read_text() == "mine"


def test_a_checkout_that_is_linked_in_place_of_a_package_is_left(world, venv):
    for version in ("1.0", "2.0"):
        world.pypi("app", version, files={"app/__init__.py": f"# {version}"})
    venv.install('packages = ["app==1.0"]')
    shutil.move(venv.site / "app", "checkout")
    (venv.site / "app").symlink_to(Path("checkout").resolve())
    venv.install('packages = ["app==2.0"]')
    assert Path("checkout/__init__.py").read_text() == "# 1.0"
    assert (venv.site / "app/__init__.py").read_text() == "# 2.0"


def test_pip_conf_keeps_its_mode_and_comments(world, venv):
    venv.make_by_hand()
    settings, own = venv.prefix / "pip.conf", "# Ask IT first.\n[global]\ntimeout = 5  \n"
    settings.write_text(own)
    settings.chmod(0o600)
    venv.install(TQDM)
    assert (settings.read_text().startswith(own), settings.stat().st_mode & 0o777) == (True, 0o600)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "[install]\nconstraint = {}\n"),
        ("[install]\nuser = no", "[install]\nconstraint = {}\nuser = no\n"),
        ("[global]\r\nconstraint = mine.txt\r\n", "[global]\r\nconstraint = mine.txt {}\r\n"),
        (
            "[install]\nconstraint = /old/etc/cudalock/constraints.txt\n",
            "[install]\nconstraint = {}\n",
        ),
    ],
)
def test_the_constraints_join_the_users_own(before, after):
    path = Path("/env/etc/cudalock/constraints.txt")
    assert with_constraints(before, path) == after.format(path)
    assert with_constraints(after.format(path), path) == after.format(path)


def test_condas_pins_and_history_keep_the_users_lines(world, project, venv):
    project.lock('conda-packages = ["ffmpeg"]')
    venv.install()
    lines = {"pinned": "openssl 3.*\n", "history": "==> 2026-01-01 00:00:00 <==\n# cmd: conda\n"}
    for name, line in lines.items():
        with (venv.prefix / "conda-meta" / name).open("a") as file:
            file.write(line)
    project.lock('conda-packages = ["numpy"]')
    api.install(check=False)
    for name, line in lines.items():
        text = (venv.prefix / "conda-meta" / name).read_text()
        assert (line in text, "ffmpeg" in text, "numpy" in text) == (True, False, True)
