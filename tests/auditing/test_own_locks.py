"""`check` finds no error in what `resolve` writes."""

import shutil
from pathlib import Path

import pytest

REAL_SPECS = [
    'framework = ["torch", "torchvision"]\ncuda = "12.4"',
    'framework = ["torch", "tensorflow", "jax"]',
    'framework = ["torch==2.5.1", "onnxruntime", "cupy"]',
    'python = "3.12"\nframework = "torch"\ncompiler = true',
    'framework = "torch==2.5.1"\ncuda = "12.6"\nsource = "conda"\npackages = ["accelerate"]',
    'framework = "tensorflow==2.14.0"\ncuda = "11.8"\nsource = "conda"',
    'framework = "cupy"\ncuda = "12.6"\nmachine = { platform = "win-64" }',
    'framework = "torch"\ncuda = "cpu"\nmachine = { platform = "osx-arm64" }',
]


def assert_no_errors(project, folder):
    files = [path for path in folder.glob("[!.]*") if path.is_file()]
    assert files
    for group in (files, *([path] for path in files)):
        result = project.run("check", *group)
        assert result.status == 0, (group, result.text)


@pytest.mark.live
@pytest.mark.parametrize("spec", REAL_SPECS)
def test_real_locks_with_and_without_their_record(project, spec):
    project.lock(spec)
    assert_no_errors(project, Path("lock"))
    Path("lock/cudalock.lock").unlink()
    assert_no_errors(project, Path("lock"))


@pytest.mark.live
@pytest.mark.parametrize(
    "spec",
    [
        'framework = "torch==2.5.1"\nexclude = ["nvidia-nccl-cu12"]\n'
        'accept = [{ code = "missing-library", reason = "one GPU" }]',
        'framework = "torch==2.0.1"\npackages = ["numpy"]\noverrides = ["numpy>=2"]',
    ],
)
def test_what_the_spec_accepts_is_a_note(project, spec):
    project.lock(spec)
    assert_no_errors(project, Path("lock"))
    assert "(accepted: " in project.run("check", "lock/requirements.txt").err


@pytest.mark.parametrize("more", ["", 'source = "conda"'])
def test_every_file_of_a_lock(project, world, more):
    project.lock(f'framework = "torch"\npackages = ["tqdm"]\n{more}')
    assert_no_errors(project, Path("lock"))


def test_environments_are_judged_apart(project, world):
    project.lock(
        'framework = "torch"\n[environments.a]\ncuda = "12.4"\n[environments.b]\ncuda = "12.8"'
    )
    assert project.run("check", "lock", "lock/a/requirements.txt", "--json").status == 0
    assert_no_errors(project, Path("lock/b"))


def test_the_locks_machine_applies_to_its_files(project, world):
    project.lock('framework = "torch"\ncuda = "12.4"\nmachine = { driver = "550.54.14" }')
    path = Path("lock/requirements.txt")
    path.write_text(f"{path.read_text('utf-8').splitlines()[0]}\ntorch==2.12.0\n", "utf-8")
    assert "driver-too-old" in project.run("check", path, "--json").codes
    assert project.run("check", shutil.copy(path, "r.txt")).status == 0


def test_findings_in_a_lock_have_no_empty_place(project, world):
    project.lock('framework = "torch"\nbase-image = "nvidia/cuda:12.4.1-base-ubuntu22.04"')
    finding = project.read("cudalock.lock").partition("duplicate-library")[2].partition("[[")[0]
    assert "message" in finding
    assert "file =" not in finding
    assert "line =" not in finding
