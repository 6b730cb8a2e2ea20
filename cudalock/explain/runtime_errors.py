"""This module explains the errors that the driver and the frameworks raise after loading."""

import re
from collections.abc import Iterator

from cudalock.explain.blame import capability_in
from cudalock.explain.setting import Setting
from cudalock.findings import Code, Finding, note, phrase
from cudalock.manifests import compilers
from cudalock.manifests.catalog import Catalog

_OLD_DRIVER = (
    r"driver version is insufficient|driver on your system is too old|Insufficient_?Driver"
)
_NEW_PTX = r"PTX was compiled with an unsupported toolchain|Unsupported_?Ptx_?Version"
_NO_KERNEL = (
    r"no kernel image is available|NoKernelImageForDevice|CUDA_ERROR_NO_BINARY_FOR_GPU"
    r"|capability (?:sm_)?[\d.]+ is not compatible|invalid device function"
)
_REFUSED_BY_A_COMPILER = (
    r"Unsupported gpu architecture '?(?:compute|sm)_\w+'?|Unknown CUDA arch \([^)]*\)"
    r"|Value 'sm_\w+' is not defined for option 'gpu-(?:name|architecture)'"
    r"|invalid value for --gpu-architecture|ptxas too old|ptxas does not support CC[ \d.]*"
    r"|'sm_\w+' is not a recognized processor|computeCapability not supported"
)


def runtime_errors(setting: Setting, text: str) -> Iterator[Finding]:
    hardware = setting.catalog.hardware
    if re.search(_OLD_DRIVER, text, re.IGNORECASE):
        floors = [f"{row.linux} for CUDA {row.cuda}" for row in hardware.floors]
        if found := re.search(r"found version (\d{1,2})(\d\d)\d\b", text):
            major = found[1] if any(row.cuda == found[1] for row in hardware.floors) else ""
            about = {"major": major, "found": f"CUDA {found[1]}.{int(found[2])}"}
            yield note(
                Code.DRIVER_TOO_OLD, "older-cuda", component="driver", required=floors, **about
            )
        else:
            yield note(Code.DRIVER_TOO_OLD, "in-log", component="driver", required=floors)
    if re.search(_NEW_PTX, text, re.IGNORECASE):
        firsts = [f"{row.linux} for {row.cuda}" for row in hardware.paired[-6:]]
        yield note(Code.DRIVER_TOO_OLD, "newer-ptx", component="driver", required=firsts)
    elif found := re.search(
        r"Unsupported \.version (\d+\.\d+); current version is '(\d+\.\d+)'", text
    ):
        yield note(Code.DRIVER_TOO_OLD, "ptx-version", required=found[1], found=found[2])
    yield from _gpu_errors(setting, text)


def _gpu_errors(setting: Setting, text: str) -> Iterator[Finding]:
    if refused := re.search(_REFUSED_BY_A_COMPILER, text, re.IGNORECASE):
        gpu = capability_in(refused[0]) or setting.gpu
        yield _refused_by_a_compiler(setting, text, gpu, refused)
    elif re.search(_NO_KERNEL, text, re.IGNORECASE):
        about = {"found": setting.gpu, "framework": setting.framework}
        first, _ = _series_for(setting.catalog, setting.gpu)
        yield note(Code.GPU_UNSUPPORTED, "in-log", component="gpu", required=first, **about)


def _refused_by_a_compiler(
    setting: Setting, text: str, gpu: str, refused: re.Match[str]
) -> Finding:
    catalog = setting.catalog
    about = {"component": "gpu", "found": gpu, "text": refused[0]}
    first, ended = _series_for(catalog, gpu)
    if compilers.TRITON in text.lower() and setting.framework in ("", "torch"):
        rows = compilers.rows_of(catalog, compilers.TRITON)
        versions = compilers.range_where(rows, lambda row: bool(row.cuda_for(gpu)))
        return note(Code.GPU_UNSUPPORTED, "by-triton", required=versions or "", **about)
    # Only a build has a list of GPUs that the user can change.
    is_a_build = re.search(r"nvcc fatal|Unknown CUDA arch", text) is not None
    step = ""
    if is_a_build and setting.framework in ("", "torch"):
        step = phrase("narrow-the-arch-list")
    return note(Code.GPU_UNSUPPORTED, "by-nvcc", required=first, ended=ended, step=step, **about)


def _series_for(catalog: Catalog, gpu: str) -> tuple[str, str]:
    """Return the first CUDA series that has the GPU, and the first that dropped it, or ""."""
    rows = catalog.hardware.arches
    having = [position for position, row in enumerate(rows) if gpu in row.targets]
    if not having:
        return "", ""
    first = rows[having[0]].cuda if having[0] > 0 else ""
    ended = rows[having[-1] + 1].cuda if having[-1] + 1 < len(rows) else ""
    return first, ended
