import platform
import shutil

import pytest

from cudalock.linking import search_paths
from tests.linking.miniature import Miniature
from tests.linking.prefix import Prefix
from tests.linking.toolchain import Toolchain


@pytest.fixture(scope="session")
def gcc(tmp_path_factory):
    if platform.libc_ver()[0] != "glibc" or platform.machine() != "x86_64":
        pytest.skip("these tests build and load x86-64 libraries, with glibc")
    if not shutil.which("gcc"):
        pytest.skip("gcc is not installed")
    return Toolchain(tmp_path_factory.mktemp("gcc"))


@pytest.fixture(autouse=True)
def _no_system_toolkit(monkeypatch, tmp_path):
    """The model must not find the CUDA or the driver of the computer that runs the tests."""
    monkeypatch.setattr(search_paths, "SYSTEM_CACHE", tmp_path / "ld.so.cache")


@pytest.fixture
def prefix(tmp_path):
    return Prefix(tmp_path / "env")


@pytest.fixture
def cuda(gcc):
    return Miniature(gcc)
