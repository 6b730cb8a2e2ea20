import platform
import shutil

import pytest

from tests.linking.toolchain import Toolchain


@pytest.fixture(scope="session")
def gcc(tmp_path_factory):
    if platform.libc_ver()[0] != "glibc" or platform.machine() != "x86_64":
        pytest.skip("these tests build and load x86-64 libraries, with glibc")
    if not shutil.which("gcc"):
        pytest.skip("gcc is not installed")
    return Toolchain(tmp_path_factory.mktemp("gcc"))
