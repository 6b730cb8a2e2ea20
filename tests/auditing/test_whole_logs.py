"""`explain` answers the error that ended a run, by what is installed where it ran."""

from pathlib import Path

import pytest

from cudalock.explain.flow import explain
from tests.auditing.test_known_errors import answer, traceback

NO_CUDNN = "libcudnn.so.9: cannot open shared object file"
TORCH_SYMBOL = "undefined symbol: _ZN3c104cuda9SetDeviceEi"
WARNINGS = [
    "2024-01-01 10:00:00.1: W tensorflow/py_utils.cc:38] TF-TRT Warning: Could not find TensorRT",
    "I0000 00:00:1.0 100 cudart_stub.cc:31] Could not find cuda drivers on your machine",
    "E0000 00:00:1.0 1 cuda_dnn.cc:8310] Unable to register cuDNN factory",
    "W tensorflow/dso_loader.cc:64] Could not load dynamic library 'libnvinfer.so.7'; dlerror: x",
    "/e/io.py:13: UserWarning: Failed to load: libtorch_cuda_cu.so: cannot open shared object file",
    "/e/cuda.py:1: UserWarning: \nA GPU with CUDA capability sm_120 is not compatible with this",
]


def venv(folder, *pins):
    for pin in pins:
        info = folder / "lib/python3.11/site-packages" / f"{pin}.dist-info"
        info.mkdir(parents=True)
        (info / "RECORD").touch()
    (folder / "pyvenv.cfg").touch()


@pytest.mark.parametrize("escape", ["\x1b", "\\x1b", "^[", "\u241b", ""])
def test_colours_are_stripped(escape):
    line = f"{escape}[1;35mTypeError{escape}[0m: {escape}[35m_jit_compile() missing 2{escape}[0m"
    assert answer(line).code == "import-failed"


@pytest.mark.parametrize("line", WARNINGS)
def test_a_warning_gives_way_to_the_error(line):
    log = f"{line}\n" + traceback("onnx/a.py", "TypeError: Descriptors cannot be created directly.")
    assert "protobuf" in answer(log).message


@pytest.mark.parametrize("line", WARNINGS)
def test_a_warning_is_not_taken_for_the_cause_of_an_unknown_error(line):
    *hints, last = explain(f"{line}\n" + traceback("app/a.py", "KeyError: 'size'")).findings
    assert (last.severity, "KeyError" in last.message) == ("error", True)
    assert all("perhaps unrelated" in each.message for each in hints)


def test_a_warning_explains_an_unknown_error_of_the_gpu():
    log = f"W tensorflow/a.cc:1] {NO_CUDNN}\n" + traceback("a.py", "RuntimeError: no GPU found")
    assert answer(log).required == "libcudnn.so.9"


def test_a_launchers_traceback_does_not_hide_its_workers():
    worker = traceback("app/a.py", f"ImportError: {NO_CUDNN}")
    launcher = traceback("torch/run.py", "torch.distributed.ChildFailedError: ")
    assert answer(f"{worker}\n{launcher}").package == "app"


def test_a_traceback_at_exit_is_not_the_ending():
    late = "Exception ignored in: <function>\n" + traceback("a.py", "KeyError: 1")
    assert answer(traceback("app/a.py", f"ImportError: {NO_CUDNN}") + f"\n{late}").package == "app"


def test_an_earlier_error_comes_second():
    first = traceback("app/a.py", f"ImportError: {NO_CUDNN}")
    last = traceback("torch/a.py", "AssertionError: Torch not compiled with CUDA enabled")
    codes = [each.code for each in explain(f"{first}\n{last}").findings]
    assert codes == ["cpu-build", "missing-library"]


@pytest.mark.parametrize("framework", ["jax", "tensorflow", "onnxruntime", "cupy"])
@pytest.mark.parametrize(
    "line", ["no kernel image is available", "ptxas does not support CC 12.0", "DLL load failed"]
)
def test_advice_is_for_the_framework_in_the_log(framework, line):
    finding = answer(traceback(f"{framework}/a.py", f"RuntimeError: {line}"))
    assert "torch" not in (finding.message + finding.fix).lower()


def test_versions_that_the_log_lists_are_judged():
    error = traceback("torchvision/a.py", "RuntimeError: operator torchvision::nms does not exist")
    *_, fault = explain(f"{error}\ntorch==2.4.0\ntorchvision      0.20.1\n").findings
    assert "torchvision 0.19.0" in fault.fix


def test_the_projects_environment_has_the_library(project):
    venv(Path(".venv"), "nvidia_cudnn_cu12-9.1.0.70")
    Path("error.log").write_text(NO_CUDNN)
    assert "nvidia-cudnn-cu12 9.1.0.70 in .venv has it" in project.run("explain", "error.log").out
    assert ".venv" not in project.run("explain", "error.log", "--log-only").out


def test_the_environment_that_the_log_names_comes_first(tmp_path):
    venv(tmp_path / ".venv", "torch-2.1.0")
    venv(tmp_path / "other", "torch-2.5.1", "flash_attn-2.5.0")
    log = f"{tmp_path}/other/lib/python3.11/site-packages/flash_attn_2_cuda.so: {TORCH_SYMBOL}"
    message = explain(log, beside=tmp_path).findings[0].message
    assert "other has flash-attn 2.5.0, torch 2.5.1" in message


def test_an_environment_that_the_log_contradicts_is_not_used(tmp_path):
    venv(tmp_path / ".venv", "torch-2.5.1", "nvidia_cudnn_cu12-9.1.0.70")
    findings = explain(f"torch==2.6.0\n{NO_CUDNN}", beside=tmp_path).findings
    assert ".venv" not in findings[0].message


def test_the_lock_beside_the_log_is_used(tmp_path):
    lock = Path(__file__).parents[1] / "locking/format-1"
    (found,) = lock.rglob("cudalock.lock")
    (tmp_path / "lock").mkdir()
    (tmp_path / "lock/cudalock.lock").write_bytes(found.read_bytes())
    log = traceback("torch/a.py", "RuntimeError: no kernel image is available")
    assert "cudalock.lock has " in explain(log, beside=tmp_path).findings[0].message


def test_a_damaged_lock_does_not_stop_the_answer(tmp_path):
    (tmp_path / "cudalock.lock").write_text("<<<<<<< HEAD\nformat = [")
    assert explain(NO_CUDNN, beside=tmp_path).findings[0].code == "missing-library"
