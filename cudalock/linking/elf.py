"""This module reads the dynamic-linking tables of a 64-bit little-endian ELF file.

Tables are unpacked in bulk: a general ELF library takes seconds over one framework's symbols.
"""

import io
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import IO, NamedTuple

from msgspec import Struct

from cudalock.linking.fatbin import DeviceCode, device_code

# Symbol names by version; "" holds those without one.
Symbols = dict[str, frozenset[str]]

PLATFORM_OF_MACHINE = {62: "linux-64", 183: "linux-aarch64"}
LIBRARY_FILE = re.compile(r"\.so(\.\d\w*)*$")

_PT_LOAD, _PT_GNU_STACK, _PF_X = 1, 0x6474E551, 1
_SHT_DYNAMIC, _SHT_DYNSYM = 6, 11
_SHT_VERDEF, _SHT_VERNEED, _SHT_VERSYM = 0x6FFFFFFD, 0x6FFFFFFE, 0x6FFFFFFF
_DT_NEEDED, _DT_SONAME, _DT_RPATH, _DT_RUNPATH, _DT_FLAGS_1 = 1, 14, 15, 29, 0x6FFFFFFB
_DF_1_NODEFLIB = 0x800
_VER_FLG_BASE, _VER_FLG_WEAK = 1, 2
_STB_LOCAL, _STB_GLOBAL = 0, 1
_HIDDEN = 0x8000
_FIRST_VERSION = 2
_LONGEST_PATH = 1 << 16
_CHUNK = 16 << 20


class Unreadable(Exception):
    """The text completes "the file ..."."""

    path = ""


class Foreign(Unreadable):
    """The file is for another kind of machine. The loader passes over it and searches on."""


class Unloadable(Unreadable):
    """The real loader fails on it too."""


class LinkerScript(Unloadable):
    """The file is text for the build-time linker, such as libc.so."""


class Dynamic(Struct, frozen=True, omit_defaults=True):
    platform: str
    soname: str = ""
    needed: tuple[str, ...] = ()
    # As written, with colons. None and "" differ: any RUNPATH turns RPATH off.
    rpath: str | None = None
    runpath: str | None = None
    skips_default_folders: bool = False
    versions: tuple[str, ...] = ()
    # Needed library -> the versions that it must define.
    needed_versions: dict[str, tuple[str, ...]] = {}


class Exports(Struct, frozen=True, omit_defaults=True):
    by_version: Symbols = {}
    # Kept for old binaries; an import without a version does not see these.
    retired: Symbols = {}

    def lacking(self, names: frozenset[str], version: str) -> frozenset[str]:
        """Return those of the imports that this file does not satisfy."""
        if not version:
            return names.difference(*self.by_version.values())
        tables = self.by_version.get(version), self.by_version.get(""), self.retired.get(version)
        return names.difference(*filter(None, tables))


class _Section(NamedTuple):
    name: int
    kind: int
    offset: int
    size: int
    link: int
    entries: int


@contextmanager
def _damage_as_unreadable() -> Iterator[None]:
    try:
        yield
    except (struct.error, IndexError, KeyError, ValueError, TypeError):
        raise Unreadable("has damaged ELF tables") from None


class Elf:
    """Every method raises Unreadable for a file that is not a sound Linux binary."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._size = file, file.seek(0, io.SEEK_END)
        head = self._read(0, min(64, self._size))
        if re.match(rb"\s*(/\*|INPUT|GROUP|OUTPUT_FORMAT)", head):
            raise LinkerScript("is a linker script")
        if not head.startswith(b"\x7fELF"):
            raise Unloadable("is not an ELF file")
        machine, segments_at, sections_at, segments, sections, self._names_index = struct.unpack(
            "<18xH12xQQ8xH2xHH", self._read(0, 64)
        )
        if head[4:6] != b"\x02\x01" or machine not in PLATFORM_OF_MACHINE:
            raise Foreign("is for another kind of machine")
        self._platform = PLATFORM_OF_MACHINE[machine]
        table = list(struct.iter_unpack("<IIQ16xQ16x", self._read(segments_at, 56 * segments)))
        if any(kind == _PT_LOAD and at + size > self._size for kind, _, at, size in table):
            raise Unloadable("is truncated")
        stack_flags = [flags for kind, flags, _, _ in table if kind == _PT_GNU_STACK]
        # On x86-64, a file that says nothing gets one too.
        self.has_executable_stack = bool(stack_flags[-1] & _PF_X) if stack_flags else machine == 62
        if not sections:
            raise Unreadable("has no section table")
        rows = struct.iter_unpack("<II16xQQII16x", self._read(sections_at, 64 * sections))
        self._sections = list(map(_Section._make, rows))
        self._by_kind = {section.kind: section for section in self._sections}

    def dynamic(self) -> Dynamic:
        with _damage_as_unreadable():
            tags: dict[int, list[int]] = defaultdict(list)
            for tag, value in struct.iter_unpack("<qQ", self._content(_SHT_DYNAMIC)):
                if not tag:
                    break
                tags[tag].append(value)
            soname, rpath, runpath = (
                self._string(tags[tag][-1]) if tags[tag] else None
                for tag in (_DT_SONAME, _DT_RPATH, _DT_RUNPATH)
            )
            needed_versions: dict[str, tuple[str, ...]] = {}
            for _, library, version, is_weak in self._version_needs():
                if not is_weak:
                    needed_versions[library] = (*needed_versions.get(library, ()), version)
            return Dynamic(
                self._platform,
                soname or "",
                tuple(map(self._string, tags[_DT_NEEDED])),
                rpath,
                runpath,
                any(flags & _DF_1_NODEFLIB for flags in tags[_DT_FLAGS_1]),
                versions=tuple(self._defined_versions().values()),
                needed_versions=needed_versions,
            )

    def imports(self) -> Symbols:
        """Weak imports may stay unresolved, so they are left out."""
        with _damage_as_unreadable():
            versions = {index: version for index, _, version, _ in self._version_needs()}
            found = defaultdict(set)
            for offset, info, section, index in self._symbols():
                if not section and info >> 4 == _STB_GLOBAL:
                    found[versions.get(index & ~_HIDDEN, "")].add(self._string(offset))
            return {version: frozenset(names) for version, names in found.items()}

    def exports(self) -> Exports:
        with _damage_as_unreadable():
            text = self._content_of(self._strings) if self._strings else b""
            by_index = defaultdict(list)
            for offset, info, section, index in self._symbols():
                if section and info >> 4 != _STB_LOCAL:
                    by_index[index].append(text[offset : text.index(0, offset)].decode())
            versions = {index: version for index, _, version, _ in self._version_needs()}
            versions |= self._defined_versions()
        exports = Exports({}, {})
        for index, names in by_index.items():
            # glibc lets an import without a version have the first version, even if hidden.
            table = exports.retired if index > _HIDDEN + _FIRST_VERSION else exports.by_version
            version = versions.get(index & ~_HIDDEN, "")
            table[version] = table.get(version, frozenset()).union(names)
        return exports

    def device_code(self) -> DeviceCode:
        with _damage_as_unreadable():
            section = self._named(b".nv_fatbin")
            return (
                device_code(self._read, section.offset, section.size) if section else DeviceCode()
            )

    def constants(self, pattern: re.Pattern[bytes]) -> set[str]:
        """Return the short texts among its constants that match, such as names for dlopen."""
        found: set[bytes] = set()
        with _damage_as_unreadable():
            # The mold linker leaves texts in sections such as .rodata.str1.1.
            for section in self._starting_with(b".rodata"):
                for at in range(0, section.size, _CHUNK):
                    chunk = self._read(section.offset + at, min(_CHUNK + 256, section.size - at))
                    found.update(pattern.findall(chunk))
        return {name.decode() for name in found}

    def debug_spans(self) -> list[slice]:
        """Return where in the file the data for debuggers is."""
        with _damage_as_unreadable():
            sections = self._starting_with(b".debug")
        return [slice(each.offset, each.offset + each.size) for each in sections]

    def _starting_with(self, prefix: bytes) -> list[_Section]:
        names = self._content_of(self._sections[self._names_index])
        return [each for each in self._sections if names.startswith(prefix, each.name)]

    def _named(self, name: bytes) -> _Section | None:
        names = self._content_of(self._sections[self._names_index])
        return next((s for s in self._sections if names.startswith(name + b"\0", s.name)), None)

    def _symbols(self) -> Iterator[tuple[int, int, int, int]]:
        """Read each symbol's name offset, binding and type, section, and version index."""
        table = memoryview(self._content(_SHT_DYNSYM))
        indexes = memoryview(self._content(_SHT_VERSYM) or bytes(len(table) // 12)).cast("H")
        return zip(table.cast("I")[::6], table[4::24], table.cast("H")[3::12], indexes, strict=True)

    def _defined_versions(self) -> dict[int, str]:
        table, at, found = self._content(_SHT_VERDEF), 0, {}
        while table:
            flags, index, names_at, step = struct.unpack_from("<2xHH6xII", table, at)
            if not flags & _VER_FLG_BASE:
                found[index] = self._string(struct.unpack_from("<I", table, at + names_at)[0])
            if not step:
                break
            at += step
        return found

    def _version_needs(self) -> Iterator[tuple[int, str, str, bool]]:
        """Read each needed version's index, library and name, and whether it is weak."""
        table, at = self._content(_SHT_VERNEED), 0
        while table:
            count, library, entry, step = struct.unpack_from("<2xHIII", table, at)
            for _ in range(count):
                flags, index, name, gap = struct.unpack_from("<4xHHII", table, at + entry)
                yield index, self._string(library), self._string(name), bool(flags & _VER_FLG_WEAK)
                if not gap:
                    break
                entry += gap
            if not step:
                break
            at += step

    @cached_property
    def _strings(self) -> _Section | None:
        dynamic = self._by_kind.get(_SHT_DYNAMIC)
        return self._sections[dynamic.link] if dynamic else None

    def _string(self, offset: int) -> str:
        """Read one string alone, since the whole table can take 100 MB."""
        table = self._strings
        if table is None or offset >= table.size or table.offset + table.size > self._size:
            raise ValueError(offset)
        self._file.seek(table.offset + offset)
        chunk = self._file.read(256)
        if b"\0" not in chunk:
            chunk += self._file.read(_LONGEST_PATH)
        return chunk[: chunk.index(0)].decode(errors="replace")

    def _content(self, kind: int) -> bytes:
        return self._content_of(self._by_kind[kind]) if kind in self._by_kind else b""

    def _content_of(self, section: _Section) -> bytes:
        return self._read(section.offset, section.size)

    def _read(self, offset: int, size: int) -> bytes:
        if offset + size > self._size:
            raise Unreadable("is truncated")
        self._file.seek(offset)
        return self._file.read(size)
