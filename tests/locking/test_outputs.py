"""The rendered files, as the tools that read them see them."""

import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import msgspec
import pytest
import yaml
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from packaging.pylock import Pylock

from cudalock import lockfile
from cudalock.project import outputs
from tests.support.project import versions

TOOLS = Path(sys.executable).parent
PIP = 'framework = ["torch", "torchvision"]\ncuda = "12.4"\npackages = ["tqdm"]'
CONDA = 'framework = "torch"\nsource = "conda"\npackages = ["tqdm"]\nconda-packages = ["ffmpeg"]'
MIXED = f'{PIP}\nconda-packages = ["ffmpeg"]'
FORMAT_1 = Path(__file__).with_name("format-1")
FORMAT_2 = Path(__file__).with_name("format-2")


def pip(*arguments):
    command = [sys.executable, "-m", "pip", "install", "--target=site", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_pip_accepts_the_hashes_and_finds_the_list_complete(world, project):
    environment = project.lock(PIP)
    target = ("--platform=manylinux_2_17_x86_64", "--only-binary=:all:")
    installed = pip(*target, "--require-hashes", "-r", "lock/requirements.txt")
    assert installed.returncode == 0, installed.stderr
    assert len(list(Path("site").glob("*.dist-info"))) == len(environment.pypi)


@pytest.mark.parametrize(
    ("spec", "second_copy"), [(PIP, "nvidia-cublas-cu11"), (CONDA, "nvidia-cublas-cu12")]
)
def test_constraints_keep_a_second_cublas_out(world, project, spec, second_copy):
    project.lock(spec)
    world.pypi("intruder", "1.0", [second_copy])
    assert pip("--dry-run", "intruder").returncode == 0
    refused = pip("--dry-run", "-c", "lock/constraints.txt", "intruder")
    assert refused.returncode != 0
    assert f"{second_copy}<0" in refused.stdout + refused.stderr


def test_pylock_is_valid(world, project):
    environment = project.lock(f'{PIP}\nindex.url = "{world.url}/simple"')
    pylock = Pylock.from_dict(tomllib.loads(project.read("pylock.toml")))
    assert {p.name: str(p.version) for p in pylock.packages} == versions(environment.pypi)


def test_environment_yml_of_a_pip_lock_keeps_python_3_10_as_text(world, project):
    project.lock(f"python = 3.10\n{PIP}")
    python, installer, wheels = yaml.safe_load(project.read("environment.yml"))["dependencies"]
    assert (python, installer, "torch==2.6.0" in wheels["pip"]) == ("python=3.10", "pip", True)


@pytest.mark.parametrize("spec", [PIP, CONDA, MIXED])
def test_the_sbom_meets_its_schema(world, project, spec):
    environment = project.lock(spec)
    text = project.run("sbom").out
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    assert len(json.loads(text)["components"]) == len(environment.packages)


@pytest.mark.skipif(not shutil.which("hadolint", path=TOOLS), reason="hadolint is not installed")
@pytest.mark.parametrize("spec", [PIP, CONDA, MIXED, 'framework = "torch"\ncompiler = true'])
def test_the_dockerfile_passes_hadolint(world, project, spec):
    project.lock(spec)
    linted = subprocess.run([TOOLS / "hadolint", "lock/Dockerfile"], capture_output=True, text=True)
    assert (linted.returncode, linted.stdout) == (0, "")


@pytest.mark.parametrize(
    ("spec", "layer"), [(PIP, "layer-pip-stack.txt"), (CONDA, "layer-conda-stack.txt")]
)
def test_a_small_change_leaves_the_cuda_layer_alone(world, project, spec, layer):
    def up_to_the_stack():
        before, copy, _ = project.read("Dockerfile").partition(f"COPY {layer}")
        assert copy and "requirements.txt" not in before
        return before, project.read(layer)

    project.lock(spec)
    first = up_to_the_stack()
    world.pypi("tqdm", "5.0")
    assert versions(project.lock(None, "-P", "tqdm").pypi)["tqdm"] == "5.0"
    assert up_to_the_stack() == first
    assert "cublas" in first[1]


@pytest.mark.parametrize(
    "listed",
    [
        {"url": "/files/tqdm-9-py3-none-any.whl\nRUN evil"},
        {"url": "/files/$evil/tqdm-9-py3-none-any.whl"},
        {"filename": "../../evil/tqdm-9-py3-none-any.whl"},
        {"hashes": {"sha256": "0\n--extra-index-url evil"}},
    ],
)
def test_text_from_an_index_stays_out_of_the_files(world, project, listed):
    world.pypi("tqdm", "9", **listed)
    assert versions(project.lock(PIP).pypi)["tqdm"] == "4.66.0"
    assert not any(b"evil" in content for content in project.contents().values())


def test_a_channel_cannot_add_a_line(world, project):
    world.conda("ffmpeg", "9", "0\n- evil")
    result = project.resolve(CONDA)
    assert (result.status, project.contents()) == (3, {})


def test_format_1_opens_whole():
    """This fixture is never regenerated."""
    stored = tomllib.loads((FORMAT_1 / "cudalock.lock").read_text())
    lock, is_sealed = lockfile.read_with_seal(FORMAT_1)
    assert is_sealed
    assert [(e.name, e.cuda) for e in lock.environments] == [("pip", "12.4.1"), ("conda", "12.6.3")]
    opened = json.loads(msgspec.json.encode(lock))
    assert opened["rendered"] == stored["rendered"]
    for old, new, package in zip(
        stored["environments"], opened["environments"], ("torch", "pytorch"), strict=True
    ):
        assert old.pop("import-checks") == ["import torch; assert torch.version.cuda"]
        check = {"framework": "torch", "package": package, "is-cuda-build": True}
        assert new.pop("framework-checks") == [check]
        assert all(wheel.pop("follows-settings") for wheel in new["pypi"])
        assert new == old


def test_format_1_takes_condas_lib_off_the_library_path():
    text = (FORMAT_1 / "cudalock.lock").read_text()
    variable = '{ name = "LD_LIBRARY_PATH", values = ["{prefix}/lib"], separator = ":" }'
    text = text.replace('name = "conda"\n', f'name = "conda"\nvariables = [{variable}]\n', 1)
    environment = lockfile.loads(text).environments[1]
    assert environment.variables[0].values == ("{prefix}/etc/cudalock/lib",)
    assert "lib/libcublas*.so*" in environment.library_links


def test_format_1_shows_an_edit(project):
    shutil.copytree(FORMAT_1, "lock")
    path = Path("lock/cudalock.lock")
    path.write_text(path.read_text().replace("4.66.0", "4.67.0"))
    assert project.run("resolve", FORMAT_1 / "spec.toml", "-o", "lock", "--check").status == 1


def test_format_1_is_current_and_its_pins_are_kept(world, project):
    assert project.run("resolve", FORMAT_1 / "spec.toml", "-o", FORMAT_1, "--check").status == 0
    shutil.copytree(FORMAT_1, "lock")
    world.pypi("tqdm", "5.0")
    kept = project.lock((FORMAT_1 / "spec.toml").read_text())
    assert versions(kept.pypi) == versions(lockfile.read_lock(FORMAT_1).environments[0].pypi)


def test_format_1_gives_installers_the_same_lines():
    stored = lockfile.read_lock(FORMAT_1)
    texts = outputs.render(stored.environments)[1]
    changed = {n for n in stored.rendered if texts[n].split() != (FORMAT_1 / n).read_text().split()}
    assert changed == {"pip/Dockerfile", "conda/Dockerfile"}


def test_format_2_opens_whole():
    """This fixture is never regenerated."""
    lock, is_sealed = lockfile.read_with_seal(FORMAT_2)
    assert is_sealed
    stored = tomllib.loads((FORMAT_2 / "cudalock.lock").read_text())
    assert tomllib.loads(lockfile.dumps(lock)) == stored
    assert [(e.name, e.cuda) for e in lock.environments][:2] == [
        ("pip", "12.4.1"),
        ("conda", "12.6.3"),
    ]
    (lesson,) = lock.environments[2].learned
    assert (lesson.requirement.specifier, lock.environments[2].proof.passed) == ("<2.0", 2)


def test_format_2_is_current(project):
    result = project.run("resolve", FORMAT_2 / "spec.toml", "-o", FORMAT_2, "--check")
    assert result.status == 0, result.text
