import re
from pathlib import Path

import pytest

from cudalock.explain.flow import explain
from cudalock.manifests.proofs import proven_requirements
from tests.support.world import CATALOG

LINES = Path(__file__).with_name("messages.txt").read_text("utf-8").splitlines()[1:]
MESSAGES = [line.split(" | ", 2) for line in LINES]
OTHERS = Path(__file__).with_name("other-errors.txt").read_text("utf-8").splitlines()[1:]
BOUNDS = [row for rows in proven_requirements(CATALOG).values() for row in rows]
SITE = "/env/lib/python3.11/site-packages"


def traceback(*frames):
    """Each frame is a path under site-packages, and perhaps a function; the last is the error."""
    parts = (frame.partition(" ") for frame in frames[:-1])
    lines = (f'  File "{SITE}/{path}", line 1, in {name or "<module>"}' for path, _, name in parts)
    return "\n".join(("Traceback (most recent call last):", *lines, frames[-1]))


def answer(log):
    (finding,) = explain(log).findings
    return finding


@pytest.mark.parametrize(("code", "says", "line"), MESSAGES, ids=lambda text: text[:30])
def test_each_message_has_one_answer(code, says, line):
    finding = answer(line)
    assert finding.code == code
    assert says in f"{finding.message} {finding.fix}"


def test_each_row_answers_some_message():
    known, causes = CATALOG.known_errors, [answer(line).message for _, _, line in MESSAGES]
    for row in (*known.logged, *known.libraries, *known.symbols):
        shape = ".*".join(map(re.escape, re.split(r"\{\w+\}", row.cause)))
        assert any(re.fullmatch(shape, cause) for cause in causes), row.pattern


@pytest.mark.parametrize("line", OTHERS, ids=lambda text: text[:40])
def test_a_programs_own_error_gets_no_cause(line):
    assert answer(line).code == "unchecked"


def test_a_mismatch_that_deepspeed_accepts_is_no_cause():
    log = (
        "Installed CUDA version 12.6 does not match the version torch was compiled with 12.4 "
        "but since the APIs are compatible, accepting this combination"
    )
    assert answer(log).code == "unchecked"


def test_a_harmless_line_does_not_hide_the_error():
    log = "Skipping import of cpp extensions due to incompatible torch version\nCUDA unknown error"
    assert answer(log).code == "no-driver"


TORCH_SYMBOL = "undefined symbol: _ZN3c105ErrorC2ENS_14SourceLocationESs"


@pytest.mark.parametrize(
    ("package", "frames"),
    [
        ("flash-attn", ["transformers/a.py", f"{SITE}/flash_attn_2_cuda.so: {TORCH_SYMBOL}"]),
        ("torchtext", ["torchtext/a.py", "torch/_ops.py load_library", f"OSError: {TORCH_SYMBOL}"]),
        (
            "timm",
            ["timm/a.py", "torch/__init__.py __getattr__", "module 'torch' has no attribute 'a'"],
        ),
        ("timm", ["timm/a.py", f"cannot import name 'a' from 'torch' ({SITE}/torch/__init__.py)"]),
        (
            "deepspeed",
            ["deepspeed/a.py", "torch/utils/cpp_extension.py", "CUDA_HOME does not exist"],
        ),
    ],
)
def test_the_traceback_names_the_package(package, frames):
    finding = answer(traceback(*frames))
    assert finding.package == package
    assert package in finding.message


def test_a_windows_traceback_names_the_package():
    log = 'File "C:\\env\\Lib\\site-packages\\triton\\runtime.py"\nImportError: DLL load failed'
    assert answer(log).package == "triton"


@pytest.mark.parametrize("row", BOUNDS, ids=lambda row: f"{row.package}-{row.name}")
def test_a_measured_bound_explains_its_own_line(row):
    frames = "caller/a.py", f"{row.package}/a.py", f"{row.name}/__init__.py __getattr__"
    findings = explain(
        traceback(*(each.replace("-", "_") for each in frames), row.evidence)
    ).findings
    advice = f"{row.package}=={row.last_without}" if row.last_without else row.name
    assert any(advice in each.message + each.fix for each in findings)


def test_a_measured_line_is_not_held_against_a_package_further_out():
    (row, *_) = proven_requirements(CATALOG)["transformers"]
    assert "==" not in answer(traceback("transformers/a.py", "other/a.py", row.evidence)).fix


@pytest.mark.parametrize("soname", ["libcudart.so.11.0", "libcublas.so.11", "libcudart.so.13"])
@pytest.mark.parametrize("frame", ["torch/__init__.py", "vllm/_C.py", "tensorflow/a.py"])
def test_a_library_of_another_major_is_never_advised(frame, soname):
    log = "torch 2.5.1+cu124\n" + traceback(frame, f"{soname}: cannot open shared object file")
    fix = answer(log).fix
    assert " install " not in fix
    assert "build" in fix


def test_a_library_of_the_same_major_is_advised():
    log = "torch 2.5.1+cu124\nlibcusparse.so.12: cannot open shared object file"
    assert re.findall(r"install ([\w-]+)", answer(log).fix) == ["nvidia-cusparse-cu12"]


def test_a_symbol_that_torch_itself_lacks():
    finding = answer(traceback("torch/a.py", f"{SITE}/torch/lib/libshm.so: {TORCH_SYMBOL}"))
    assert "two builds of torch" in finding.message


def test_an_extension_outside_site_packages_is_not_taken_for_torch():
    finding = answer(traceback("torch/a.py", f"/src/build/kernels.so: {TORCH_SYMBOL}"))
    assert finding.message.startswith("the extension was built")


def test_torch_gets_its_own_pins_and_not_the_oldest_library():
    fix = answer(traceback("torch/a.py", "libcufft.so.11: cannot open shared object file")).fix
    assert ("again with its dependencies" in fix, "==" in fix) == (True, False)


def test_a_pasted_import_line_names_the_package():
    finding = answer("from vllm import a\nlibcudart.so.12: cannot open shared object file")
    assert finding.message.startswith("vllm is built for CUDA 12")


def test_no_cuda_is_advised_that_cannot_be_locked():
    log = "The NVIDIA driver on your system is too old (found version 9020)."
    assert answer(log).fix == "Upgrade the driver."
