"""This module reads ELF files on this computer, each once and only as far as needed."""

import os
import stat
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from cudalock.linking.elf import Elf, Exports, Symbols, Unloadable, Unreadable

T = TypeVar("T")


class ElfFile:
    """This is one file, under however many names."""

    def __init__(self, path: str, size: int) -> None:
        self._path, self.size = path, size
        self.dynamic = self._read(Elf.dynamic)

    @cached_property
    def imports(self) -> Symbols:
        return self._read(Elf.imports)

    @cached_property
    def exports(self) -> Exports:
        return self._read(Elf.exports)

    def _read(self, part: Callable[[Elf], T]) -> T:
        try:
            with Path(self._path).open("rb") as file:
                return part(Elf(file))
        except Unreadable as error:
            error.path = self._path
            raise


class ElfFiles:
    def __init__(self) -> None:
        self._by_path: dict[str, ElfFile | None] = {}
        self._by_inode: dict[tuple[int, int], ElfFile] = {}

    def at(self, path: str) -> ElfFile | None:
        """Return None if nothing there can be opened. A bad file raises Unreadable."""
        if path not in self._by_path:
            try:
                self._by_path[path] = self._open(path)
            except OSError:
                self._by_path[path] = None
        return self._by_path[path]

    def _open(self, path: str) -> ElfFile:
        status = os.stat(path)  # noqa: PTH116 (a search tries thousands of paths)
        if not stat.S_ISREG(status.st_mode):
            raise Unloadable("is not a regular file")
        inode = status.st_dev, status.st_ino
        if inode not in self._by_inode:
            self._by_inode[inode] = ElfFile(path, status.st_size)
        return self._by_inode[inode]
