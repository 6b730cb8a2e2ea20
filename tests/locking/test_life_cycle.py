"""Keeping, upgrading, checking and reading a lock."""

import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from cudalock import lockfile
from cudalock.project import outputs
from tests.support.project import versions

SPEC = 'framework = ["torch", "torchvision"]\npackages = ["tqdm"]'
CONDA_SPEC = 'framework = "torch"\nsource = "conda"\npackages = ["tqdm"]\nconda-packages = "ffmpeg"'


@pytest.fixture
def aged(world, project):
    """A lock of torch 2.6.0 whose spec and index now allow newer things."""
    project.lock(f'{SPEC}\ncuda = "12.4"')
    world.pypi("tqdm", "5.0")
    project.write_spec(SPEC)
    return project


def test_pins_that_still_fit_are_kept(aged):
    locked = versions(aged.lock().pypi)
    assert (locked["torch"], locked["tqdm"]) == ("2.6.0", "4.66.0")


@pytest.mark.parametrize(
    ("options", "torch", "cuda", "tqdm"),
    [
        (["--upgrade"], "2.11.0", "13.0.2", "5.0"),
        (["-P", "TQDM"], "2.6.0", "12.4.1", "5.0"),
        (["-P", "torch"], "2.11.0", "13.0.2", "4.66.0"),
        (["-P", "nvidia-cublas-cu12"], "2.6.0", "12.4.1", "4.66.0"),
    ],
)
def test_upgrades(aged, options, torch, cuda, tqdm):
    environment = aged.lock(None, *options)
    locked = versions(environment.pypi)
    assert (locked["torch"], environment.cuda, locked["tqdm"]) == (torch, cuda, tqdm)


def test_cuda_components_move_together(world, project):
    spec = 'packages = ["nvidia-cublas-cu12", "nvidia-cufft-cu12"]'
    project.lock(f'{spec}\ncuda = "12.1"')
    assert project.lock(spec).cuda == "12.1.1"
    locked = versions(project.lock(None, "-P", "nvidia-cublas-cu12").pypi)
    assert locked == {"nvidia-cublas-cu12": "12.8.4.1", "nvidia-cufft-cu12": "11.3.3.83"}


def test_conda_pins_are_kept_until_upgraded(world, project):
    project.lock(f'{CONDA_SPEC}\ncuda = "12.4"')
    world.conda("ffmpeg", "7.0.0")
    kept = project.lock(CONDA_SPEC)
    assert (kept.cuda, versions(kept.conda)["ffmpeg"]) == ("12.4.1", "6.1.0")
    moved = project.lock(None, "-P", "ffmpeg")
    assert (moved.cuda, versions(moved.conda)["ffmpeg"]) == ("12.4.1", "7.0.0")


def test_upgrading_an_unknown_name_is_reported(aged):
    assert "not-in-lock" in aged.resolve(None, "-P", "tqmd", "--json").codes


@pytest.mark.parametrize("spec", [SPEC, CONDA_SPEC])
def test_offline_works_from_the_cache_alone(world, project, spec):
    assert project.resolve(spec, "--offline").status == 3
    online = project.lock()
    shutil.rmtree("lock")
    world.server.requests.clear()
    assert project.lock(None, "--offline") == online
    assert not world.server.requests


def edit(name, old, new):
    path = Path(name)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda: edit("spec.toml", '"tqdm"', '"numpy"'), "packages"),
        (lambda: edit("spec.toml", "3.11", "3.12"), "python"),
        (lambda: edit("lock/requirements.txt", "4.66.0", "5.0"), "requirements.txt"),
        (lambda: edit("lock/cudalock.lock", "4.66.0", "5.0"), "edited by hand"),
        (lambda: Path("lock/Dockerfile").unlink(), "Dockerfile is missing"),
    ],
)
def test_check_says_what_is_stale(world, project, change, named):
    project.lock(SPEC)
    change()
    world.server.requests.clear()
    result = project.resolve(None, "--check")
    assert (result.status, world.server.requests) == (1, [])
    assert named in result.err


def test_check_ignores_what_changes_nothing(world, project):
    project.lock(SPEC)
    world.pypi("tqdm", "5.0")
    edit("spec.toml", '"tqdm"]', '"TQDM" ]  # progress')
    for path in Path("lock").iterdir():
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert project.resolve(None, "--check").status == 0


def test_an_edited_output_is_rewritten(world, project):
    project.lock(SPEC)
    before = project.contents()
    edit("lock/constraints.txt", "4.66.0", "5.0")
    edited = Path("lock/constraints.txt").read_bytes()
    project.lock()
    assert project.contents() == before | {Path("lock/constraints.txt.edited"): edited}


def test_an_edited_lock_cannot_bring_in_a_misfit(world, project):
    first = project.lock(SPEC)
    edit("lock/cudalock.lock", 'version = "13.1.0.3"', 'version = "13.0.0.19"')
    assert project.lock() == first


@pytest.mark.parametrize("name", ["Dockerfile", "cudalock.lock"])
def test_a_foreign_file_is_never_replaced(world, project, name):
    Path("lock").mkdir()
    Path("lock", name).write_text("mine")
    result = project.resolve(SPEC)
    assert (result.status, project.contents()) == (2, {Path("lock", name): b"mine"})
    assert name in result.err


def test_outputs_that_no_longer_apply_go(world, project):
    project.lock(CONDA_SPEC)
    Path("lock/notes.txt").write_text("mine")
    project.lock(SPEC)
    assert not Path("lock/explicit.txt").exists()
    assert project.read("notes.txt") == "mine"


def test_a_newer_format_is_refused_by_name(world, project):
    project.lock(SPEC)
    edit("lock/cudalock.lock", f"format = {lockfile.FORMAT}", "format = 99")
    before = project.contents()
    result = project.resolve(None, "--upgrade")
    assert (result.status, project.contents()) == (2, before)
    assert "format 99" in result.err


def test_strict_writes_nothing_on_a_warning(world, project):
    spec = f'{SPEC}\nbase-image = "nvidia/cuda:12.4.1-runtime-ubuntu22.04"'
    result = project.resolve(spec, "--strict", "--json")
    assert (result.status, project.contents()) == (1, {})
    assert "duplicate-library" in result.codes
    assert project.resolve().status == 0


def test_why_gives_the_chain_from_the_spec(aged):
    chains = aged.run("why", "cuBLAS", "--json").json["packages"][0]["chains"]
    assert chains == [["the spec", "torch", "nvidia-cublas-cu12"]]
    assert "Did you mean numpy?" in aged.run("why", "nunpy").err


def test_diff_leads_with_what_the_machine_needs(aged):
    shutil.copytree("lock", "old")
    assert "the same files" in aged.run("diff", "old", "lock").out
    aged.lock(None, "--upgrade")
    lines = aged.run("diff", "old", "lock").out.splitlines()
    assert lines[:2] == ["CUDA: 12.4.1 -> 13.0.2", "oldest driver: 525.60.13 -> 580"]
    assert lines[2].startswith("GPUs:")
    assert lines[-1] == "tqdm: 4.66.0 -> 5.0"


def test_environments_share_versions_where_they_can(world, project):
    project.lock(
        """framework = ["torch", "torchvision"]
        [environments.old]
        cuda = "12.1"
        [environments.new]
        [environments.needs-numpy-2]
        packages = ["numpy>=2"]
        """
    )
    found = {e.name: (e.cuda, versions(e.pypi)["numpy"]) for e in project.environments}
    assert found == {
        "old": ("12.1.1", "1.26.4"),
        "new": ("13.0.2", "1.26.4"),
        "needs-numpy-2": ("13.0.2", "2.1.3"),
    }
    assert "torch==2.2.2" in project.read("old/requirements.txt")
    before = project.contents()
    project.lock()
    assert project.contents() == before


@pytest.mark.parametrize("spec", [SPEC, CONDA_SPEC])
def test_bytes_do_not_depend_on_hash_seed_or_fetch_order(world, project, spec):
    project.write_spec(spec)
    outputs = []
    for seed in range(3):
        delays = random.Random(seed)
        world.server.before_reply = lambda _, delays=delays: time.sleep(delays.random() / 100)
        variables = {"PYTHONHASHSEED": str(seed), "CUDALOCK_CACHE_DIR": f"cache-{seed}"}
        command = [sys.executable, "-m", "cudalock", "resolve"]
        subprocess.run(command, env=os.environ | variables, check=True, capture_output=True)
        outputs.append(project.contents())
        shutil.rmtree("lock")
    assert outputs[0] == outputs[1] == outputs[2]


def test_a_raised_glibc_is_current_until_nothing_needs_it(world, project):
    world.pypi("codec", "1.0", tags=["py3-none-manylinux_2_34_x86_64"])
    assert project.lock('packages = ["codec"]').target.glibc == "2.34"
    assert project.resolve(None, "--check").status == 0
    assert project.resolve('packages = ["codec"]\nmachine.glibc = "2.28"', "--check").status == 1
    assert project.lock('packages = ["tqdm"]').target.glibc == "2.28"


def test_a_free_threaded_python_from_conda(empty_world, project):
    empty_world.conda("python", "3.13.1", "cp313")
    empty_world.conda("python", "3.13.0", "cp313t")
    empty_world.conda("python-freethreading", "3.13.0", depends=["python 3.13.0 cp313t"])
    for abi in ("cp313", "cp313t"):
        empty_world.pypi("fast", "1.0", tags=[f"cp313-{abi}-manylinux_2_17_x86_64"])
    locked = project.lock('python = "3.13t"\npackages = "fast"\nconda-packages = "python"')
    assert (locked.conda[0].build, locked.pypi[0].file.split("-")[3]) == ("cp313t", "cp313t")


@pytest.mark.parametrize("spec", [SPEC, CONDA_SPEC])
def test_a_current_lock_costs_no_request(world, project, spec):
    first = project.resolve(spec, "--json").json
    world.server.requests.clear()
    again = project.resolve(None, "--json").json
    assert (again["environments"], world.server.requests) == (first["environments"], [])


def test_a_lock_that_the_rules_now_refuse_is_searched_again(world, project):
    sound = project.lock('framework = "torch==2.2.2"\npackages = "numpy"')
    pypi = [replace(p, version="2.1.3") if p.name == "numpy" else p for p in sound.pypi]
    _, texts = outputs.render((replace(sound, pypi=tuple(pypi)),))
    outputs.write(Path("lock"), texts, None)
    assert project.resolve(None, "--check").status == 0
    assert "numpy: 2.1.3 -> 1.26.4 (torch 2.2.2 needs numpy<2" in project.resolve().out


def test_why_gives_the_limits_that_the_spec_sets(aged):
    assert 'the spec limits it to cuda = "12.4", python = "3.11"' in aged.run("why", "torch").out
