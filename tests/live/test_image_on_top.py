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
BUILDAH = "buildah --storage-driver vfs"
BUILD = f"{BUILDAH} bud --pull-never --isolation chroot"
FLASHINFER = """
import os, re
os.environ["FLASHINFER_CUDA_ARCH_LIST"] = "9.0"
from flashinfer.jit.norm import gen_norm_module
module = gen_norm_module()
module.build(verbose=False)
library = module.get_library_path()
print("linked", library, "with", set(re.findall(rb"sm_\\d+", library.read_bytes())))
"""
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
    log = installers.shell(
        f'{BUILD} --build-arg "BASE_IMAGE=$CUDALOCK_TEST_BASE_IMAGE" -t train lock'
        f" && {BUILD} -t cudalock-test code; {BUILDAH} rmi cudalock-test train"
    )
    assert "linked as user 1000" in log


def test_a_flashinfer_kernel_compiles_and_links(project, installers):
    machine = 'machine = { driver = "580.95.05", gpus = ["H100"] }'
    project.lock(f'{installers.python}packages = ["flashinfer-python"]\n{machine}')
    Path("lock/kernel.py").write_text(FLASHINFER)
    # The last stage is empty, which spares the copying of gigabytes into a stored image.
    more = "COPY kernel.py .\nRUN python kernel.py\n"
    more += "FROM scratch\nCOPY --from=0 /home/app/kernel.py /\n"
    Path("lock/Dockerfile").write_text(project.read("Dockerfile") + more)
    log = installers.shell(
        f'{BUILD} --build-arg "BASE_IMAGE=$CUDALOCK_TEST_BASE_IMAGE" -t cudalock-test lock'
        f" && {BUILDAH} rmi cudalock-test"
    )
    assert re.search(r"linked .*norm\.so with .*sm_90", log)
