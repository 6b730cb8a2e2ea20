"""This module reads which GPUs a binary has code for, from the headers in its .nv_fatbin section.

The section is a row of containers, one for each source file. A container has an entry for each
cubin and for each PTX text, and these may be compressed.
"""

import re
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

import lz4.block  # type: ignore[import-untyped]
import zstandard
from msgspec import Struct

from cudalock.model import numbers

_MAGIC = 0xBA55ED50
_CONTAINER = struct.Struct("<I2xHQ")
# This is the magic number, the format's version and the size of the header.
_CONTAINER_START = struct.pack("<IHH", _MAGIC, 1, _CONTAINER.size)
_ENTRY = struct.Struct("<H2xIQI4xHHI8xQ8xQ")
_PTX, _CUBIN = 1, 2
_LZ4, _ZSTD, _ONE_GPU, _ONE_FAMILY = 0x2000, 0x8000, 0x100000, 0x200000
_LARGEST_SAMPLE = 16 << 20
# Up to this ABI, a cubin's ELF header gives its toolkit. Later ones have a note for that.
_OLD_ABI = 7

Read = Callable[[int, int], bytes]


class DeviceCode(Struct, frozen=True, omit_defaults=True):
    # These are compute capabilities, such as "8.6" and "9.0a".
    cubins: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    # This is the CUDA series that compiled it, or empty if that is not known.
    cuda: str = ""


class _Entry(NamedTuple):
    kind: int
    header_size: int
    size: int
    compressed_size: int
    minor: int
    major: int
    arch: int
    flags: int
    full_size: int
    offset: int

    @property
    def capability(self) -> str:
        number = f"{self.arch // 10}.{self.arch % 10}"
        if self.flags & _ONE_GPU:
            return f"{number}a"
        return f"{number}f" if self.flags & _ONE_FAMILY else number


def device_code(read: Read, start: int, size: int) -> DeviceCode:
    """`read` takes an offset in the file and a length."""
    entries = list(_entries(read, start, start + size))
    cubins, ptx = ([e for e in entries if e.kind == kind] for kind in (_CUBIN, _PTX))
    series = [_series_of_ptx(entry.major, entry.minor) for entry in ptx]
    if cubins:
        series.append(_series_of_cubin(read, min(cubins, key=lambda e: (-e.arch, e.size))))
    return DeviceCode(
        in_order({entry.capability for entry in cubins}),
        in_order({entry.capability for entry in ptx}),
        max(series, key=numbers, default=""),
    )


def anywhere_in(binary: bytes) -> DeviceCode:
    """Find the containers by their header, in a binary of any format. It leaves `cuda` empty."""

    def read(offset: int, length: int) -> bytes:
        return binary[offset : offset + length]

    found: dict[int, set[str]] = {_CUBIN: set(), _PTX: set()}
    end = 0
    while 0 <= (start := binary.find(_CONTAINER_START, end)) <= len(binary) - _CONTAINER.size:
        _, header_size, size = _CONTAINER.unpack_from(binary, start)
        end = start + header_size + size
        if end > len(binary):
            # Other data happens to hold these bytes.
            end = start + 1
            continue
        for entry in _entries(read, start, end):
            found.get(entry.kind, set()).add(entry.capability)
    return DeviceCode(in_order(found[_CUBIN]), in_order(found[_PTX]))


def in_order(capabilities: set[str]) -> tuple[str, ...]:
    return tuple(sorted(capabilities, key=lambda each: (numbers(each), each)))


def _entries(read: Read, at: int, end: int) -> Iterator[_Entry]:
    while at + _CONTAINER.size <= end:
        magic, header_size, size = _CONTAINER.unpack(read(at, _CONTAINER.size))
        if magic != _MAGIC or not header_size:
            # The linker pads with zeros. Anything else is a format that is not known here.
            at = end if magic else at + 8
            continue
        entry_at, at = at + header_size, at + header_size + size
        while entry_at + _ENTRY.size <= min(at, end):
            entry = _Entry._make((*_ENTRY.unpack(read(entry_at, _ENTRY.size)), entry_at))
            entry_at += max(entry.header_size, _ENTRY.size) + entry.size
            yield entry


def _series_of_ptx(major: int, minor: int) -> str:
    """PTX 7.8 came with CUDA 11.8 and 9.0 with 13.0. From 8.6 on, CUDA 12's minor is one ahead."""
    return f"{major + 4}.{minor + (major == 8 and minor >= 6)}" if major >= 7 else ""


def _series_of_cubin(read: Read, entry: _Entry) -> str:
    if max(entry.size, entry.full_size) > _LARGEST_SAMPLE:
        return ""
    content = read(entry.offset + entry.header_size, entry.compressed_size or entry.size)
    try:
        if entry.flags & _LZ4:
            content = lz4.block.decompress(content, entry.full_size)
        elif entry.flags & _ZSTD:
            # A damaged frame can claim any size, so only as much is read as the entry states.
            content = zstandard.ZstdDecompressor().stream_reader(content).read(entry.full_size)
    except (lz4.block.LZ4BlockError, zstandard.ZstdError):
        return ""
    if stated := re.search(rb"Cuda compilation tools, release (\d+\.\d+)", content):
        return stated[1].decode()
    if len(content) > 20 and content.startswith(b"\x7fELF") and content[8] <= _OLD_ABI:
        return f"{content[20] // 10}.{content[20] % 10}"
    return ""
