"""Real drivers' PTX compilers, from conda-forge, judge our rules on PTX. None needs a GPU."""

import subprocess
import sys

import pytest

from cudalock.indexes.conda import contents
from cudalock.indexes.conda.channels import Channels
from cudalock.indexes.pypi.repository import open_repository
from cudalock.linking.fatbin import _series_of_ptx
from cudalock.model import Target, numbers
from cudalock.rules.hardware import coverage, driver_of, first_driver_of
from tests.support.world import CATALOG

pytestmark = pytest.mark.heavy

TARGET = Target("3.11", "linux-64", "2.28")
GPUS = ["7.5", "8.0", "8.6", "8.9", "9.0", "10.0", "10.3", "11.0", "12.0", "12.1"]
# It reads lines of a PTX version, the PTX's target and a GPU, and prints whether each compiles.
ORACLE = """
import ctypes, sys
library = ctypes.CDLL(sys.argv[1])
for line in sys.stdin:
    version, target, gpu = line.split()
    head = f".version {version}\\n.target {target}\\n.address_size 64\\n"
    text = (head + ".visible .entry k() { ret; }\\n").encode()
    handle = ctypes.c_void_p()
    library.nvPTXCompilerCreate(ctypes.byref(handle), ctypes.c_size_t(len(text)), text)
    options = (ctypes.c_char_p * 1)(f"--gpu-name={gpu}".encode())
    print(library.nvPTXCompilerCompile(handle, 1, options) == 0)
"""


def sm(gpu):
    return "sm_" + gpu.replace(".", "")


@pytest.fixture(params=["575", "595"])
def driver(request, tmp_path):
    """Return a branch, and a function that asks its compiler about (version, target, GPU)s."""
    with open_repository() as repository:
        http, cache = repository.http, repository.cache
        records = Channels(["conda-forge"], TARGET, None, http, cache).records("cuda-compat-impl")
        record = next(each for each in records if each.version.startswith(request.param))
        paths = [p for p in contents.paths(http, cache, record) if p.endswith(record.version)]
        path = next(path for path in paths if "ptxjitcompiler" in path)
        (tmp_path / "compiler.so").write_bytes(contents.payload_file(http, cache, record, path))

    def compiles(questions):
        text = "".join(" ".join(question) + "\n" for question in questions)
        command = [sys.executable, "-c", ORACLE, tmp_path / "compiler.so"]
        done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
        return [line == "True" for line in done.stdout.split()]

    return numbers(request.param), compiles


def test_a_driver_compiles_the_ptx_that_we_say_it_does(driver):
    branch, compiles = driver
    isas = [(8, 0), (8, 4), (8, 7), (8, 8), (9, 0), (9, 1), (9, 2), (9, 3), (9, 4)]
    drivers = [driver_of(CATALOG.hardware.paired, _series_of_ptx(*isa), TARGET) for isa in isas]
    asked = [(f"{major}.{minor}", "sm_80", "sm_80") for major, minor in isas]
    assert compiles(asked) == [numbers(each)[:1] <= branch for each in drivers]

    known = [gpu for gpu in GPUS if numbers(first_driver_of(CATALOG, gpu, TARGET)) <= branch]
    assert compiles([("8.8", "sm_75", sm(gpu)) for gpu in GPUS]) == [g in known for g in GPUS]

    for ptx in ("8.0", "9.0", "9.0a", "10.0a", "10.0f", "12.0f"):
        # A driver compiles for the very GPU, with all that is particular to it.
        names = [sm(gpu) + ("a" if numbers(gpu) >= (9, 0) else "") for gpu in known]
        ours = [coverage(gpu, (), [ptx]) is not None for gpu in known]
        assert compiles([("8.8", sm(ptx), name) for name in names]) == ours, ptx
