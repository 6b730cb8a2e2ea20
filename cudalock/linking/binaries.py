"""This module reads the shared libraries of a wheel, a conda package or a folder, one at a time."""

import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from cudalock.indexes.http import Http
from cudalock.linking.elf import (
    LIBRARY_FILE,
    Dynamic,
    Elf,
    Exports,
    Foreign,
    LinkerScript,
    Symbols,
    Unreadable,
)
from cudalock.linking.fatbin import DeviceCode
from cudalock.manifests import link_names

LIBRARY_LIMIT = 4 << 30
_CHUNK = 1 << 20
# TensorFlow exports 700,000 names. Of so many, only C's and the frameworks' own are kept.
_MOST_EXPORTS = 200_000
_LIBRARY_NAME = re.compile(rb"lib\w{2,40}\.so[.\d]{0,12}(?=\0)")
_DRIVER_NAME = re.compile(rb"libcuda\.so(?:\.1)?(?=\0)")
_NUMPY_NAME = re.compile(rb"(?:numpy\._?core[\w.]{0,40}|_ARRAY_API[\w ]{0,40})(?=\0)")


@dataclass(frozen=True)
class Binary:
    path: str
    dynamic: Dynamic
    imports: Symbols
    exports: Exports
    has_executable_stack: bool
    device_code: DeviceCode
    # These are the CUDA libraries that its constants name beside its kernels, and so may open.
    opens: tuple[str, ...]
    opens_driver: bool
    is_for_numpy_1: bool
    # NumPy's own headers fetch its functions as the module loads. pybind11 waits for an array.
    loads_numpy_at_once: bool

    @property
    def soname(self) -> str:
        return self.dynamic.soname or self.name

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_cuda(self) -> bool:
        """A private copy can keep its soname, but its file has another name."""
        return all(map(link_names.component_of, (self.name, self.soname)))

    @property
    def is_stub(self) -> bool:
        return "/stubs/" in self.path

    @property
    def exported(self) -> frozenset[str]:
        return frozenset().union(*self.exports.by_version.values())


@dataclass
class Contents:
    binaries: list[Binary] = field(default_factory=list)
    # Path -> why it could not be read.
    damaged: dict[str, str] = field(default_factory=dict)
    foreign: list[str] = field(default_factory=list)

    def read(self, path: str, size: int, file: IO[bytes]) -> None:
        try:
            self.binaries.append(_binary(path, size, file))
        except LinkerScript:
            pass
        except Foreign:
            self.foreign.append(path)
        except Unreadable as error:
            self.damaged[path] = str(error)


def stream(http: Http, url: str, only: str = ".*") -> Contents:
    """`only` is a pattern for the part of a file's name before ".so". It can spare a download."""
    contents, pattern = Contents(), re.compile(rf"(.*/)?({only})\.so.*")
    for path, size, member in _members(http, url, pattern):
        # The tables lie anywhere in the file: patchelf moves them to its end.
        with tempfile.TemporaryFile() as spool:
            if size <= LIBRARY_LIMIT:
                shutil.copyfileobj(member, spool, _CHUNK)
            contents.read(path, size, spool)
    return contents


def on_disk(root: Path, paths: Iterable[str]) -> Contents:
    """Read files, and name them as their archive would, from `root`."""
    contents = Contents()
    for path in paths:
        name = path.removeprefix(f"{root}/")
        try:
            with Path(path).open("rb") as file:
                contents.read(name, Path(path).stat().st_size, file)
        except OSError as error:
            contents.damaged[name] = f"cannot be opened: {error.strerror}"
    return contents


def _members(
    http: Http, url: str, pattern: re.Pattern[str]
) -> Iterator[tuple[str, int, IO[bytes]]]:
    def is_wanted(path: str) -> bool:
        return bool(LIBRARY_FILE.search(path) and pattern.fullmatch(path))

    if url.endswith((".conda", ".tar.bz2")):
        # py-rattler is slow to import, and a lock of wheels has no use for it.
        from cudalock.indexes.conda import contents

        with contents.open_section(http, url, "pkg") as tar:
            for item in tar:
                if item.isfile() and is_wanted(item.name) and (file := tar.extractfile(item)):
                    yield item.name, item.size, file
        return
    from cudalock.indexes.remote_zip import remote_zip

    with remote_zip(http, url) as archive:
        for entry in archive.infolist():
            if is_wanted(entry.filename):
                with archive.open(entry) as member:
                    yield entry.filename, entry.file_size, member


def _binary(path: str, size: int, file: IO[bytes]) -> Binary:
    if size > LIBRARY_LIMIT:
        raise Unreadable(f"is larger than the limit of {LIBRARY_LIMIT >> 30} GiB")
    elf = Elf(file)
    imports, exports = elf.imports(), elf.exports()
    if sum(map(len, exports.by_version.values())) > _MOST_EXPORTS:
        exports = Exports(_of_interest(exports.by_version), _of_interest(exports.retired))
    # The GPUs of NVIDIA's own libraries are in other manifests, and their sections are huge.
    device_code = DeviceCode() if link_names.is_nvidia_library(path) else elf.device_code()
    named = elf.constants(_LIBRARY_NAME) if device_code.cubins or device_code.ptx else set()
    calls_python = any(name.startswith("PyImport_Import") for name in imports.get("", ()))
    about_numpy = elf.constants(_NUMPY_NAME) if calls_python else set()
    may_open = calls_python and any("dlopen" in names for names in imports.values())
    return Binary(
        path,
        elf.dynamic(),
        imports,
        exports,
        elf.has_executable_stack,
        device_code,
        opens=tuple(sorted(filter(link_names.component_of, named))),
        opens_driver=may_open and bool(elf.constants(_DRIVER_NAME)),
        is_for_numpy_1=_is_for_numpy_1(about_numpy),
        loads_numpy_at_once=any(text.startswith("_ARRAY_API ") for text in about_numpy),
    )


def _is_for_numpy_1(texts: set[str]) -> bool:
    """A binary fetches NumPy's table of functions from a module whose name changed in 2.0."""
    modules = [text for text in texts if text.startswith("numpy.")]
    if "_ARRAY_API" not in texts or not modules:
        return False
    return all(module.startswith("numpy.core") for module in modules)


def _of_interest(symbols: Symbols) -> Symbols:
    hosts = link_names.conventions().hosts
    keep = re.compile("|".join(["(?!_Z)", *(host.symbols for host in hosts)])).match
    return {version: frozenset(filter(keep, names)) for version, names in symbols.items()}
