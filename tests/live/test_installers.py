"""Small locks from the real indexes, installed with the real tools."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.project import versions

pytestmark = pytest.mark.live
ROOT = Path(__file__).parents[2]
PIP = 'cuda = "12.4"\npackages = ["nvidia-cuda-runtime-cu12", "requests"]'
CONDA = """cuda = "12.4"
source = "conda"
conda-packages = ["cuda-cudart", "idna"]
packages = ["requests"]"""


def test_requirements_with_pip(project, installers):
    project.lock(installers.python + PIP)
    installers.pip()
    assert len(installers.copies("libcudart")) == 1
    second = "pip install -c lock/constraints.txt nvidia-cuda-runtime-cu11"
    assert "nvidia-cuda-runtime-cu11<0" in installers.shell(second, succeeds=False)


def test_pylock_with_uv(project, installers):
    environment = project.lock(installers.python + PIP)
    installers.venv()
    installers.shell(f"{installers.tools}/uv pip install -p env -r lock/pylock.toml; pip check")
    assert len(installers.shell("pip freeze").splitlines()) == len(environment.pypi)


@pytest.mark.parametrize("file", ["environment.yml", "explicit.txt", "conda-lock.yml"])
def test_conda_files_with_micromamba(project, installers, file):
    environment = project.lock(CONDA)
    assert "idna" not in versions(environment.pypi)
    installers.micromamba(file)
    if file == "explicit.txt":
        installers.shell("pip install --require-hashes -r lock/requirements.txt")
    installers.shell("pip check; python -c 'import requests'")
    installed = {path.stem for path in installers.prefix.glob("conda-meta/*.json")}
    assert installed == {f"{p.name}-{p.version}-{p.build}" for p in environment.conda}
    assert len(installers.copies("libcudart")) == 1
    second = "pip install -c lock/constraints.txt nvidia-cuda-runtime-cu12"
    assert "nvidia-cuda-runtime-cu12<0" in installers.shell(second, succeeds=False)


def test_micromamba_and_install_update_each_others_prefix(project, installers):
    project.lock(CONDA)
    installers.micromamba("explicit.txt")
    project.lock(CONDA.replace('"idna"', '"idna", "yaml"'))
    result = project.run("install", "--prefix", "env", "--no-compile", "--json")
    assert [name for name in result.json["installed"] if "conda " in name] == ["conda yaml"]
    more = f"mamba/bin/micromamba install -y -r mamba -p {installers.prefix} -c conda-forge xz"
    assert "+ xz" in installers.shell(f"CONDA_PKGS_DIRS=$PWD/mamba/pkgs {more} --dry-run")


def test_explicit_hashes_are_checked(project, installers):
    project.lock(CONDA)
    tampered = re.sub(r"(idna-\S+#)\w+", rf"\g<1>{'0' * 64}", project.read("explicit.txt"))
    Path("lock/explicit.txt").write_text(tampered)
    assert "SHA256" in installers.micromamba("explicit.txt", succeeds=False).upper()


@pytest.mark.parametrize(
    "example", sorted(ROOT.glob("examples/*/spec.toml")), ids=lambda p: p.parent.name
)
def test_the_examples_resolve_and_pass_check(project, example):
    assert project.lock(example.read_text()).cuda
    assert project.resolve(None, "--check").status == 0
    assert project.run("check", "lock/cudalock.lock").status == 0


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_outside_the_checkout(project, installers, origin):
    installers.venv()
    if origin == "wheel":
        subprocess.run([sys.executable, "-m", "build", "-o", "dist", ROOT], check=True)
    package = next(Path("dist").glob("*.whl")) if origin == "wheel" else f"git+{ROOT.as_uri()}"
    installers.shell(f"pip install {package}")
    installers.shell(f"cudalock resolve {ROOT}/examples/torch/spec.toml -o lock")
    assert versions(project.environments[0].pypi)["torch"] == "2.6.0"
