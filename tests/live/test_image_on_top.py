"""The manual's Dockerfile adds a user's code to an image, and that code can compile with nvcc."""

import os
import re
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(
        "CUDALOCK_TEST_BASE_IMAGE" not in os.environ,
        reason="needs buildah and a Debian image",
    ),
]

MANUAL = Path(__file__).parents[2] / "docs/deployment.md"
# It compiles and links as FlashInfer does.
TRAIN = """
import os, subprocess
home = os.environ["CUDA_HOME"]
open("k.cu", "w").write("#include <cuda.h>\\n__global__ void k() {}\\nvoid f() { cuInit(0); }")
subprocess.check_call([f"{home}/bin/nvcc", "-Xcompiler=-fPIC", "-arch=sm_90", "-c", "k.cu"])
libraries = [f"-L{home}/lib64", "-lcudart", "-lcuda", "-Wl,--no-undefined"]
subprocess.check_call(["c++", "-shared", "k.o", *libraries, "-o", "k.so"])
print("linked as user", os.getuid())
"""


def test_the_users_code_runs_on_top(project, installers):
    project.lock(f'{installers.python}cuda = "13.0"\ncompiler = true\npackages = ["ninja"]')
    (dockerfile,) = re.findall(r"(?ms)^```dockerfile\n(.*?)^```", MANUAL.read_text("utf-8"))
    Path("code").mkdir()
    Path("code/train.py").write_text(TRAIN)
    Path("code/Dockerfile").write_text(dockerfile + "RUN python train.py\n")
    buildah = "buildah --storage-driver vfs"
    build = f"{buildah} bud --pull-never --isolation chroot"
    log = installers.shell(
        f'{build} --build-arg "BASE_IMAGE=$CUDALOCK_TEST_BASE_IMAGE" -t train lock'
        f" && {build} -t cudalock-test code; {buildah} rmi cudalock-test train"
    )
    assert "linked as user 1000" in log
