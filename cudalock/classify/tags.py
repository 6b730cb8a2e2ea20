"""This module reads what variants, local versions, addresses and conda build strings say."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from urllib.parse import unquote

from cudalock.manifests import store
from cudalock.manifests.schema import Indexes
from cudalock.model import CPU, numbers, series_of

# This is a folder of a variant index or of its mirror, or the value of an installer's option.
_FOLDER = re.compile(r"(?:^|[/-])(cu\d{2,3}|cpu|rocm[\d.]+|xpu)(?:/|$)")
_NEEDS_CUDA = ("__cuda", "cuda-version", "cuda-cudart", "cudatoolkit")
_LOCAL = re.compile(r"cu\d{2,3}(?!\d)|cpu|rocm|xpu")
_LAST_MINOR_OF_TORCH_1 = 13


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
    """Return the folders of a variant index that the addresses name."""
    found = (_FOLDER.search(url) for url in urls if not _other_projects().search(_folder(url)))
    return list(dict.fromkeys(match[1] for match in found if match))


def _folder(url: str) -> str:
    return url.rpartition("/")[0] if ".whl" in url else url


@cache
def _other_projects() -> re.Pattern[str]:
    rows = store.read_curated("indexes", Indexes).variant_index
    return re.compile("|".join(row.other_projects for row in rows))


@dataclass(frozen=True)
class CondaTag:
    is_cpu: bool
    is_cuda: bool
    # This is a series such as "12.6", a bare major, or empty.
    cuda: str
    # The link facts tell a framework's builds apart by this, such as "cuda126".
    variant: str


def is_cuda_variant(build: str, depends: Iterable[str]) -> bool:
    """Tell whether a conda package is compiled for CUDA. Not every build string says so."""
    tag, names = conda_tag(build), {re.split(r"[^\w.-]", text)[0] for text in depends}
    return not tag.is_cpu and (tag.is_cuda or not names.isdisjoint(_NEEDS_CUDA))


def conda_tag(build: str) -> CondaTag:
    """Parse a build string such as cuda126_mkl_py311, py3.10_cuda11.8_cudnn8 or py310_cu118."""
    is_cpu = bool(re.search(r"cpu|^mkl_|^eigen_", build))
    is_cuda = not is_cpu and bool(re.search(r"cuda|gpu|_cu\d", build))
    cuda, variant = re.search(r"cu(?:da)?_?(1\d)\.?(\d)?", build), re.match(r"cuda\d+", build)
    series = ".".join(filter(None, cuda.groups())) if cuda else ""
    return CondaTag(is_cpu, is_cuda, series, variant[0] if variant else "")


@dataclass(frozen=True)
class BuildTag:
    """A prebuilt extension says in its local version, or its folder, what it was built for."""

    # This is a series, a bare major, "cpu", or empty.
    cuda: str = ""
    # This is a series of torch, or empty.
    torch: str = ""
    has_cxx11_abi: bool | None = None

    def __bool__(self) -> bool:
        return bool(self.cuda or self.torch)


@cache
def build_tag(version: str, url: str = "") -> BuildTag:
    """Parse +pt25cu124, +cu12torch2.5cxx11abiFALSE, +cu.12.8.torch.2.11 or cu121/torch2.1/."""
    folders = unquote(url.partition("?")[0]).lower().split("/")[3:-1][-2:]
    tagged = [each for each in folders if re.fullmatch(r"(cu|torch-?)\d[\w.+]*|cpu", each)]
    # Any vendor may have a folder of that name, and whoever names it means to use what it holds.
    if tagged == [CPU]:
        tagged = []
    text = " ".join([version.partition("+")[2].lower(), *tagged])
    cuda = re.search(r"cu(?:da)?\.?(1\d)(?:\.?(\d))?(?!\d)|cpu", text)
    torch = re.search(r"torch[.-]?([12])\.?(\d\d?)|(?<![a-z])pt([12])(\d\d?)", text)
    abi = re.search(r"cxx11abi(true|false)", text)
    series = (".".join(filter(None, cuda.groups())) or CPU) if cuda else ""
    has_cxx11_abi = abi[1] == "true" if abi else None
    return BuildTag(series, _torch_series(torch, series) if torch else "", has_cxx11_abi)


def _torch_series(match: re.Match[str], cuda: str) -> str:
    """Without a dot, torch271 is 2.7.1 and torch220 is 2.2.0, while torch210 can be 2.10."""
    major, minor = filter(None, match.groups())
    is_one_run = "." not in match[0] and not match.string[match.end() :][:1].isdigit()
    if len(minor) < 2 or not is_one_run:
        return f"{major}.{minor}"
    if major == "1":
        has_patch = int(minor) > _LAST_MINOR_OF_TORCH_1
    elif len(numbers(cuda)) < 2:
        has_patch = not minor.startswith("1")
    else:
        # torch 2.6 was the first for CUDA 12.6, and 2.10 has no build for an older one.
        has_patch = numbers(cuda) < (12, 6) or int(minor) >= 60
    return f"{major}.{minor[0] if has_patch else minor}"
