"""This module tells which component or framework a soname or a symbol belongs to."""

import re
from collections.abc import Iterable
from functools import cache

from cudalock.manifests import extensions, store
from cudalock.manifests.schema import Row
from cudalock.model import numbers

NO_NAMESPACE = "namespace:"


class LibraryNames(Row, frozen=True):
    component: str
    files: str
    symbols: str = ""


class HostFramework(Row, frozen=True):
    framework: str
    files: str
    symbols: str
    loads_first: str = ""
    linked_files: str = ""


class Conventions(Row, frozen=True):
    schema: int
    source: str
    driver: str
    conda_parts: dict[str, tuple[str, ...]]
    finders: tuple[str, ...]
    optional: tuple[str, ...]
    libraries: tuple[LibraryNames, ...]
    hosts: tuple[HostFramework, ...]


@cache
def conventions() -> Conventions:
    return store.read_curated("linking", Conventions)


def stem(soname: str) -> str:
    """Return the part before the version: libcublas for libcublas.so.12."""
    return soname.partition(".so")[0]


@cache
def component_of(soname: str) -> str | None:
    """Return None for a private, hash-renamed copy, as for any other library."""
    rows = (row for row in conventions().libraries if re.fullmatch(row.files, stem(soname)))
    return next((row.component for row in rows), None)


def has_public_symbols(soname: str) -> bool:
    return any(r.symbols and re.fullmatch(r.files, stem(soname)) for r in conventions().libraries)


def owner_of(symbol: str) -> LibraryNames | None:
    rows = (row for row in conventions().libraries if row.symbols)
    return next((row for row in rows if re.match(row.symbols, symbol)), None)


@cache
def symbols_of(hosts: frozenset[HostFramework] = frozenset()) -> re.Pattern[str]:
    """Return a pattern for the names of CUDA's functions, and of these frameworks'."""
    rows: list[LibraryNames | HostFramework] = [*conventions().libraries, *hosts]
    return re.compile("|".join(row.symbols for row in rows if row.symbols))


@cache
def is_driver(soname: str) -> bool:
    return re.fullmatch(conventions().driver, soname) is not None


@cache
def host_of(soname: str) -> HostFramework | None:
    return next((h for h in conventions().hosts if re.fullmatch(h.files, stem(soname))), None)


def host_named(framework: str) -> HostFramework:
    return next(host for host in conventions().hosts if host.framework == framework)


def is_optional(path: str) -> bool:
    """Tell whether a binary is known to be opened for one feature only."""
    return any(re.search(pattern, path) for pattern in conventions().optional)


def is_nvidia_library(path: str) -> bool:
    """This counts a private copy too, whose name has a hash in it."""
    name = re.sub(r"(-[0-9a-f]{8})+(?=\.so)|\.[0-9a-f]{8}(?=\.so)", "", path.rpartition("/")[2])
    return component_of(name) is not None


@cache
def is_runtime(soname: str) -> bool:
    """Tell whether every Linux system has the library."""
    return re.fullmatch(extensions.conventions().runtime, soname) is not None


@cache
def is_other_library(soname: str) -> bool:
    """Tell whether a library is from neither CUDA, the driver, a framework nor the C runtime."""
    is_known = component_of(soname) or is_driver(soname) or host_of(soname) or is_runtime(soname)
    return bool(soname) and not is_known


@cache
def is_common_library(soname: str) -> bool:
    """Tell whether it is one such as libgomp or MKL, which is built on no Python package."""
    is_supplied = any(re.fullmatch(names, soname) for names in extensions.conventions().supplied)
    return is_supplied or bool(extensions.debian_package(soname))


def number_of(soname: str) -> tuple[int, ...]:
    """Return the first number after ".so", which changes with a library's ABI."""
    return numbers(soname.partition(".so.")[2])[:1]


def numbers_on_offer(soname: str, names: Iterable[str]) -> set[tuple[int, ...]]:
    """Return the numbers under which some files have the library of that soname."""
    return {number_of(name) for name in names if stem(name) == stem(soname)} - {()}


def namespace_of(symbol: str) -> str:
    """Return a token for a C++ name's outermost scope, or for the first word of a C name."""
    if mangled := re.match(r"_Z[A-Z]*(\d+)", symbol):
        word = symbol[mangled.end() :][: int(mangled[1])]
    else:
        first = re.match(r"[A-Z]*[a-z\d]*", symbol)
        word = first[0] if first else ""
    # The compiler's own names begin with an underscore, and are in every library.
    if len(word) < 2 or word.startswith("_"):
        return NO_NAMESPACE
    return f"namespace:{word}"
