import pytest

from cudalock.cli import explain as command
from cudalock.explain.flow import explain

SYMBOL = "cublasLtGetStatusString"
NEW = f"OSError: /e/libcublas.so.11: undefined symbol: {SYMBOL}, version libcublasLt.so.11"
NOT_DEFINED = "not defined in file libcublasLt.so.11 with link time reference"
WORDINGS = [
    NEW,
    f"libcublas.so.11: symbol {SYMBOL}, version libcublasLt.so.11 {NOT_DEFINED}",
    f"libcublas.so.11: symbol {SYMBOL} version libcublasLt.so.11 {NOT_DEFINED}",
    f"libcublas.so: undefined reference to `{SYMBOL}@libcublasLt.so.11'",
    f"Could not load dynamic library 'libcublas.so.11'; dlerror: {NEW.removeprefix('OSError: ')}",
    f"\x1b[31m{NEW}\x1b[0m.\r\n{NEW}",
    "> " + NEW.replace(": ", ":\n> "),
    f'{{"log": "Traceback\\n{NEW}\\n"}}',
    NEW.replace(" ", "\u00a0"),
]


@pytest.mark.parametrize("log", WORDINGS)
def test_every_wording_of_a_missing_symbol(log):
    found = explain(log)
    assert [finding.code for finding in found.findings] == ["missing-symbol"]
    (lookup,) = found.lookups
    holders = {holder.package: holder for holder in lookup.holders}
    assert (lookup.symbol, lookup.soname) == (SYMBOL, "libcublasLt.so.11")
    assert "11.2.2" in holders["cudatoolkit"].lacks and "11.8.0" in holders["cudatoolkit"].has
    assert "11.10.3.66" in holders["nvidia-cublas-cu11"].has
    assert lookup.first_release == "11.5.2"


def test_a_symbol_without_a_version():
    (lookup,) = explain("libtorch_cuda.so: undefined symbol: ncclCommRegister").lookups
    (wheel,) = (holder for holder in lookup.holders if holder.package == "nvidia-nccl-cu12")
    assert ("2.18.1" in wheel.lacks, wheel.has[0], lookup.first_release) == (True, "2.19.3", "")


@pytest.mark.parametrize(
    "log",
    [
        "Could not load dynamic library 'libcusolver.so.11'; dlerror: libcusolver.so.11: "
        "cannot open shared object file: No such file or directory; LD_LIBRARY_PATH: /usr/lib",
        "error while loading shared libraries: libcusolver.so.11: cannot open shared object file",
        "Could not load dynamic library \u2018libcusolver.so.11\u2019",
        "\tlibcusolver.so.11 => not found",
        "RuntimeError: Library libcusolver.so.11 is not found or cannot be loaded",
    ],
)
def test_every_wording_of_a_missing_library(log):
    found = explain(log)
    assert [finding.code for finding in found.findings] == ["missing-library"]
    assert found.lookups[0].first_release.startswith("11.1")
    assert "conda install cudatoolkit==11.1.1" in found.findings[0].fix


def test_the_table_of_versions_is_only_for_verbose(project):
    (project.folder / "log").write_text("libcusolver.so.11: cannot open shared object file")
    row = "conda cudatoolkit: not in 10.2.89 to 11.0.3; in 11.1.1"
    assert row not in project.run("explain", "log").out
    assert row in project.run("explain", "log", "-v").out


@pytest.mark.parametrize(
    ("log", "code", "says"),
    [
        (
            "CUDA driver version is insufficient for CUDA runtime version",
            "driver-too-old",
            "525.60.13",
        ),
        (
            "The NVIDIA driver on your system is too old (found version 11040).",
            "driver-too-old",
            "11.4",
        ),
        ("the provided PTX was compiled with an unsupported toolchain.", "driver-too-old", "PTX"),
        ("Unsupported .version 8.4; current version is '8.2'", "driver-too-old", "8.4"),
        ("no kernel image is available for execution on the device", "gpu-unsupported", "gpus"),
        ("RTX 5090 with CUDA capability sm_120 is not compatible with", "gpu-unsupported", "12.8"),
        ("libcuda.so.1: cannot open shared object file", "no-driver", "--gpus all"),
        ("undefined symbol: cuTensorMapEncodeTiled", "driver-too-old", "driver"),
        ("CUDA driver is a stub library", "stub-library", "stubs"),
        ("undefined symbol: _ZN3c105ErrorC2ENS_14SourceLocationESs", "abi-mismatch", "torch"),
        ("libtorch_cuda_cu.so: cannot open shared object file", "abi-mismatch", "torch"),
        (
            "undefined symbol: _ZN5cudnn3ops3fooEv, version libcudnn_ops_infer.so.8",
            "missing-symbol",
            "two",
        ),
        ("version `libcudart.so.11.0' not found (required by x)", "fake-soname", "symlink"),
        ("version `GLIBCXX_3.4.29' not found", "abi-mismatch", "libstdc++"),
        (
            "Unable to load any of {libcudnn_ops.so.9.1.0, libcudnn_ops.so.9}",
            "missing-library",
            "nvidia-cudnn-cu12",
        ),
        (
            "ValueError: libcublas.so.*[0-9] not found in the system path",
            "missing-library",
            "nvidia-cublas",
        ),
        ("libcudart.so.7.5: cannot open shared object file", "missing-library", "no known package"),
    ],
)
def test_other_errors(log, code, says):
    (finding,) = explain(log).findings
    assert (finding.code, says in finding.message + finding.fix) == (code, True)


@pytest.mark.parametrize(
    "log",
    [
        *("", "ZeroDivisionError", "libunheard.so.1: cannot open shared object file"),
        *("undefined symbol: png_set_longjmp_fn", "undefined symbol: cublasMadeUp"),
    ],
)
def test_what_it_does_not_know_it_does_not_guess(log):
    findings = explain(log).findings
    assert {finding.code for finding in findings} == {"unchecked"}
    assert findings[-1].severity == "error"


def test_other_libraries_errors_do_not_crowd_out_cudas():
    noise = "".join(f"undefined symbol: other{number}\n" for number in range(100))
    assert explain(noise + NEW).lookups[0].symbol == SYMBOL


def test_the_command(project, monkeypatch):
    log = project.folder / "error.log"
    log.write_bytes(b"\xef\xbb\xbfcaf\xe9\r\n" + NEW.encode())
    result = project.run("explain", log)
    assert (result.status, "pip install nvidia-cublas-cu11==" in result.out) == (0, True)
    assert project.run("explain", log, "--json").json["lookups"][0]["symbol"] == SYMBOL
    log.write_text(f"{NEW}\nundefined symbol: other")
    assert [project.run("explain", log, *more).status for more in ([], ["--strict"])] == [0, 1]
    log.write_text(NEW, "utf-16")
    result = project.run("explain", log)
    assert (result.status, "UTF-16" in result.err) == (2, True)
    monkeypatch.setattr(command, "LOG_LIMIT", 10)
    assert "larger than the limit" in project.run("explain", log).err
    assert project.run("explain", "absent.log").status == 2
