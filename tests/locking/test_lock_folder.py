"""The lock's folder does not change what setuptools builds."""

import shutil
from pathlib import Path

import pytest
from setuptools.config.pyprojecttoml import apply_configuration
from setuptools.dist import Distribution

HEAD = '[project]\nname = "trainer"\nversion = "1"\nrequires-python = ">=3.11"\n'
SYSTEM = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n'
FIND = "[tool.setuptools.packages.find]\n"
PACKAGE = "trainer/__init__.py"


def write(tables, code):
    Path("pyproject.toml").write_text(f"{HEAD}{tables}[tool.cudalock]\n")
    Path(code).parent.mkdir(parents=True, exist_ok=True)
    Path(code).touch()


def found_by_setuptools():
    distribution = apply_configuration(Distribution(), "pyproject.toml")
    distribution.set_defaults()
    return distribution.packages, distribution.py_modules


@pytest.fixture(autouse=True)
def _backend(empty_world):
    empty_world.pypi("setuptools", "80.0")


@pytest.mark.parametrize(
    ("tables", "code", "folder"),
    [
        (SYSTEM, PACKAGE, "lock.d"),
        (SYSTEM, "trainer.py", "lock.d"),
        ("", PACKAGE, "lock.d"),
        (SYSTEM + FIND, PACKAGE, "lock.d"),
        (SYSTEM, f"src/{PACKAGE}", "lock"),
        (f'{SYSTEM}[tool.setuptools]\npackages = ["trainer"]\n', PACKAGE, "lock"),
        (f'{SYSTEM}[tool.setuptools]\npy-modules = ["trainer"]\n', "trainer.py", "lock"),
        (f'{SYSTEM}{FIND}include = ["trainer*"]\n', PACKAGE, "lock"),
    ],
)
def test_setuptools_finds_what_it_found_before(project, tables, code, folder):
    write(tables, code)
    before = found_by_setuptools()
    assert project.resolve(None, "--json").json["folder"] == folder
    assert found_by_setuptools() == before
    commands = ["resolve", "--check"], ["sbom"], ["download", "-o", "saved.d"], ["verify"]
    assert [project.run(*command).status for command in commands] == [0] * 4


@pytest.mark.parametrize("tables", ["", '[build-system]\nrequires = []\nbuild-backend = "own"\n'])
def test_other_projects_keep_lock(project, tables):
    write(tables, "train.py")
    assert project.resolve(None, "--json").json["folder"] == "lock"


def test_a_folder_that_has_come_to_break_the_build_is_renamed(project):
    write(SYSTEM, PACKAGE)
    assert project.resolve(None, "-o", "lock").status == 0
    Path("lock/notes.txt").write_text("mine")
    for command in (["resolve", "--check"], ["install"]):
        assert project.run(*command, "--json").codes == {"stale-lock"}
    assert "is now lock.d" in project.resolve().text
    assert (Path("lock").exists(), Path("lock.d/notes.txt").read_text()) == (False, "mine")
    shutil.move("trainer", Path("src/trainer"))
    assert project.resolve(None, "--check").status == 0
