"""This module streams the shared libraries of a wheel or a conda package, one at a time."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from typing import IO

from msgspec import Struct

from cudalock.binaries.elf import (
    LIBRARY_FILE,
    Dynamic,
    Elf,
    Exports,
    Foreign,
    LinkerScript,
    Symbols,
    Unreadable,
)
from cudalock.binaries.fatbin import DeviceCode
from cudalock.indexes.cache import Cache
from cudalock.indexes.http import Http
from cudalock.indexes.remote_zip import remote_zip
from cudalock.manifests import link_names
from cudalock.manifests.links import Library

LIBRARY_LIMIT = 4 << 30
_CHUNK = 1 << 20


class Binary(Struct, frozen=True):
    path: str
    dynamic: Dynamic
    imports: Symbols
    exports: Exports
    has_executable_stack: bool = False
    device_code: DeviceCode = DeviceCode()
    # These are the CUDA libraries that it names in its constants, and so may open.
    opens: tuple[str, ...] = ()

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


class Contents(Struct, frozen=True):
    binaries: list[Binary]
    # Path -> why it could not be read.
    damaged: dict[str, str]
    foreign: list[str]


def cache_key(sha256: str, only: str = "") -> tuple[str, str]:
    return "binaries-2", sha256 + only


def read_binaries(http: Http, cache: Cache, url: str, sha256: str, only: str = "") -> Contents:
    """`only` is a pattern for the part of a file's name before ".so". It can spare a download."""

    def read() -> Contents:
        found = Contents([], {}, [])
        for path, size, stream in _libraries(
            http, url, re.compile(rf"(.*/)?({only or '.*'})\.so.*")
        ):
            try:
                found.binaries.append(_binary(path, size, stream))
            except LinkerScript:
                continue
            except Foreign:
                found.foreign.append(path)
            except Unreadable as error:
                found.damaged[path] = str(error)
        return found

    # Without a hash, nothing says that the address still holds the same file.
    return cache.remember(*cache_key(sha256, only), Contents, read) if sha256 else read()


def cuda_libraries(binaries: list[Binary]) -> Iterator[Library]:
    """Yield the binaries that are CUDA libraries or need one. Stubs do not count."""
    # Some builds link a CUDA library statically, and their other binaries call that copy.
    static = [b.exports for b in binaries if not b.is_cuda]
    for binary in binaries:
        dynamic, is_cuda = binary.dynamic, binary.is_cuda
        needs = [soname for soname in dynamic.needed if link_names.component_of(soname)]
        if "/stubs/" in binary.path or not (is_cuda or needs):
            continue
        loose = frozenset(filter(link_names.symbols_of().match, binary.imports.get("", ())))
        for exports in static:
            loose = exports.lacking(loose, "")
        imports = {soname: cuda_imports(soname, binary, loose) for soname in needs}
        offered = frozenset().union(*binary.exports.by_version.values()) if is_cuda else frozenset()
        yield Library(
            *(binary.path, binary.soname if is_cuda else "", dynamic.needed),
            {soname: names for soname, names in imports.items() if names},
            frozenset(name for name in offered if _is_c_name(name)),
            *(dynamic.rpath, dynamic.runpath),
        )


def _is_c_name(symbol: str) -> bool:
    """C++ symbols pass only between the libraries of one package; versions are symbols too."""
    return not symbol.startswith("_Z") and "." not in symbol


def cuda_imports(soname: str, binary: Binary, loose: frozenset[str]) -> frozenset[str]:
    """An import with a version names its library; one without is known by its first letters."""
    versions = binary.dynamic.needed_versions.get(soname, ())
    names = [name for version in versions for name in binary.imports.get(version, ())]
    for name in loose:
        owner = link_names.owner_of(name)
        if owner and owner.files == link_names.stem(soname):
            names.append(name)
    return frozenset(filter(_is_c_name, names))


def _libraries(
    http: Http, url: str, pattern: re.Pattern[str]
) -> Iterator[tuple[str, int, IO[bytes]]]:
    def is_wanted(path: str) -> bool:
        return bool(LIBRARY_FILE.search(path) and pattern.fullmatch(path))

    if not url.endswith((".conda", ".tar.bz2")):
        with remote_zip(http, url) as archive:
            for entry in archive.infolist():
                if is_wanted(entry.filename):
                    with archive.open(entry) as member:
                        yield from _spooled(entry.filename, entry.file_size, member)
        return
    # py-rattler is slow to import, and a lock of wheels has no use for it.
    from cudalock.indexes.conda import contents

    with contents.open_section(http, url, "pkg") as tar:
        for item in tar:
            if item.isfile() and is_wanted(item.name) and (file := tar.extractfile(item)):
                yield from _spooled(item.name, item.size, file)


def _spooled(path: str, size: int, stream: IO[bytes]) -> Iterator[tuple[str, int, IO[bytes]]]:
    """The tables lie anywhere in the file: patchelf moves them to its end."""
    with tempfile.TemporaryFile() as spool:
        if size <= LIBRARY_LIMIT:
            shutil.copyfileobj(stream, spool, _CHUNK)
        yield path, size, spool


def _binary(path: str, size: int, file: IO[bytes]) -> Binary:
    if size > LIBRARY_LIMIT:
        raise Unreadable(f"is larger than the limit of {LIBRARY_LIMIT >> 30} GiB")
    elf = Elf(file)
    exports = elf.exports()
    return Binary(
        *(path, elf.dynamic(), _of_interest(elf.imports())),
        Exports(_of_interest(exports.by_version), _of_interest(exports.retired)),
        *(elf.has_executable_stack, elf.device_code()),
        tuple(sorted(filter(link_names.component_of, elf.library_names()))),
    )


def _of_interest(symbols: Symbols) -> Symbols:
    """Keep C names and the C++ names of frameworks. TensorFlow alone exports 700,000 others."""
    hosts = link_names.conventions().hosts
    keep = re.compile("|".join(["(?!_Z)", *(host.symbols for host in hosts)])).match
    return {version: frozenset(filter(keep, names)) for version, names in symbols.items()}
