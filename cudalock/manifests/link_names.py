"""This module tells which component or framework a soname or a symbol belongs to."""

import re
from functools import cache

from cudalock.manifests import store
from cudalock.manifests.schema import Row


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


def is_optional(path: str) -> bool:
    return any(re.search(f"(^|/)({pattern})$", path) for pattern in conventions().optional)
