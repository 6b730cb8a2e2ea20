"""This is a model of glibc's dynamic loader. It reads files and runs nothing."""

import copy
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from cudalock.linking.elf import Foreign, Symbols, Unloadable, Unreadable
from cudalock.linking.elf_files import ElfFile, ElfFiles
from cudalock.linking.search_paths import LoaderSettings

# An "opaque" file may well load, but the model cannot read it.
Kind = Literal["not-found", "unreadable", "opaque", "version", "symbol"]
Route = Literal[
    "path",
    "LD_PRELOAD",
    "RPATH",
    "LD_LIBRARY_PATH",
    "RUNPATH",
    "ld.so.cache",
    "default",
    "fallback",
]


@dataclass(eq=False)
class Loaded:
    file: ElfFile
    # As it was found: $ORIGIN is the folder of a symlink, not of its target.
    path: str
    route: Route
    # The file that needed it, from which it inherits RPATH; None if it was opened.
    parent: "Loaded | None" = None
    # The file whose RPATH or RUNPATH led here.
    through: "Loaded | None" = None
    # Needed name -> what met the need, where something did.
    needs: "dict[str, Loaded]" = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def soname(self) -> str:
        return self.file.dynamic.soname or self.name

    @cached_property
    def location(self) -> Path:
        """This is its real folder, and the name under which it was found."""
        return Path(self.origin).resolve() / self.name

    @cached_property
    def origin(self) -> str:
        return self.path.rpartition("/")[0] if "/" in self.path else "."


@dataclass(frozen=True)
class Failure:
    kind: Kind
    needer: Loaded
    # The name of the library; empty for symbols without a version.
    library: str
    version: str = ""
    symbols: frozenset[str] = frozenset()
    # For "unreadable" and "opaque": the file, and what is wrong with it.
    problem: str = ""


@dataclass
class Load:
    """This is the result of starting a program or of one dlopen."""

    # The root and all that it needs, breadth first.
    scope: list[Loaded] = field(default_factory=list)
    new: list[Loaded] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)


class Process:
    """Unlike the real loader, it goes on after a failure, to find them all.

    `checked` picks the imports to look up. `fallback` names a file for a library that the search
    does not find, as Python code does when it opens a library by its path first.
    """

    def __init__(
        self,
        files: ElfFiles,
        settings: LoaderSettings,
        program: ElfFile,
        path: str,
        checked: Callable[[Loaded], Symbols] = lambda loaded: loaded.file.imports,
    ) -> None:
        self._files, self._settings, self._checked = files, settings, checked
        self.fallback: Callable[[str], str | None] = lambda _: None
        self.main = Loaded(program, os.path.realpath(path), "path")
        self.by_name: dict[str, Loaded] = {}
        self._by_file = {program: self.main}
        self._global: list[Loaded] = []
        self.start = Load([self.main], [self.main])
        for name in settings.preloads:
            # The loader only warns of a preload that it cannot open.
            attempt = Load()
            if found := self._find(name, self.main, attempt, self.main):
                found.route = "LD_PRELOAD"
                self.start.new += attempt.new
                self.start.scope += attempt.new
        self._complete(self.start)
        self._global = list(self.start.scope)

    def fork(self) -> Self:
        twin = copy.copy(self)
        twin.by_name, twin._by_file = dict(self.by_name), dict(self._by_file)
        twin._global = list(self._global)
        return twin

    def open(self, name: str, caller: Loaded | None = None, *, globally: bool = False) -> Load:
        load = Load()
        if root := self._find(name, caller or self.main, load, parent=None):
            load.scope.append(root)
            self._complete(load)
        if globally:
            self._global += load.scope
        return load

    def _complete(self, load: Load) -> None:
        for loaded in load.scope:
            if loaded in load.new:
                for name in loaded.file.dynamic.needed:
                    if found := self._find(name, loaded, load, parent=loaded):
                        loaded.needs[name] = found
            load.scope += [n for n in dict.fromkeys(loaded.needs.values()) if n not in load.scope]
        for loaded in load.new:
            load.failures += self._unbound(loaded, [*self._global, *load.scope])

    def _find(self, name: str, asker: Loaded, load: Load, parent: Loaded | None) -> Loaded | None:
        if name in self.by_name:
            return self.by_name[name]
        for path, route, through in self._candidates(name, asker):
            try:
                file = self._files.at(path)
            except Foreign:
                continue
            except Unreadable as error:
                kind: Kind = "unreadable" if isinstance(error, Unloadable) else "opaque"
                load.failures.append(Failure(kind, asker, name, problem=f"{path} {error}"))
                return None
            if file is None or file.dynamic.platform != self._settings.platform:
                continue
            if file not in self._by_file:
                self._by_file[file] = Loaded(file, path, route, parent, through)
                load.new.append(self._by_file[file])
            for alias in filter(None, (name, file.dynamic.soname)):
                self.by_name.setdefault(alias, self._by_file[file])
            return self._by_file[file]
        load.failures.append(Failure("not-found", asker, name))
        return None

    def _candidates(self, name: str, asker: Loaded) -> Iterator[tuple[str, Route, Loaded | None]]:
        settings, dynamic = self._settings, asker.file.dynamic
        if "/" in name:
            yield settings.expand(name, asker.origin), "path", None
            return
        if dynamic.runpath is None:
            for holder in self._rpath_holders(asker):
                for folder in settings.folders(holder.file.dynamic.rpath, holder.origin):
                    yield f"{folder}/{name}", "RPATH", holder
        for folder in settings.folders(settings.library_path, self.main.origin):
            yield f"{folder}/{name}", "LD_LIBRARY_PATH", None
        for folder in settings.folders(dynamic.runpath, asker.origin):
            yield f"{folder}/{name}", "RUNPATH", asker
        cached, defaults = settings.cache.get(name), settings.default_folders
        if cached and not (dynamic.skips_default_folders and cached.startswith(defaults)):
            yield cached, "ld.so.cache", None
        if not dynamic.skips_default_folders:
            for folder in defaults:
                yield f"{folder}/{name}", "default", None
        if path := self.fallback(name):
            yield path, "fallback", None

    def _rpath_holders(self, asker: Loaded) -> list[Loaded]:
        chain = [asker]
        while parent := chain[-1].parent:
            chain.append(parent)
        return [h for h in dict.fromkeys((*chain, self.main)) if h.file.dynamic.runpath is None]

    def _unbound(self, loaded: Loaded, scope: list[Loaded]) -> Iterator[Failure]:
        libraries: dict[str, str] = {}
        for library, versions in loaded.file.dynamic.needed_versions.items():
            found = loaded.needs.get(library)
            libraries |= dict.fromkeys(versions, library)
            # A library with no versions at all gets only a warning.
            defined = found.file.dynamic.versions if found else ()
            for version in versions:
                if defined and version not in defined:
                    yield Failure("version", loaded, library, version)
        for version, names in self._checked(loaded).items():
            # Any definition will do, so the likeliest and smallest files are read first.
            for other in sorted(
                scope, key=lambda o: (version not in o.file.dynamic.versions, o.file.size)
            ):
                if not names:
                    break
                names = other.file.exports.lacking(names, version)
            if names:
                yield Failure("symbol", loaded, libraries.get(version, ""), version, names)
