"""This module answers which installed distribution has a file, a module or a class."""

import os
import re
from collections.abc import Iterable
from functools import cached_property
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cudalock.formats.write.import_script import main_modules
from cudalock.indexes.pypi.interpreter import Interpreter, parse_requirement
from cudalock.indexes.pypi.metadata import parse_metadata

_MODULE_FILE = re.compile(r"((?:[A-Za-z_]\w*/)*[A-Za-z_]\w*)(?:\.py|(?:\.[\w-]+)?\.(?:so|pyd))")
# A shared library can have a module's file name.
_LIBRARY = re.compile(r"(.*/)?lib\w+\.so")


def module_files(paths: Iterable[str]) -> dict[str, str]:
    """Return the path of each module among the files of a wheel, by its dotted name."""
    found = {}
    for path in paths:
        match = _MODULE_FILE.fullmatch(path)
        if match and not _LIBRARY.fullmatch(path):
            found[match[1].removesuffix("/__init__").replace("/", ".")] = path
    return found


def outermost(modules: Iterable[str]) -> list[str]:
    """Return the modules that are in no other. A namespace such as `google` is not one."""
    names = set(modules)
    return sorted(name for name in names if names.isdisjoint(parents(name)))


def parents(dotted_name: str) -> list[str]:
    """Return the packages above a module, the nearest first."""
    parts = dotted_name.split(".")
    return [".".join(parts[:end]) for end in range(len(parts) - 1, 0, -1)]


class InstalledFiles:
    """These are the files and the metadata of one installed distribution."""

    def __init__(self, name: str, site: Path, metadata: Path, paths: Iterable[str]) -> None:
        self.name, self.site, self._info = name, site, metadata.parent
        # The next try may replace the files.
        self.description = metadata.read_text("utf-8", "replace") if metadata.is_file() else ""
        self.paths = list(paths)
        self.modules = module_files(self.paths)

    @cached_property
    def main_modules(self) -> list[str]:
        return main_modules(self.name, self.paths)

    @cached_property
    def requirements(self) -> list[Requirement]:
        found = []
        for text in parse_metadata(self.description.encode()).requires:
            try:
                found.append(parse_requirement(text))
            except InvalidRequirement:
                continue
        return found

    @property
    def optional_requirements(self) -> list[Requirement]:
        return [each for each in self.requirements if "extra" in str(each.marker)]

    @property
    def programs(self) -> list[str]:
        """Return the module of each console script."""
        scripts = PathDistribution(self._info).entry_points.select(group="console_scripts")
        return sorted({script.value.partition(":")[0].strip() for script in scripts})

    def source(self, module: str) -> bytes:
        path = self.site / self.modules.get(module, "")
        if path.suffix != ".py" or not path.is_file():
            return b""
        return path.read_bytes()

    def defines(self, name: str) -> bool:
        """Tell whether it has a class or a function of that name at the top of a module."""
        pattern = re.compile(rf"(?m)^(?:class|def) {name}\b".encode())
        for module in self.modules:
            source = self.source(module)
            if name.encode() in source and pattern.search(source):
                return True
        return False


class PrefixFiles:
    def __init__(
        self, site: Path, distributions: Iterable[InstalledFiles], interpreter: Interpreter
    ) -> None:
        self.interpreter = interpreter
        self._site = f"{os.path.realpath(site)}/"
        self.distributions = {each.name: each for each in distributions}
        self._by_module = {
            module: each.name for each in self.distributions.values() for module in each.modules
        }

    def owner_of_file(self, file: str) -> str:
        if not os.path.isabs(file):  # noqa: PTH117
            return ""
        path = os.path.realpath(file).removeprefix(self._site)
        return next(map(self.owner_of_module, module_files([path])), "")

    def owner_of_module(self, dotted_name: str) -> str:
        """Name the distribution that has the module, or else the nearest package above it."""
        for name in (dotted_name, *parents(dotted_name)):
            if name in self._by_module:
                return self._by_module[name]
        # A package with no __init__.py has an owner if only one puts files there.
        inside = f"{dotted_name.partition('.')[0]}."
        owners = {owner for module, owner in self._by_module.items() if module.startswith(inside)}
        if len(owners) == 1 and canonicalize_name(inside[:-1]) in owners:
            return owners.pop()
        return ""
