"""curated/kernels.toml holds the small kernels that are compiled and launched to try a package."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from cudalock.manifests import compilers, store
from cudalock.manifests.compilers import TRITON
from cudalock.manifests.schema import Row
from cudalock.model import numbers


class _Kernel(Row, frozen=True):
    title: str
    packages: tuple[str, ...]
    statement: str
    compiler: str = ""


class _Kernels(Row, frozen=True):
    schema: int
    compile: tuple[_Kernel, ...]
    launch: tuple[_Kernel, ...]


@dataclass(frozen=True)
class KernelCheck:
    title: str
    # This is a framework's name, or else a distribution's.
    package: str
    # It is Python code that raises an error unless the kernel is right.
    statement: str
    # The rest of the package works without it.
    is_a_part: bool
    # A compile is for this compute capability.
    gpu: str = ""


@cache
def _kernels() -> _Kernels:
    return store.read_curated("kernels", _Kernels)


def compile_checks(installed: Collection[str], gpus: Sequence[str]) -> Iterator[KernelCheck]:
    """Yield a check for each compiler and GPU. Frameworks are `installed` under their own names."""
    for kernel in _kernels().compile:
        for gpu in gpus:
            if package := _package_for(kernel, installed, [gpu]):
                code = f"MAJOR, MINOR = {numbers(gpu)}\n{kernel.statement}"
                yield KernelCheck(kernel.title, package, code, _is_a_part(kernel, installed), gpu)


def launch_checks(installed: Collection[str], gpus: Sequence[str]) -> Iterator[KernelCheck]:
    """Yield a check for each framework, which runs on the first of the host's GPUs."""
    for kernel in _kernels().launch:
        if package := _package_for(kernel, installed, gpus):
            yield KernelCheck(
                kernel.title, package, kernel.statement, _is_a_part(kernel, installed)
            )


def _package_for(kernel: _Kernel, installed: Collection[str], gpus: Sequence[str]) -> str:
    if kernel.compiler == TRITON:
        oldest = numbers(compilers.conventions().oldest_triton_gpu)
        if TRITON not in installed or any(numbers(gpu) < oldest for gpu in gpus):
            return ""
    return next((name for name in kernel.packages if name in installed), "")


def _is_a_part(kernel: _Kernel, installed: Collection[str]) -> bool:
    # triton is a part wherever torch is, whereas XLA is the whole of JAX beside TensorFlow too.
    users = installed if kernel.compiler == TRITON else set(kernel.packages) & set(installed)
    uses = [use for name in users for use in compilers.uses_of(name)]
    parts = [use.part for use in uses if use.compiler == kernel.compiler]
    return bool(parts) and all(parts)
