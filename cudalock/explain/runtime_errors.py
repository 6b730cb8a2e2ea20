"""Errors that the driver and the frameworks raise after everything has loaded."""

import re
from collections.abc import Iterator

from cudalock.findings import Code, Finding
from cudalock.manifests.catalog import Catalog
from cudalock.model import numbers

_RELOCK = "Set driver and gpus under [machine] in the spec, then run `cudalock resolve`."
_DOCTOR = "Run `cudalock doctor` in the environment."
# The code, the messages, the cause and the fix.
_PLAIN = (
    (
        Code.STUB_LIBRARY,
        r"driver is a stub library|CUDA_ERROR_STUB_LIBRARY|cudaErrorStubLibrary",
        "the loader took libcuda from a toolkit's stubs folder, which is only for linking",
        f"Take that folder out of LD_LIBRARY_PATH. {_DOCTOR}",
    ),
    (
        Code.DRIVER_MISMATCH,
        r"Driver/library version mismatch|SYSTEM_DRIVER_MISMATCH|unsupported display driver"
        r"|forward compatibility was attempted",
        "the driver's libraries and its kernel module are of different versions",
        "Reboot after a driver upgrade, and take any cuda/compat folder out of the library path.",
    ),
    (
        Code.NO_DRIVER,
        r"Found no NVIDIA driver|no CUDA-capable device is detected|CUDA_ERROR_NO_DEVICE",
        "the process sees no NVIDIA driver or no GPU",
        "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES; a container needs `--gpus all`.",
    ),
    (
        Code.CPU_BUILD,
        r"Torch not compiled with CUDA|CUDA-enabled jaxlib is not installed",
        "the installed framework is a CPU build",
        "List it under `framework` in a spec, and run `cudalock resolve`.",
    ),
    (
        Code.COMPANION_MISMATCH,
        r"compiled with different CUDA (major )?versions|operator torchvision::nms does not exist",
        "torch and its companion package are from different builds",
        "List both under `framework` in a spec, and run `cudalock resolve`.",
    ),
    (
        Code.SHADOWED_LIBRARY,
        r"Loaded runtime CuDNN library|cuDNN version incompatibility|SUBLIBRARY_VERSION_MISMATCH",
        "the cuDNN that was loaded is older than the framework's, or is parts of two releases",
        f"{_DOCTOR} It shows which copy wins, and why.",
    ),
)


def runtime_errors(catalog: Catalog, text: str) -> Iterator[Finding]:
    for found in (_old_driver(catalog, text), _new_ptx(catalog, text), _no_kernel(catalog, text)):
        if found:
            yield found
    for code, pattern, cause, fix in _PLAIN:
        if re.search(pattern, text, re.IGNORECASE):
            yield Finding(code, "note", cause, fix)


def _old_driver(catalog: Catalog, text: str) -> Finding | None:
    pattern = (
        r"driver version is insufficient|driver on your system is too old|Insufficient_?Driver"
    )
    if not re.search(pattern, text, re.IGNORECASE):
        return None
    floors = ", ".join(f"{row.linux} for CUDA {row.cuda}" for row in catalog.hardware.floors)
    message = f"the driver is absent, or older than this CUDA needs: at least {floors}"
    fix = f"Upgrade the driver, or use an older CUDA. {_RELOCK}"
    if found := re.search(r"found version (\d{1,2})(\d\d)\d\b", text):
        message = (
            f"the driver is from CUDA {found[1]}.{int(found[2])}, and too old; it takes {floors}"
        )
        fix = f'Upgrade the driver, or set cuda = "{found[1]}" and run `cudalock resolve`.'
    return Finding(Code.DRIVER_TOO_OLD, "note", message, fix)


def _new_ptx(catalog: Catalog, text: str) -> Finding | None:
    pattern = r"PTX was compiled with an unsupported toolchain|Unsupported_?Ptx_?Version"
    if re.search(pattern, text, re.IGNORECASE):
        firsts = ", ".join(f"{row.linux} for {row.cuda}" for row in catalog.hardware.paired[-6:])
        message = (
            "the driver was given PTX from a newer CUDA series than its own; minor-version "
            f"compatibility does not cover PTX. The first driver of each series is {firsts}"
        )
        fix = f"Upgrade the driver, or use the CUDA series that `nvidia-smi` shows. {_RELOCK}"
        return Finding(Code.DRIVER_TOO_OLD, "note", message, fix)
    if found := re.search(
        r"Unsupported \.version (\d+\.\d+); current version is '(\d+\.\d+)'", text
    ):
        message = (
            f"PTX {found[1]} was given to a driver, ptxas or nvJitLink that reads up to {found[2]}"
        )
        fix = f"Upgrade that, or use an older NVRTC or nvcc. {_RELOCK}"
        return Finding(Code.DRIVER_TOO_OLD, "note", message, fix)
    return None


def _no_kernel(catalog: Catalog, text: str) -> Finding | None:
    named = re.search(r"capability (?:sm_)?(\d{1,2})\.?(\d) is not compatible", text)
    pattern = r"no kernel image is available|NoKernelImageForDevice|CUDA_ERROR_NO_BINARY_FOR_GPU"
    if not (named or re.search(pattern, text, re.IGNORECASE)):
        return None
    message = "a framework or extension holds no code for this GPU's compute capability"
    if named:
        gpu = f"{named[1]}.{named[2]}"
        message += f", {gpu}"
        series = sorted(
            (row.cuda for row in catalog.hardware.arches if gpu in row.targets), key=numbers
        )
        if series and series[0] != catalog.hardware.arches[0].cuda:
            message += f", which needs a build for CUDA {series[0]} or later"
    fix = f"{_RELOCK} `cudalock builds torch` lists the GPUs of each build."
    return Finding(Code.GPU_UNSUPPORTED, "note", message, fix)
