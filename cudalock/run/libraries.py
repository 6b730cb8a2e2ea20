"""This module finds a prefix's CUDA libraries, the order in which they load, and rival folders."""

import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from cudalock.findings import Code, Finding, warning
from cudalock.host import read_host
from cudalock.indexes.cache import own_manifests
from cudalock.inventory.prefix.contents import PrefixContents
from cudalock.inventory.prefix.installed import read_installation
from cudalock.linking.elf import Unreadable
from cudalock.linking.elf_files import ElfFiles
from cudalock.linking.search_paths import LoaderSettings
from cudalock.manifests import link_names
from cudalock.manifests.catalog import Catalog
from cudalock.run.survey import Library, Survey, listing_of


def survey(prefix: Path, variables: Mapping[str, str]) -> Survey:
    """Read the prefix's records and binaries."""
    host = read_host(with_gpus=False)
    # The survey is kept, so it must not depend on one shell's PYTHONPATH.
    installation = read_installation(prefix, {"HOME": variables.get("HOME", "/")}, host)
    contents = PrefixContents(installation, Catalog(own_manifests()), host)
    order = _Order(contents)
    libraries = order.libraries()
    paths = sorted(path for paths in contents.own.values() for path in paths)
    rivals = _rpath_folders(contents) if libraries else []
    return Survey(listing_of(prefix), libraries, paths, rivals, order.findings)


def _rpath_folders(contents: PrefixContents) -> list[str]:
    """Return the folders outside the prefix that its binaries search before the library path."""
    files, prefix = ElfFiles(), contents.installation.prefix
    settings = LoaderSettings(contents.inventory.target.platform)
    folders = set()
    for path in (str(contents.installation.interpreter.resolve()), *contents.owners):
        try:
            file = files.at(path)
        except Unreadable:
            continue
        if file and file.dynamic.runpath is None:
            folders.update(settings.folders(file.dynamic.rpath, str(Path(path).parent)))
    absolute = {os.path.normpath(folder) for folder in folders if folder.startswith("/")}
    return sorted(folder for folder in absolute if not Path(folder).is_relative_to(prefix))


class _Order:
    """This walks DT_NEEDED depth first. A preload that cannot load would stop every program."""

    def __init__(self, contents: PrefixContents) -> None:
        self._contents, self._files = contents, ElfFiles()
        self.findings: list[Finding] = []
        self._by_name: dict[str, Library] = {}
        self._can_load: dict[str, bool] = {}
        for name, paths in sorted(contents.own.items(), key=lambda entry: len(entry[0])):
            self._add(name, paths)

    def _add(self, name: str, paths: list[str]) -> None:
        # conda links its libraries into lib from a folder that holds CUDA's alone.
        path = max(paths, key=lambda path: "/targets/" in path)
        try:
            file = self._files.at(path)
        except Unreadable as error:
            self._report(warning(Code.UNCHECKED, "left-out", path=path, why=error))
            return
        if file is None or (file.dynamic.soname or name) != name:
            return
        self._by_name[name] = Library(name, path, file.dynamic.needed)
        if len({Path(each).resolve() for each in paths}) > 1:
            self._report(warning(Code.DUPLICATE_LIBRARY, "two-copies", required=name, found=path))

    def libraries(self) -> list[Library]:
        # The others are opened by these, or stand in for BLAS and FFTW, and must not be forced.
        roots = sorted(name for name in self._by_name if link_names.has_public_symbols(name))
        return [self._by_name[name] for root in roots for name in self._visit(root)]

    def _visit(self, name: str) -> Iterator[str]:
        if name in self._can_load:
            return
        self._can_load[name] = True
        needs = [
            needed
            for needed in self._by_name[name].needed
            if link_names.component_of(needed) or link_names.is_driver(needed)
        ]
        for needed in needs:
            if needed in self._by_name:
                yield from self._visit(needed)
        unmet = [needed for needed in needs if not self._can_load.get(needed)]
        if not unmet:
            yield name
            return
        self._can_load[name] = False
        # A login node has no driver, so what links it is left to the library path.
        if not all(map(link_names.is_driver, unmet)):
            self._report(warning(Code.MISSING_LIBRARY, "left-out", name=name, required=unmet))

    def _report(self, finding: Finding) -> None:
        fix = shlex.join(["cudalock", "doctor", str(self._contents.installation.prefix)])
        self.findings.append(replace(finding, fix=fix))
