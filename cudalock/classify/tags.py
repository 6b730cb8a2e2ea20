"""This module reads what variants, local versions, addresses and conda build strings say."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from cudalock.model import CPU, series_of

# This is a folder of a variant index or of its mirror, or the value of an installer's option.
_FOLDER = re.compile(r"(?:^|[/-])(cu\d{2,3}|cpu|rocm[\d.]+|xpu)(?:/|$)")
_LOCAL = re.compile(r"cu\d{2,3}(?!\d)|cpu|rocm|xpu")


def cuda_from_tag(text: str) -> str:
    """Return the series in a spelling such as 12.4, cu124, 112 (11.2) or 1201 (12.1), or "cpu"."""
    digits = text.removeprefix("cu")
    if not digits[:1].isdigit():
        return CPU
    if "." in digits:
        return series_of(digits)
    split = 1 if len(digits) == 2 else 2
    return f"{digits[:split]}.{int(digits[split:])}"


def variant_of(cuda: str) -> str:
    """Return the folder of a variant index for a CUDA version, or for "cpu"."""
    return CPU if cuda == CPU else f"cu{series_of(cuda).replace('.', '')}"


def local_variant(version: str) -> str:
    match = _LOCAL.match(version.partition("+")[2])
    return match[0] if match else ""


def variants_in(urls: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(match[1] for url in urls if (match := _FOLDER.search(url))))


@dataclass(frozen=True)
class CondaTag:
    is_cpu: bool
    is_cuda: bool
    # This is a series such as "12.6", a bare major, or empty.
    cuda: str
    # The link facts tell a framework's builds apart by this, such as "cuda126".
    variant: str


def conda_tag(build: str) -> CondaTag:
    """Parse a build string such as cuda126_mkl_py311, py3.10_cuda11.8_cudnn8 or py310_cu118."""
    is_cpu = bool(re.search(r"cpu|^mkl_|^eigen_", build))
    is_cuda = not is_cpu and bool(re.search(r"cuda|gpu|_cu\d", build))
    cuda, variant = re.search(r"cu(?:da)?_?(1\d)\.?(\d)?", build), re.match(r"cuda\d+", build)
    series = ".".join(filter(None, cuda.groups())) if cuda else ""
    return CondaTag(is_cpu, is_cuda, series, variant[0] if variant else "")
