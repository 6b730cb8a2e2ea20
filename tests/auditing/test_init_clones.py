"""`init` in someone else's repository, and on files that leave things open."""

import os
import subprocess
import tomllib
from pathlib import Path

import pytest

from cudalock.host import Host
from tests.support.project import versions

OLD = "2022-03-01T12:00:00Z"


@pytest.fixture(autouse=True)
def _host(monkeypatch):
    monkeypatch.setattr("cudalock.init.flow.read_host", lambda: Host("linux-64", "2.28"))


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, "utf-8")


def commit(files, date=None):
    write(files)
    who = ["-c", "user.name=a", "-c", "user.email=a@b.example"]
    variables = os.environ | ({"GIT_COMMITTER_DATE": date} if date else {})
    for command in (["init"], ["add", "."], [*who, "commit", "-m", "work"]):
        subprocess.run(["git", *command], check=True, capture_output=True, env=variables)


def initialised(project, *options):
    result = project.run("init", *options)
    assert result.status == 0, result.text
    if Path("spec.toml").exists():
        return tomllib.loads(Path("spec.toml").read_text()), result.text
    return tomllib.loads(Path("pyproject.toml").read_text())["tool"]["cudalock"], result.text


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": "einops", "requirements-dev.txt": "ruff"},
        {"requirements/runtime.txt": "einops", "requirements/docs.txt": "ruff"},
        {"model/model_requirements.txt": "einops", "docs/requirements.txt": "ruff"},
        {"env.yaml": "dependencies: [python=3.10, pip: [einops]]"},
        {"setup.py": "NEEDS = ['einops']\nsetup(name='x', install_requires=NEEDS)"},
        {"setup.cfg": "[options]\ninstall_requires =\n  einops"},
        {"pyproject.toml": "[tool.ruff]", "requirements.txt": "einops"},
        {"pyproject.toml": "[project]\nname = 'x'\nversion = '1'", "requirements.txt": "einops"},
    ],
)
def test_the_requirements_are_found_and_the_imports_add_the_framework(project, files):
    write(files | {"train.py": "import torch\nfrom torchvision import models"})
    write({"tools/convert.py": "import tensorflow"})
    spec, said = initialised(project)
    assert (spec["framework"], spec["packages"]) == (["torch", "torchvision"], ["einops"])
    assert "train.py:1: note[unchecked]: torch is added" in said


def test_a_project_gets_only_what_it_does_not_list(project):
    head = "[project]\nname = 'x'\nversion = '1'\ndependencies = ['torch']\n"
    write({"pyproject.toml": head, "x/__init__.py": "import torch, torchaudio"})
    assert initialised(project)[0]["framework"] == ["torchaudio"]


def test_code_without_files_gets_its_own_framework(project):
    commit({"train.py": "import jax.numpy"}, OLD)
    spec, _ = initialised(project)
    assert (spec["framework"], spec["exclude-newer"]) == (["jax"], "2022-03-01")


@pytest.mark.parametrize("options", [[], ["--from", "requirements.txt"]])
def test_old_open_requirements_get_the_codes_date(project, options):
    commit({"requirements.txt": "einops"}, "2021-01-01T12:00:00Z")
    commit({"src/model.py": ""}, OLD)
    commit({"README.md": "Now with a citation."})
    spec, said = initialised(project, *options)
    assert (spec["exclude-newer"], spec["python"]) == ("2022-03-01", "3.9")
    assert "exclude-newer" in said


@pytest.mark.parametrize("case", ["pinned", "recent code", "edited", "untracked"])
def test_other_files_get_no_date(project, case):
    listed = {"requirements.txt": "einops==0.4" if case == "pinned" else "einops"}
    commit({"a.py": ""} | ({} if case == "untracked" else listed), OLD)
    if case == "recent code":
        commit({"b.py": ""})
    write({"requirements.txt": "einops\ntqdm"} if case == "edited" else listed)
    assert "exclude-newer" not in initialised(project)[0]


@pytest.mark.parametrize(
    ("pin", "python"), [("new==2", "3.12"), ("old==1", "3.10"), ("app==1", "3.10"), ("new", "3.11")]
)
def test_a_guessed_python_neither_refuses_nor_compiles(empty_world, project, pin, python):
    empty_world.pypi("new", "1")
    empty_world.pypi("new", "2", python=">=3.12")
    empty_world.pypi("old", "1", tags=["cp310-cp310-manylinux_2_17_x86_64"])
    empty_world.pypi("old", "1", source={"setup.py": ""})
    empty_world.pypi("app", "1", ["old<2"])
    write({"requirements.txt": pin})
    assert initialised(project)[0]["python"] == python
    assert all(package.file.endswith(".whl") for package in project.lock().pypi)


def test_the_readmes_python_is_preferred(project):
    write({"requirements.txt": "einops", "README.md": "conda create -n x python=3.10"})
    assert initialised(project)[0]["python"] == "3.10"


def test_a_sick_index_leaves_the_guess(project, server):
    server.fail("", 403)
    write({"requirements.txt": "einops==1"})
    assert initialised(project)[0]["python"] == "3.11"


def test_a_compiled_file_keeps_its_pins(empty_world, project):
    empty_world.pypi("app", "1", ["six"])
    for version in ("1", "2"):
        empty_world.pypi("six", version)
    text = "# autogenerated by uv\napp==1\n  # via -r requirements.in\nsix==1\n  # via app\n"
    write({"requirements.txt": text})
    assert initialised(project)[0]["packages"] == ["app==1"]
    assert versions(project.lock().pypi) == {"app": "1", "six": "1"}


@pytest.mark.parametrize(
    ("dependencies", "cuda", "conda"),
    [
        ("cuda-version=12.4, pip: [torch]", "12.4", None),
        ("cuda-toolkit=12.2, pip: [cupy-cuda12x]", "12.2", None),
        ("cudatoolkit=11.2, pip: [tensorflow==2.10.1]", "11.2", ["cudatoolkit 11.2.*", "cudnn"]),
        # PyPI's torch never ran on that toolkit.
        ("cudatoolkit=11.3, pip: [torch]", "11", None),
    ],
)
def test_a_toolkit_keeps_its_series(project, dependencies, cuda, conda):
    write({"environment.yml": f"dependencies: [python=3.10, {dependencies}]"})
    spec, _ = initialised(project)
    assert (spec["cuda"], spec.get("conda-packages")) == (cuda, conda)


def test_two_frameworks_are_named_with_their_devices(project):
    write({"requirements.txt": "torch\njax[cuda12]\ntensorflow"})
    _, said = initialised(project)
    assert "torch and jax got the GPU, and tensorflow is left on the CPU" in said
    assert "To leave jax on the CPU" in said


def test_a_project_leaves_its_data_loader_on_the_cpu(project):
    head = "[project]\nname = 'x'\nversion = '1'\ndependencies = ['torch', 'tensorflow']\n"
    write({"pyproject.toml": head})
    spec, said = initialised(project)
    assert (spec["packages"], "tensorflow is left on the CPU" in said) == (["tensorflow"], True)


@pytest.mark.parametrize(
    "script",
    ["setup(install_requires=read())", "N = ['a']\nN.append(b)\nsetup(install_requires=N)"],
)
def test_a_setup_py_that_only_code_can_tell(project, script):
    write({"setup.py": script})
    for command in (["check", "setup.py"], ["init", "--from", "setup.py"]):
        result = project.run(*command)
        assert (result.status, "cannot be read without running" in result.text) == (2, True)
    assert "cannot be read without running" in initialised(project)[1]


PIXI = """[workspace]
channels = ["conda-forge"]
platforms = [{
  name = "gpu",
  platform = "linux-64",
  cuda = { driver = "12.4" },
  glibc = "2.31",
}]
dependencies = { ffmpeg = "6.*" }
[dependencies]
python = "3.11.*"
ffmpeg.workspace = true
[activation.env]
DATA = "$CONDA_PREFIX/data"
PATH = "$CONDA_PREFIX/tools:${PATH}"
HERE = "$PIXI_PROJECT_ROOT"
[environments.default.target.gpu.pypi-dependencies]
torch = "*"
"""


def test_a_pixi_manifest_as_pixi_writes_it(world, project):
    write({"pixi.toml": PIXI})
    spec, said = initialised(project, "--from", "pixi.toml")
    assert (spec["framework"], spec["conda-packages"]) == (["torch"], ["ffmpeg 6.*"])
    assert (spec["cuda"], spec["machine"]["glibc"]) == ("12", "2.31")
    assert "the variable HERE is not carried over" in said
    world.conda("ffmpeg", "6.1")
    found = {each.name: (each.values, each.separator) for each in project.lock().variables}
    assert (found["DATA"], found["PATH"]) == ((("{prefix}/data",), ""), (("{prefix}/tools",), ":"))


def test_a_pixi_project_gets_what_pixi_adds(project):
    head = "[project]\nname = 'x'\nversion = '1'\ndependencies = ['torch', 'tqdm']\n"
    pixi = """[tool.pixi]
workspace = { channels = ["conda-forge"], platforms = ["linux-64"] }
system-requirements = { cuda = "12" }
dependencies = { ffmpeg = "*" }
pypi-dependencies = { x = { path = ".", editable = true }, rich = "*" }
activation.env = { MODE = "fast" }
"""
    write({"pyproject.toml": head + pixi})
    spec, _ = initialised(project)
    assert (spec["packages"], spec["conda-packages"], spec["cuda"]) == (["rich"], ["ffmpeg"], "12")
    assert (spec["variables"], spec.get("framework")) == ({"MODE": "fast"}, None)
