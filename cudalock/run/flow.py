"""This flow finds the variables under which an environment's own CUDA libraries win."""

import os
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from cudalock.binaries.elf import Unreadable
from cudalock.binaries.files import ElfFiles
from cudalock.errors import BadInput
from cudalock.findings import Code, Finding, warning
from cudalock.host import read_host
from cudalock.indexes.cache import own_manifests
from cudalock.inventory.prefix.contents import PrefixContents
from cudalock.inventory.prefix.installed import read_installation
from cudalock.manifests import link_names
from cudalock.manifests.catalog import Catalog
from cudalock.run.activation import activated, activation_lines, is_locked, project_prefix


@dataclass(frozen=True)
class Launch:
    prefix: Path
    # Each comes after all that it needs.
    libraries: list[Path]
    # Variable -> what goes in front of its present value.
    prepends: dict[str, list[str]]
    findings: list[Finding]

    def variables(self, inherited: Mapping[str, str] = os.environ) -> dict[str, str]:
        """Return a whole environment for a child process."""
        inherited = activated(self.prefix, inherited)
        # An empty element of a path would mean the current folder.
        changed = {
            name: ":".join(filter(None, (*values, inherited.get(name))))
            for name, values in self.prepends.items()
        }
        return {**inherited, **changed}

    def exports(self) -> list[str]:
        """Return lines for sh, which keep whatever the variables hold when the lines run."""
        return activation_lines(self.prefix, {}) + [
            f'export {name}={shlex.quote(":".join(values))}"${{{name}:+:${name}}}"'
            for name, values in self.prepends.items()
        ]


def ordered_libraries(prefix: Path | None = None) -> list[Path]:
    """Return the environment's CUDA libraries in an order in which they can be opened."""
    return launch(prefix).libraries


def launch(
    prefix: Path | None = None, *, preload: bool = True, variables: Mapping[str, str] = os.environ
) -> Launch:
    """The library path beats RUNPATH and the system's copies; only a preload beats RPATH."""
    host, catalog = read_host(with_gpus=False), Catalog(own_manifests())
    installation = read_installation(prefix or project_prefix(variables), variables, host)
    prefix = installation.prefix
    if {":", ";"} & set(str(prefix)):
        raise BadInput(
            f"{prefix} has a colon or semicolon, which no search path can hold", "Move it."
        )
    contents = PrefixContents(installation, catalog, host)
    order = _Order(contents)
    libraries, findings = order.libraries(), order.findings
    names = [str(path) for path in libraries] if preload else []
    folders = [path.parent for path in libraries]
    if any(" " in name for name in names):
        names = [path.name for path in libraries]
        findings.append(warning(Code.UNCHECKED, "space-in-prefix", prefix=prefix))
    elif preload:
        # conda's lib folder would also replace OpenSSL and the like in every other program.
        folders = [folder for folder in folders if folder != prefix / "lib"]
    if not (libraries or is_locked(prefix)):
        findings.append(warning(Code.MISSING_LIBRARY, "none-to-put-first", prefix=prefix))
    prepends = {
        "PATH": [str(prefix / "bin")],
        "LD_LIBRARY_PATH": list(dict.fromkeys(map(str, folders))),
        "LD_PRELOAD": names,
    }
    return Launch(prefix, libraries, {k: v for k, v in prepends.items() if v}, findings)


class _Order:
    """This walks DT_NEEDED depth first. A preload that cannot load would stop every program."""

    def __init__(self, contents: PrefixContents) -> None:
        self._contents, self._files = contents, ElfFiles()
        self.findings: list[Finding] = []
        self._paths: dict[str, str] = {}
        self._needs: dict[str, tuple[str, ...]] = {}
        self._done: dict[str, bool] = {}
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
        if file and (file.dynamic.soname or name) == name:
            self._paths[name], self._needs[name] = path, file.dynamic.needed
            if len({Path(each).resolve() for each in paths}) > 1:
                self._report(
                    warning(Code.DUPLICATE_LIBRARY, "two-copies", required=name, found=path)
                )

    def libraries(self) -> list[Path]:
        # The others are opened by these, or stand in for BLAS and FFTW, and must not be forced.
        roots = sorted(name for name in self._paths if link_names.has_public_symbols(name))
        return [Path(self._paths[name]) for root in roots for name in self._visit(root)]

    def _visit(self, name: str) -> Iterator[str]:
        if name in self._done:
            return
        self._done[name] = True
        needs = [
            n for n in self._needs[name] if link_names.component_of(n) or link_names.is_driver(n)
        ]
        for needed in filter(self._paths.__contains__, needs):
            yield from self._visit(needed)
        if unmet := [needed for needed in needs if not self._done.get(needed)]:
            self._done[name] = False
            # A login node has no driver, so what links it is left to the library path.
            if not all(map(link_names.is_driver, unmet)):
                self._report(warning(Code.MISSING_LIBRARY, "left-out", name=name, required=unmet))
        else:
            yield name

    def _report(self, finding: Finding) -> None:
        fix = shlex.join(["cudalock", "doctor", str(self._contents.installation.prefix)])
        self.findings.append(replace(finding, fix=fix))
