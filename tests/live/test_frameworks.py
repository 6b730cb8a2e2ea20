"""Whole frameworks, installed and imported. No GPU is needed."""

import os
import re
import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.heavy
TORCH = 'framework = ["torch", "torchvision"]\ncuda = "12.4"'
CONDA_TORCH = 'framework = "torch"\nsource = "conda"\ncuda = "12"\npackages = ["accelerate"]'
KERNEL = """
#include <cstdio>
#include <thrust/device_vector.h>
__global__ void touch(int *cell) { *cell = 1; }
int main() { printf("built with %d", CUDART_VERSION); }
"""


@pytest.fixture(autouse=True)
def _free_the_disk(project):
    yield
    for name in ("env", "mamba"):
        shutil.rmtree(project.folder / name, ignore_errors=True)


def assert_one_cublas_and_no_second(installers, intruder):
    assert len(installers.copies("libcublas")) == 1
    refusal = installers.shell(f"pip install -c lock/constraints.txt {intruder}", succeeds=False)
    assert f"{intruder}<0" in refusal


def test_pip_torch(project, installers):
    project.lock(installers.python + TORCH)
    installers.pip()
    script = "python -c 'import torch, torchvision; print(torch.version.cuda)'"
    assert installers.shell(script).split()[-1] == "12.4"
    assert_one_cublas_and_no_second(installers, "nvidia-cublas-cu11")
    assert project.run("doctor", "env", "--strict").status == 0


def test_conda_torch_with_a_wheel_on_top(project, installers):
    project.lock(CONDA_TORCH)
    installers.micromamba("environment.yml")
    script = "pip check; python -c 'import accelerate, torch; print(torch.version.cuda)'"
    assert installers.shell(script).split()[-1].startswith("12.")
    assert_one_cublas_and_no_second(installers, "nvidia-cublas-cu12")
    assert project.run("doctor", "env", "--strict").status == 0


def test_three_frameworks_load_only_the_environments_libraries(project, installers):
    project.lock(installers.python + 'framework = ["torch", "tensorflow", "jax"]')
    installers.pip()
    log = installers.shell("LD_DEBUG=libs python -c 'import torch, tensorflow, jax'")
    loaded = re.findall(r"calling init: (\S+/lib(?:cu(?!da\.|rl)|nv[rJT]|nccl)[^/\s]*)$", log, re.M)
    assert any("libcublas" in path for path in loaded)
    assert all(Path(path).is_relative_to(installers.prefix) for path in loaded)


@pytest.mark.parametrize(
    ("spec", "version"),
    [
        ('cuda = "13.0"\npackages = ["tqdm"]', 13000),
        ('cuda = "12.9"\nsource = "conda"\npackages = ["tqdm"]', 12090),
    ],
    ids=["pip", "conda"],
)
def test_the_compiler_compiles(project, installers, spec, version):
    environment = project.lock(f"{installers.python}compiler = true\n{spec}")
    installers.micromamba("environment.yml") if environment.conda else installers.pip()
    Path("kernel.cu").write_text(KERNEL)
    assert f"built with {version}" in installers.shell("nvcc kernel.cu -o kernel; ./kernel")


@pytest.mark.skipif(
    "CUDALOCK_TEST_BASE_IMAGE" not in os.environ, reason="needs buildah and a local Debian image"
)
@pytest.mark.parametrize("spec", [TORCH, CONDA_TORCH], ids=["pip", "conda"])
def test_the_image_builds_and_imports(project, installers, spec):
    project.lock(spec)
    buildah = "buildah --storage-driver vfs"
    options = '--pull-never --isolation chroot --build-arg "BASE_IMAGE=$CUDALOCK_TEST_BASE_IMAGE"'
    log = installers.shell(
        f"{buildah} bud {options} -t cudalock-test lock; {buildah} rmi cudalock-test"
    )
    assert "assert torch.version.cuda" in log
