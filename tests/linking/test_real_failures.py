"""Five failures that users have met, with NVIDIA's own files: the loader's word, then doctor's."""

import re
import shutil
from pathlib import Path

import pytest

from cudalock.indexes.conda.channels import Channels
from cudalock.indexes.conda.contents import open_section
from cudalock.indexes.pypi.repository import open_repository, user_index
from cudalock.indexes.remote_zip import remote_zip
from cudalock.model import Target
from tests.linking.miniature import CUSPARSE, JITLINK
from tests.linking.prefix import Prefix, problems, put
from tests.linking.toolchain import real_dlopen

TORCH_201_PINS = {
    "cublas": "11.10.3.66",
    "cuda-cupti": "11.7.101",
    "cuda-nvrtc": "11.7.99",
    "cuda-runtime": "11.7.99",
    "cudnn": "8.5.0.96",
    "cufft": "10.9.0.58",
    "curand": "10.2.10.91",
    "cusolver": "11.4.0.1",
    "cusparse": "11.7.4.91",
    "nccl": "2.14.3",
    "nvtx": "11.7.91",
}


class Downloads:
    """Takes from each package only the files that match."""

    def __init__(self, repository):
        self._repository = repository

    def wheel(self, name, version, pattern=r"\.so"):
        files = self._repository.files(user_index(Path.cwd()), name)
        file = next(f for f in files if re.search(rf"-{version}-.*linux.*x86_64\.whl", f.name))
        with remote_zip(self._repository.http, file.url) as archive:
            return {
                path: archive.read(path) for path in archive.namelist() if re.search(pattern, path)
            }

    def install(self, prefix, name, version, pattern=r"\.so", requires=()):
        for info in prefix.site.glob(f"{name.replace('-', '_')}-*.dist-info"):
            shutil.rmtree(info)
        prefix.wheel(name, version, self.wheel(name, version, pattern), requires)

    def cudatoolkit(self, version, pattern):
        """Under their sonames, which the package holds as symlinks."""
        http, cache = self._repository.http, self._repository.cache
        channels = Channels(["conda-forge"], Target("3.11", "linux-64", "2.28"), None, http, cache)
        records = [r for r in channels.records("cudatoolkit") if r.version == version]
        record = max(records, key=lambda r: (r.url.endswith(".conda"), r.url))
        files, links = {}, {}
        with open_section(http, record.url, "pkg") as tar:
            for member in (m for m in tar if re.search(pattern, m.name)):
                if member.issym() and not member.name.endswith(".so"):
                    links[member.name] = f"lib/{member.linkname}"
                elif member.isfile():
                    files[member.name] = tar.extractfile(member).read()
        return {name: files[target] for name, target in links.items()}


@pytest.fixture
def downloads():
    with open_repository() as repository:
        yield Downloads(repository)


@pytest.fixture
def prefix(tmp_path):
    yield Prefix(tmp_path / "env")
    shutil.rmtree(tmp_path)


def folder_of(root, files):
    return str(next(iter({put(root / path, content).parent for path, content in files.items()})))


def predicted(prefix, variables=None, codes=("missing-symbol",)):
    findings = prefix.doctor(variables).findings
    return " ".join(f.message for f in findings if f.severity == "error" and f.code in codes)


def assert_both_fail(prefix, opened, symbol, variables=None):
    assert f"undefined symbol: {symbol}," in real_dlopen(opened, variables=variables)
    assert re.search(rf"\b{symbol}\b", predicted(prefix, variables))


def assert_both_pass(prefix, opened, variables=None):
    assert real_dlopen(opened, variables=variables) == ""
    assert predicted(prefix, variables) == ""


@pytest.mark.heavy
def test_an_older_nvjitlink_first_on_the_path(prefix, downloads, tmp_path):
    downloads.install(prefix, "nvidia-cusparse-cu12", "12.5.10.65")
    downloads.install(prefix, "nvidia-nvjitlink-cu12", "12.9.86")
    old = {
        "LD_LIBRARY_PATH": folder_of(
            tmp_path / "old", downloads.wheel("nvidia-nvjitlink-cu12", "12.8.93", JITLINK)
        )
    }
    assert_both_fail(prefix, prefix.site / CUSPARSE, "__nvJitLinkGetErrorLogSize_12_9", old)
    assert_both_pass(prefix, prefix.site / CUSPARSE)
    assert problems(prefix.doctor()) == []


@pytest.mark.heavy
def test_a_cublas_wheel_with_cudatoolkits_cublaslt(prefix, downloads, tmp_path):
    downloads.install(prefix, "nvidia-cublas-cu11", "11.10.3.66")
    old = {
        "LD_LIBRARY_PATH": folder_of(
            tmp_path / "old", downloads.cudatoolkit("11.2.2", "libcublasLt")
        )
    }
    cublas = prefix.site / "nvidia/cublas/lib/libcublas.so.11"
    assert_both_fail(prefix, cublas, "cublasLtGetStatusString", old)
    assert_both_pass(prefix, cublas)
    assert problems(prefix.doctor()) == []


@pytest.mark.heavy
def test_torch_with_an_older_cusparse_loaded_first(prefix, downloads, tmp_path):
    pins = {f"nvidia-{name}-cu11": version for name, version in TORCH_201_PINS.items()}
    for name, version in pins.items():
        downloads.install(prefix, name, version)
    requires = [f"{name}=={version}" for name, version in pins.items()]
    downloads.install(prefix, "torch", "2.0.1", r"torch/lib/.*\.so|torch/version.py", requires)
    old, new = (
        {
            "LD_PRELOAD": folder_of(tmp_path / v, downloads.cudatoolkit(v, "libcusparse"))
            + "/libcusparse.so.11"
        }
        for v in ("11.2.2", "11.3.1")
    )
    library = prefix.site / "torch/lib/libtorch_cuda.so"
    (symbol,) = re.findall(r"undefined symbol: (\w+)", real_dlopen(library, variables=old))
    assert_both_fail(prefix, library, symbol, old)
    assert "cusparseSpSM_analysis" in predicted(prefix, old)
    assert_both_pass(prefix, library, new)


@pytest.mark.heavy
def test_tensorflow_with_a_cudatoolkit_of_another_soname(prefix, downloads):
    downloads.install(
        prefix, "tensorflow", "2.5.0", r"libtensorflow_framework\.so\.2$|cuda_config\.h"
    )
    # TensorFlow opens this name, and only once it has found a GPU.
    config = next(prefix.site.rglob("cuda_config.h")).read_text()
    soname = "libcusolver.so." + re.search(r'TF_CUSOLVER_VERSION "(\d+)"', config)[1]
    variables = {"LD_LIBRARY_PATH": str(prefix.root / "lib")}
    prefix.conda(
        "cudatoolkit", "11.0.3", downloads.cudatoolkit("11.0.3", r"libcu(solver|blas|blasLt)\.so")
    )
    assert "libcusolver.so.11: cannot open shared object" in real_dlopen(
        soname, variables=variables
    )
    assert soname in predicted(prefix, variables, ["missing-library"])
    shutil.rmtree(prefix.root / "conda-meta")
    prefix.conda(
        "cudatoolkit", "11.2.2", downloads.cudatoolkit("11.2.2", r"libcu(solver|blas|blasLt)\.so")
    )
    assert real_dlopen(soname, variables=variables) == ""
    assert soname not in predicted(prefix, variables, ["missing-library", "missing-symbol"])


@pytest.mark.live
def test_torch_with_an_older_runtime(prefix, downloads):
    downloads.install(prefix, "torch", "2.8.0", r"libc10(_cuda)?\.so|torch/version.py")
    library = prefix.site / "torch/lib/libc10_cuda.so"
    downloads.install(prefix, "nvidia-cuda-runtime-cu12", "12.4.127")
    assert_both_fail(prefix, library, "cudaGetDriverEntryPointByVersion")
    downloads.install(prefix, "nvidia-cuda-runtime-cu12", "12.8.90")
    assert_both_pass(prefix, library)
