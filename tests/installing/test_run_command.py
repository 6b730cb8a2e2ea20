"""`run` and `doctor` take the project's environment, and `run` only while it is current."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

TQDM = 'packages = ["tqdm"]'
WHERE = "import sys; print(sys.prefix, *sys.argv[1:])"


@pytest.fixture
def base(project, venv):
    """Another environment, as conda's base is in many shells."""
    other = type(venv)(project)
    other.prefix = project.folder / "base"
    other.make_by_hand()
    return other.prefix


def test_the_projects_environment_wins_unless_the_active_one_is_asked_for(
    world, project, venv, base, monkeypatch
):
    venv.install(TQDM)
    Path("deep/down").mkdir(parents=True)
    monkeypatch.setenv("CONDA_PREFIX", str(base))
    assert venv.run("python", "-c", WHERE, folder="deep/down").stdout == f"{venv.prefix}\n"
    assert venv.run("--active", "python", "-c", WHERE).stdout == f"{base}\n"
    assert project.run("doctor", "--json").json["prefix"] == str(venv.prefix)
    assert project.run("doctor", "--active", "--json").json["prefix"] == str(base)


def test_a_script_is_run_with_the_environments_python(world, venv):
    venv.install(TQDM)
    Path("train.py").write_text(f"#!/bin/false\n{WHERE}")
    assert venv.run("train.py", "--json").stdout == f"{venv.prefix} --json\n"


def test_nothing_installed(world, project, venv, base):
    venv.lock(TQDM)
    done = venv.run("python", "-c", WHERE, VIRTUAL_ENV=str(base))
    assert (done.returncode, done.stdout, "`cudalock install`" in done.stderr) == (2, "", True)


def test_a_changed_spec_and_then_a_changed_lock(world, project, venv):
    venv.install(TQDM)
    with Path("spec.toml").open("a") as spec:
        spec.write("\n# This changes nothing.\n")
    assert project.run("run", "--print").status == 0
    project.write_spec(Path("spec.toml").read_text().replace("tqdm", "numpy"))
    assert "`cudalock resolve`" in project.run("run", "true").err
    project.lock()
    refused = project.run("run", "true")
    assert (refused.status, "Run `cudalock install`" in refused.err) == (1, True)
    assert venv.run("--no-check", "true").returncode == 0
    venv.install()
    assert venv.run("true").returncode == 0


def test_a_change_to_a_file_that_the_spec_reads(world, project, venv):
    dynamic = 'dynamic = ["dependencies"]\n[tool.setuptools.dynamic]\ndependencies.file = "deps.in"'
    table = "[tool.uv]\npackage = false\n[tool.cudalock]\npython = '3.11'"
    Path("pyproject.toml").write_text(f'[project]\nname = "x"\nversion = "1"\n{dynamic}\n{table}')
    Path("deps.in").write_text("tqdm")
    project.lock()
    venv.install()
    Path("deps.in").write_text("numpy")
    assert project.run("run", "--json").codes == {"stale-lock"}


def test_a_named_prefix_is_held_to_its_own_lock_while_that_is_there(world, project, venv):
    venv.install(TQDM, "--prefix", "env", "--no-dev")
    venv.lock('packages = ["numpy"]')
    command = f"cudalock install {Path('lock').resolve()} --prefix {Path('env').resolve()} --no-dev"
    assert command in project.run("run", "--prefix", "env", "true").err
    shutil.rmtree("lock")
    assert project.run("run", "--prefix", "env", "--print").status == 0


def test_an_unfinished_install_is_not_run(world, project, venv):
    venv.lock(TQDM)
    world.server.fail("tqdm.*whl", 404)
    venv.refusal()
    assert "did not finish" in project.run("run", "true").err


def test_an_environment_that_was_installed_without_cudalock(world, project, venv):
    venv.lock(TQDM)
    venv.make_by_hand()
    assert project.run("run", "--json").codes == {"lock-drift"}
    shutil.rmtree(venv.prefix)
    venv.make_by_hand("-r", "lock/requirements.txt", "--default-index", f"{world.url}/simple")
    assert venv.run("python", "-c", WHERE).stdout == f"{venv.prefix}\n"


def test_a_jupyter_kernel_has_the_locks_variables(world, project, venv):
    venv.install(TQDM)
    assert "cudalock add ipykernel" in project.run("jupyter").err
    launcher = "import os, sys; print(sys.prefix, os.environ['TOOL'], *sys.argv[1:])"
    world.pypi("ipykernel", "7.0", files={"ipykernel_launcher.py": launcher})
    venv.install('packages = ["ipykernel"]\nvariables.TOOL = "on"', "--no-check")
    for _ in range(2):
        path = Path(project.run("jupyter", "--name", "Mine", "--json").json["path"])
    assert path == Path.home() / ".local/share/jupyter/kernels/mine/kernel.json"
    done = subprocess.run(json.loads(path.read_text())["argv"], cwd="/", capture_output=True)
    assert done.stdout.decode() == f"{venv.prefix} on -f {{connection_file}}\n"
    path.write_text("{}")
    assert (project.run("jupyter", "--name", "mine").status, path.read_text()) == (2, "{}")


def test_a_project_whose_lock_has_gone(world, project, venv):
    venv.install(TQDM)
    shutil.rmtree("lock")
    assert project.run("run", "--json").codes == {"stale-lock"}
