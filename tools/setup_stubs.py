"""Run the current folder's setup.py with torch and `setup()` stubbed, and print its extensions.

    python setup_stubs.py CUDA_HOME SERIES...

The output's last line is JSON: by series of nvcc, what the script passed to each extension.
"""

import json
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

from packaging.version import Version

STUBBED = (
    *("torch", "torch.utils", "torch.utils.cpp_extension", "torch.__config__", "pkg_resources"),
    *("setuptools", "wheel", "wheel.bdist_wheel"),
)


def extensions_for(home: Path, series: str) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []

    def extension(name: str, sources: list[str], **options: Any) -> MagicMock:
        found.append({"sources": sources, **options})
        return MagicMock()

    nvcc = home / "bin/nvcc"
    nvcc.parent.mkdir(parents=True, exist_ok=True)
    nvcc.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {series}, V{series}.0'\n")
    nvcc.chmod(0o755)
    stubs = {name: MagicMock() for name in STUBBED}
    torch, helper = stubs["torch"], stubs["torch.utils.cpp_extension"]
    torch.configure_mock(__version__="2.10.0", __path__=[str(home)])
    torch.version = SimpleNamespace(cuda=series, hip=None)
    for probe in (torch.cuda.is_available, torch.is_mlu_available, torch.backends.mps.is_available):
        probe.return_value = False
    helper.configure_mock(CUDA_HOME=str(home), ROCM_HOME=None, IS_HIP_EXTENSION=False)
    helper.configure_mock(CUDAExtension=extension, CppExtension=extension)
    stubs["torch.__config__"].parallel_info.return_value = ""
    stubs["wheel.bdist_wheel"].bdist_wheel = object
    stubs["pkg_resources"].parse_version = Version
    sys.modules.update(stubs)
    runpy.run_path("setup.py", run_name="__main__")
    return found


if __name__ == "__main__":
    cuda_home, *all_series = sys.argv[1:]
    result = {series: extensions_for(Path(cuda_home), series) for series in all_series}
    print("\n" + json.dumps(result, default=str))
