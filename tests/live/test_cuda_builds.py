"""Real CUDA extensions, built with the locked toolchain. No GPU is needed."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from cudalock.indexes.cache import cache_folder
from cudalock.indexes.http import Http
from cudalock.linking.binaries import stream
from tests.live.test_recipes import RECIPES, follow

pytestmark = pytest.mark.heavy
needs_image = pytest.mark.skipif(
    "CUDALOCK_TEST_BASE_IMAGE" not in os.environ, reason="needs buildah and a local Debian image"
)
BUILDAH = "buildah --storage-driver vfs"
SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
setup(ext_modules=[CUDAExtension("tiny", ["tiny.cu"])], cmdclass={"build_ext": BuildExtension})
"""
KERNEL = """
#include <Python.h>
#include <c10/cuda/CUDAStream.h>
__global__ void touch(int *cell) { *cell = 1; }
void launch(int *cell) { touch<<<1, 1, 0, c10::cuda::getCurrentCUDAStream()>>>(cell); }
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tiny"};
PyMODINIT_FUNC PyInit_tiny() { return PyModule_Create(&definition); }
"""


@pytest.fixture(autouse=True)
def _free_the_disk(project):
    yield
    shutil.rmtree(project.folder / ".venv", ignore_errors=True)


@pytest.mark.parametrize("cuda", ["12", "13"])
def test_torch_scatter(project, installers, cuda):
    spec = f'framework = "torch"\ncuda = "{cuda}"\npackages = ["torch-scatter"]\n'
    project.lock(f'{installers.python}{spec}machine.gpus = "A100"')
    result = project.run("install", "--any-host", "--json")
    assert (result.status, "torch-scatter" in result.json.get("imported", ())) == (0, True), result
    code = "import torch, torch_scatter; print(torch.ops.torch_scatter.cuda_version())"
    assert installers.shell(f".venv/bin/python -c '{code}'").split()[-1].startswith(cuda)
    wheels = cache_folder().glob("built-wheels/*/torch_scatter-*.whl")
    wheel = max(wheels, key=lambda path: path.stat().st_mtime)
    binaries = stream(Http(), wheel.as_uri()).binaries
    assert {arch for each in binaries for arch in each.device_code.cubins} == {"8.0"}
    assert not any("toolchain" in f"{b.dynamic.rpath}{b.dynamic.runpath}" for b in binaries)


def test_flash_attn_reaches_its_first_compiled_file(project, tmp_path):
    follow(RECIPES["Building flash-attn"], lambda line: "install" not in line)
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-m", "cudalock", "install", "--any-host"]
    variables = {**os.environ, "TMPDIR": str(scratch)}
    with subprocess.Popen(command, env=variables, start_new_session=True) as build:
        while build.poll() is None and not (objects := list(scratch.rglob("flash*.o"))):
            time.sleep(5)
        assert build.returncode is None
        os.killpg(build.pid, signal.SIGKILL)
    assert objects


@needs_image
def test_an_image_with_an_extension_has_no_toolchain(project, installers):
    Path("tiny").mkdir()
    Path("tiny/setup.py").write_text(SETUP)
    Path("tiny/tiny.cu").write_text(KERNEL)
    Path("tiny/pyproject.toml").write_text(
        '[project]\nname = "tiny"\nversion = "1.0"\n'
        '[build-system]\nrequires = ["setuptools", "torch"]\n'
    )
    # The base need not have a Python of the lock's version.
    spec = 'framework = "torch==2.6.0"\nconda-packages = ["zlib"]\npackages = ["./tiny"]\n'
    project.lock(spec + 'machine.gpus = "A100"')
    options = '--pull-never --isolation chroot --build-arg "BASE_IMAGE=$CUDALOCK_TEST_BASE_IMAGE"'
    check = "activated python -c 'import torch, tiny' && ! find / -xdev -name nvcc | grep ."
    installers.shell(
        f"{BUILDAH} bud {options} --build-context src-tiny=tiny -t cudalock-test lock\n"
        f"container=$({BUILDAH} from cudalock-test)\n"
        f"trap '{BUILDAH} rm $container; {BUILDAH} rmi cudalock-test' EXIT\n"
        f'{BUILDAH} run --isolation chroot $container sh -c "{check}"'
    )


@needs_image
def test_the_script_of_apptainer_def(project, installers):
    project.lock('framework = "cupy"\ncuda = "12.6"\nconda-packages = ["zlib"]')
    sections = dict(part.split("\n", 1) for part in project.read("apptainer.def").split("\n%")[1:])
    Path("lock/post.sh").write_text(sections["post"])
    Path("lock/run.sh").write_text(sections["environment"] + sections["runscript"])
    copies = (f"{BUILDAH} copy $container {line}" for line in sections["files"].splitlines())
    run = f'{BUILDAH} run --isolation chroot -v "$PWD:/scripts" $container sh'
    log = installers.shell(
        f'cd lock; container=$({BUILDAH} from --pull-never "$CUDALOCK_TEST_BASE_IMAGE")\n'
        f"trap '{BUILDAH} rm $container' EXIT\n" + "\n".join(copies) + "\n"
        f"{run} /scripts/post.sh\n{run} /scripts/run.sh pip list"
    )
    assert "cupy-cuda12x " in log.rpartition("Package ")[2]
