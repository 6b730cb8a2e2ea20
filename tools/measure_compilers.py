"""Ask each release of triton's ptxas, NVRTC, nvJitLink and ptxas which GPUs it compiles for.

It also finds the oldest nvJitLink that links each wheel's LTO IR. None of this needs a GPU. Wheels
that compilers/ already has are skipped, and the file is saved after each of the others.

    python -m tools.measure_compilers [PACKAGE]...
"""

import ctypes
import multiprocessing
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

from cudalock.indexes.pypi.pages import File
from cudalock.indexes.pypi.repository import Repository, open_repository
from cudalock.manifests import compilers, saving, store
from cudalock.manifests.catalog import Catalog, major_in_name
from cudalock.manifests.compilers import CompilerRow
from cudalock.model import numbers, series_of
from tools.wheel_members import LINUX_WHEEL, extract, releases

T = TypeVar("T")

MEMBERS = {
    "triton": r"/bin/ptxas[\w-]*$|/nvidia/compiler\.py$",
    "nvcc": r"/bin/ptxas$",
    "nvrtc": r"/libnvrtc(-builtins)?\.so[.\d]+$",
    "nvjitlink": r"/libnvJitLink\.so[.\d]+$",
}
KERNEL = b'extern "C" __global__ void k(float* x) { x[0] += 1; }'
PTX = b".version 6.0\n.target sm_30\n.address_size 64\n.visible .entry k() { ret; }\n"
JITLINK_PTX, JITLINK_FATBIN = 2, 4


def sm(gpu: str) -> str:
    return "sm_" + gpu.replace(".", "")


def ptxas_accepts(ptxas: Path, target: str) -> bool:
    source = ptxas.with_name("k.ptx")
    source.write_bytes(PTX)
    command = [ptxas, f"--gpu-name={target}", source, "-o", source.with_suffix(".cubin")]
    return subprocess.run(command, capture_output=True).returncode == 0


def ptxas_series(ptxas: Path) -> str:
    ptxas.chmod(0o755)
    stated = re.search(r"release (\d+\.\d+)", subprocess.check_output([ptxas, "-V"], text=True))
    assert stated is not None
    return stated[1]


def triton_gpus(files: list[Path], gpus: list[str]) -> dict[str, tuple[str, ...]]:
    """A wheel with two assemblers says in `get_ptxas` from which GPU on it runs the second."""
    by_name = {path.name: path for path in files}
    assemblers = sorted(name for name in by_name if name.startswith("ptxas"))
    second_from = sys.maxsize
    if len(assemblers) > 1:
        code = by_name["compiler.py"].read_text("utf-8").partition("def get_ptxas(")[2]
        (limit,) = re.findall(r"\barch (?:>=|<) (\d+)", code.partition("\n\n\n")[0])
        second_from = int(limit)
    series = {name: ptxas_series(by_name[name]) for name in assemblers}
    found: dict[str, tuple[str, ...]] = {}
    for gpu in gpus if assemblers else ():
        number = int(gpu.replace(".", ""))
        name = assemblers[-1] if number >= second_from else assemblers[0]
        # triton asks for the code of that one GPU wherever there is such a target.
        if ptxas_accepts(by_name[name], sm(gpu) + ("a" if number >= 90 else "")):
            found[series[name]] = (*found.get(series[name], ()), gpu)
    return found


def nvrtc_gpus(files: list[Path], gpus: list[str]) -> tuple[str, ...]:
    # The built-ins sort first, and NVRTC then finds them already loaded.
    library = [ctypes.CDLL(str(path)) for path in sorted(files)][-1]
    accepted = []
    for gpu in gpus:
        program = ctypes.c_void_p()
        library.nvrtcCreateProgram(ctypes.byref(program), KERNEL, b"k.cu", 0, None, None)
        options = (ctypes.c_char_p * 1)(f"--gpu-architecture={sm(gpu)}".encode())
        if library.nvrtcCompileProgram(program, 1, options) == 0:
            accepted.append(gpu)
    return tuple(accepted)


def links(path: Path, gpu: str, kind: int, data: bytes, *flags: str) -> bool:
    library = ctypes.CDLL(str(path))

    def call(name: str, *arguments: object) -> bool:
        # Every release of a major keeps the names of the major's first.
        function = getattr(library, f"__nvJitLink{name}_{path.suffix[1:]}_0")
        return bool(function(*arguments) == 0)

    handle, words = ctypes.c_void_p(), [f"-arch={sm(gpu)}", *flags]
    options = (ctypes.c_char_p * len(words))(*(word.encode() for word in words))
    return (
        call("Create", ctypes.byref(handle), len(words), options)
        and call("AddData", handle, kind, data, ctypes.c_size_t(len(data)), b"input")
        and call("Complete", handle)
    )


def nvjitlink_gpus(files: list[Path], gpus: list[str]) -> tuple[str, ...]:
    return tuple(gpu for gpu in gpus if links(files[0], gpu, JITLINK_PTX, PTX + b"\0"))


def in_a_child(function: Callable[..., T], *arguments: object) -> T:
    """Two releases of one library cannot share a process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


class Measurement:
    def __init__(self, repository: Repository, scratch: Path) -> None:
        self._repository, self._scratch, self._catalog = (
            repository,
            scratch,
            Catalog(with_team=False),
        )
        self._rows = {row.sha256: row for row in self._catalog.store.all_rows(compilers.COMPILERS)}
        named = {row.capability for row in self._catalog.gpu_names.gpus}
        named.update(*(row.targets for row in self._catalog.hardware.arches))
        self._gpus = sorted(named, key=numbers)

    def packages(self) -> dict[str, str]:
        """Return the kind of each package that there is to measure."""
        kinds = {compilers.TRITON: "triton"}
        for name in ("nvcc", "nvrtc", "nvjitlink"):
            component = self._catalog.components[name]
            kinds |= {component.wheel_name(major): name for major in component.majors}
        return kinds | dict.fromkeys(compilers.conventions().with_lto_ir, "lto")

    def run(self, package: str, kind: str) -> None:
        has_found_one = False
        for version, file in releases(self._repository, package, LINUX_WHEEL):
            if known := self._rows.get(file.sha256):
                has_found_one |= bool(known.gpus or known.linker)
                continue
            with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
                if kind == "lto":
                    linker = self._oldest_linker(package, file, Path(folder))
                    row = CompilerRow(package, version, file.sha256, linker=linker)
                else:
                    files = extract(self._repository, file, MEMBERS[kind], Path(folder))
                    gpus = self._accepted(kind, version, files)
                    row = CompilerRow(package, version, file.sha256, gpus)
            # The releases before this one have no such compiler, or no LTO IR, either.
            if has_found_one and not (row.gpus or row.linker):
                return
            has_found_one |= bool(row.gpus or row.linker)
            print(row, flush=True)
            self._rows[row.sha256] = row
            self._save()

    def _accepted(self, kind: str, version: str, files: list[Path]) -> dict[str, tuple[str, ...]]:
        if not files:
            return {}
        if kind == "triton":
            return triton_gpus(files, self._gpus)
        if kind == "nvcc":
            series = ptxas_series(files[0])
            return {series: tuple(gpu for gpu in self._gpus if ptxas_accepts(files[0], sm(gpu)))}
        ask = nvrtc_gpus if kind == "nvrtc" else nvjitlink_gpus
        accepted = in_a_child(ask, files, self._gpus)
        if not accepted:
            raise SystemExit(f"{kind} {version} compiled for no GPU, so the probe is at fault")
        return {series_of(version): accepted}

    def _oldest_linker(self, package: str, file: File, folder: Path) -> str:
        fatbins = [each.read_bytes() for each in extract(self._repository, file, "fatbin$", folder)]
        if not fatbins:
            return ""
        wheel = self._catalog.components["nvjitlink"].wheel_name(major_in_name(package) or 0)
        oldest = ""
        for version, linker in releases(self._repository, wheel, LINUX_WHEEL):
            kept = self._scratch / linker.sha256
            if not kept.exists():
                extract(self._repository, linker, MEMBERS["nvjitlink"], kept)
            (path,) = kept.rglob("*.so*")
            if not all(in_a_child(links, path, "8.0", JITLINK_FATBIN, f, "-lto") for f in fatbins):
                break
            oldest = version
        if not oldest:
            raise SystemExit(f"no nvJitLink links the LTO IR of {file.name}")
        return oldest

    def _save(self) -> None:
        saving.add_rows(store.SHIPPED, compilers.COMPILERS, self._rows.values(), replacing=True)


def main(only: list[str]) -> None:
    with open_repository() as repository, tempfile.TemporaryDirectory() as scratch:
        measurement = Measurement(repository, Path(scratch))
        for package, kind in measurement.packages().items():
            if package in only or not only:
                measurement.run(package, kind)


if __name__ == "__main__":
    main(sys.argv[1:])
