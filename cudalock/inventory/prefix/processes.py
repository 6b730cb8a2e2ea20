"""This module runs the processes that would use an installation through the loader model."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cudalock.errors import BadInput
from cudalock.inventory import Package
from cudalock.inventory.prefix.contents import PrefixContents
from cudalock.linking.elf import Dynamic, Foreign, LinkerScript, Symbols, Unreadable
from cudalock.linking.elf_files import ElfFile, ElfFiles
from cudalock.linking.loader import Load, Loaded, Process
from cudalock.linking.search_paths import LoaderSettings
from cudalock.manifests import link_names
from cudalock.manifests.link_names import component_of, host_of


@dataclass(frozen=True)
class Step:
    """A step is one dlopen, or the start of a program."""

    # None for a program.
    package: Package | None
    # The file that it opens, or the soname if it opens one by name.
    opened: str
    load: Load


def needs_cuda(dynamic: Dynamic) -> bool:
    return any(component_of(name) or link_names.is_driver(name) for name in dynamic.needed)


class Processes:
    def __init__(self, contents: PrefixContents, settings: LoaderSettings) -> None:
        self.contents, self.settings, self.files = contents, settings, ElfFiles()
        # Path -> what is wrong with the file.
        self.unreadable: dict[str, Unreadable] = {}
        self._of_host: dict[str, Process] = {}
        # Soname -> the process in which a package first loaded it.
        self._loaded_in: dict[str, Process] = {}

    @cached_property
    def binaries(self) -> dict[Package, dict[ElfFile, str]]:
        """This holds each file once, under its shortest name, which is the soname."""
        found: dict[Package, dict[ElfFile, str]] = {}
        for package, installed in self.contents.installed.items():
            for path in sorted(installed.libraries, key=len):
                try:
                    file = self.files.at(path)
                    if file and file.dynamic.platform != self.settings.platform:
                        raise Foreign("is for another kind of machine")
                except LinkerScript:
                    continue
                except Unreadable as error:
                    self.unreadable[path] = error
                    continue
                if file and "/stubs/" not in path:
                    found.setdefault(package, {}).setdefault(file, path)
        return found

    @cached_property
    def python(self) -> Process:
        """This is Python as it starts. It falls back on the files that packages open by path."""
        process = self._start(self.contents.installation.interpreter, is_python=True)
        anywhere = {
            path.rpartition("/")[2]: path for path in self.contents.owners if "/stubs/" not in path
        }
        anywhere |= {name: paths[0] for name, paths in self.contents.own.items()}
        process.fallback = lambda name: None if link_names.is_driver(name) else anywhere.get(name)
        return process

    def search(self, name: str) -> Loaded | None:
        """Return what a bare dlopen in Python finds."""
        process = self.python.fork()
        process.fallback = lambda _: None
        return next(iter(process.open(name).scope), None)

    def of_program(self, program: Path) -> list[Step]:
        return [Step(None, str(program), self._start(program, is_python=False).start)]

    def of_python(self) -> list[Step]:
        """Model a process for each package that uses CUDA, then for libraries left unloaded."""
        providers = {p for p in self.contents.providers if not p.build}
        users = [package for package in self.binaries if package not in providers]
        steps = [Step(None, self.python.main.path, self.python.start)]
        for package in sorted(users, key=lambda package: package not in self.hosts):
            steps += self._import(package)
        for package in filter(providers.__contains__, self.binaries):
            steps += self._open_the_rest(package)
        return steps

    @cached_property
    def hosts(self) -> dict[Package, link_names.HostFramework]:
        """These packages hold a framework's own libraries, which others are compiled against."""
        return {
            package: host
            for package, files in self.binaries.items()
            for path in files.values()
            if (host := host_of(path.rpartition("/")[2]))
        }

    def _start(self, program: Path, *, is_python: bool) -> Process:
        try:
            # A conda prefix may have no Python; any program of this host then stands in.
            path = program if program.exists() or not is_python else Path("/bin/sh")
            file = self.files.at(str(path))
        except Unreadable as error:
            fix = "Name the binary itself; `file` tells what a wrapper script is."
            raise BadInput(f"{program} {error}", fix) from None
        if file is None or file.dynamic.platform != self.settings.platform:
            raise BadInput(f"{program} is not a program that this computer can open")
        checks = (self._checked,) if is_python else ()
        return Process(self.files, self.settings, file, os.fspath(path), *checks)

    def _checked(self, loaded: Loaded) -> Symbols:
        """Return only the imports from CUDA and frameworks, as plugins find others anywhere."""
        dynamic, owner = loaded.file.dynamic, self.contents.owner(loaded)
        hosts = {host for name in dynamic.needed if (host := host_of(name))}
        if owner:
            hosts -= {self.hosts.get(owner)}
        libraries = [name for name in dynamic.needed if component_of(name) or host_of(name)]
        if not (hosts or any(map(component_of, libraries))):
            return {}
        imports = loaded.file.imports
        versions = (v for name in libraries for v in dynamic.needed_versions.get(name, ()))
        wanted = link_names.symbols_of(frozenset(hosts))
        checked = {version: imports.get(version, frozenset()) for version in versions}
        return checked | {"": frozenset(filter(wanted.match, imports.get("", ())))}

    def _import(self, package: Package) -> Iterator[Step]:
        files, own_host = self.binaries[package], self.hosts.get(package)
        hosts = [host for file in files for name in file.dynamic.needed if (host := host_of(name))]
        if any(needs_cuda(file.dynamic) for file in files):
            # A package that depends on torch imports it before it opens its own libraries.
            requires = self.contents.installed[package].requires
            hosts += [host for owner, host in self.hosts.items() if owner.name in requires]
        base = (self._of_host[host.framework] for host in hosts if host.framework in self._of_host)
        process = next(base, self.python).fork()
        first = own_host.loads_first if own_host else ""
        for file, path in sorted(files.items(), key=lambda entry: Path(entry[1]).name != first):
            name = path.rpartition("/")[2]
            extends = any(host_of(needed) not in (None, own_host) for needed in file.dynamic.needed)
            # A private copy of a CUDA library is loaded by what needs it, or not at all.
            if (needs_cuda(file.dynamic) or extends or host_of(name)) and not component_of(name):
                # A package may ship alternatives, of which it loads one.
                opener = process if own_host else process.fork()
                yield self._step(package, opener, path, globally=name == first)
        if own_host:
            self._of_host[own_host.framework] = process
        for component, soname in package.build.needs.items() if package.build else ():
            if (soname := soname or self._main_library(component)) not in ("", *process.by_name):
                yield self._open_by_name(package, process, soname)

    def _main_library(self, component: str) -> str:
        library = self.contents.inventory.catalog.components[component].library
        names = (name for name in self.contents.own if name.startswith(f"{library}.so."))
        return min(names, key=len, default="")

    def _open_by_name(self, package: Package, process: Process, soname: str) -> Step:
        """Which binary calls dlopen is not recorded. Take one whose run path leads to our copy."""
        folders = {os.path.dirname(path) for path in self.contents.own.get(soname, ())}  # noqa: PTH120
        for file, path in sorted(self.binaries[package].items(), key=lambda entry: -entry[0].size):
            caller, dynamic = Loaded(file, path, "path"), file.dynamic
            reached = self.settings.folders(dynamic.runpath or dynamic.rpath, caller.origin)
            if not folders.isdisjoint(map(os.path.normpath, reached)):
                return self._step(package, process, soname, caller)
        return self._step(package, process, soname)

    def _open_the_rest(self, package: Package) -> Iterator[Step]:
        """Open a provider's remaining libraries, which cuDNN, for one, opens by name."""
        libraries = {
            f: path for f, path in self.binaries[package].items() if component_of(f.dynamic.soname)
        }
        hosts = (self._loaded_in.get(file.dynamic.soname) for file in libraries)
        process = next(filter(None, hosts), self.python).fork()
        caller = None
        for file, path in libraries.items():
            soname = file.dynamic.soname
            if soname not in process.by_name:
                if caller is None:
                    yield from self._intercepted(package, soname)
                yield self._step(
                    package, process, soname if caller else path, caller, records=False
                )
            caller = caller or process.by_name.get(soname)

    def _intercepted(self, package: Package, soname: str) -> Iterator[Step]:
        load = self.python.fork().open(soname)
        if load.scope and load.scope[0].route == "LD_LIBRARY_PATH":
            yield Step(package, soname, load)

    def _step(
        self,
        package: Package,
        process: Process,
        name: str,
        caller: Loaded | None = None,
        *,
        globally: bool = False,
        records: bool = True,
    ) -> Step:
        load = process.open(name, caller, globally=globally)
        for loaded in load.new if records else ():
            self._loaded_in.setdefault(loaded.file.dynamic.soname, process)
        return Step(package, name, load)
