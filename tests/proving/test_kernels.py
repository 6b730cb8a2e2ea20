"""Kernels are compiled for the spec's GPUs, and launched where there is one. The GPU is made up."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from cudalock.doctor.launching import launch_kernels
from cudalock.host import Gpu, Host
from cudalock.manifests.kernels import compile_checks, launch_checks
from tests.support.world import CATALOG

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="kernels are tried on Linux")

TRITON = """
import types
__version__ = "3.4.0"
def jit(function):
    return function
def compile(source, target):
    if target[1] not in {known}:
        raise RuntimeError(f"Value 'sm_{{target[1]}}' is not defined")
    return types.SimpleNamespace(asm={{"cubin": b"code"}})
"""
PARTS = {
    "language": "",
    "compiler": "ASTSource = lambda *_: None",
    "backends/__init__": "",
    "backends/compiler": "GPUTarget = lambda *values: values",
}
SPEC = 'packages = ["triton"]\nmachine.gpus = ["A100", "H100"]'


def test_a_compiler_that_rejects_one_of_the_gpus_is_an_error(lab):
    lab.publish("triton", "3.4.0", TRITON.format(known=[80]), more=PARTS)
    refusal = lab.refusal(SPEC)
    assert refusal["code"] == "kernel-failed"
    assert "triton for compute capability 9.0 fails" in refusal["message"]


def test_a_release_that_compiles_is_the_mend(lab):
    lab.publish("triton", "3.3.0", TRITON.format(known=[80, 90]), more=PARTS, year=2023)
    lab.publish("triton", "3.4.0", TRITON.format(known=[80]), more=PARTS)
    assert lab.proven(SPEC)["triton"] == "3.3.0"


def test_only_what_a_package_works_without_is_a_part():
    def parts(*installed):
        return {check.title: check.is_a_part for check in compile_checks(installed, ["8.0"])}

    assert parts("triton", "jax") == {"triton": False, "XLA's ptxas": False}
    assert set(parts("triton", "torch", "tensorflow").values()) == {True}
    assert parts("tensorflow", "jax") == {"XLA's ptxas": False}
    assert [check.title for check in compile_checks(["torch", "triton"], ["6.1"])] == [
        "torch's NVRTC"
    ]


def test_every_framework_has_a_launch_and_every_statement_is_python():
    installed = [*CATALOG.frameworks, "triton", "flashinfer-python"]
    launches = list(launch_checks(installed, ["8.0"]))
    own = {name for name, row in CATALOG.frameworks.items() if not row.companion_of}
    assert {check.package for check in launches} == own
    for check in (*launches, *compile_checks(installed, ["8.0"])):
        compile(check.statement, check.title, "exec")


@pytest.mark.parametrize(
    ("devices", "result", "passed", "findings"),
    [
        (1, "8", ["CuPy"], []),
        (1, "0", [], [("kernel-failed", "error")]),
        (1, "exit('cudaErrorMemoryAllocation: out of memory')", [], [("unchecked", "note")]),
        (0, "0", None, None),
    ],
)
def test_a_launch_is_judged_by_its_result(tmp_path, devices, result, passed, findings):
    driver = "int cuInit() { return 0; } int cuDeviceGetCount(int* n) { *n = N; return 0; }"
    command = ["cc", "-shared", "-fPIC", f"-DN={devices}", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run([*command, "-x", "c", "-"], input=driver, text=True, check=True)
    array = f"class ones(int):\n  def __add__(self, _): return self\n  def sum(_): return {result}"
    (tmp_path / "cupy.py").write_text(array)
    variables = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": str(tmp_path)}
    host = Host("linux-64", "2.36", driver="580.65.06", gpus=(Gpu("H100", "9.0"),))
    done = launch_kernels(CATALOG, Path(sys.executable), variables, ["cupy"], host)
    assert (done and done.passed) == passed
    assert (done and [(each.code, each.severity) for each in done.findings]) == findings
