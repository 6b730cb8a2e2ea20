"""This module reads which other packages a project's own source imports. It runs none of it."""

import ast
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from cudalock.manifests.modules import project_of

# The project runs without what is in these folders and files.
_ASIDE = re.compile(
    r"(?i)\..*|__pycache__|build|dist|node_modules|site-packages|.*\.egg-info"
    r"|(unit_?)?tests?|testing|docs?|examples?|tutorials?|notebooks?|benchmarks?"
    r"|third[_-]?party|3rdparty|vendor|external"
    r"|(setup|conftest|noxfile|test_.*|.*_test)\.py"
)
_LICENCE = re.compile(r"(?i)(licen[sc]e|copying)(\.(md|rst|txt))?")
_MOST_FILES = 5000
_LARGEST_FILE = 2 << 20
# From Python 3.12, only setuptools has distutils.
_STANDARD = (sys.stdlib_module_names | {"__main__"}) - {"distutils"}


class Reach(IntEnum):
    """This says how surely a use of the project runs an import statement."""

    # It is inside a function, or its module may be one of the project's own.
    PERHAPS = 1
    # It runs with its file, which nothing at the top of the project imports.
    WITH_ITS_FILE = 2
    # It runs with a script or a package at the top of the project.
    FROM_THE_TOP = 3


@dataclass(frozen=True)
class ProjectImport:
    # It imports one name, as in "from torch import nn".
    statement: str
    # In that example this is "torch.nn", since the name may be a module.
    dotted_name: str
    # The path is relative to the project's folder.
    file: str
    line: int
    reach: Reach

    @property
    def top_level(self) -> str:
        return self.dotted_name.partition(".")[0]


@dataclass(frozen=True)
class ImportedName:
    module: str
    # It is empty for `import module`.
    name: str
    # The number of dots before the module.
    level: int
    line: int
    is_in_function: bool

    @property
    def statement(self) -> str:
        if self.name:
            return f"from {self.module} import {self.name}"
        return f"import {self.module}"

    @property
    def dotted_name(self) -> str:
        return ".".join(part for part in (self.module, self.name) if part and part != "*")


def project_imports(folder: Path) -> list[ProjectImport]:
    """Return each distinct third-party import, at the place that runs it most surely.

    An import under a condition, or in a `try` that lets it fail, is left out. So is one in a
    copy of another project, unless the project's own code leads to it.
    """
    sources = list(_python_files(folder))
    imports = {}
    for path in sources:
        is_aside = any(_ASIDE.fullmatch(part) for part in path.relative_to(folder).parts)
        if not is_aside and path.stat().st_size <= _LARGEST_FILE:
            imports[path] = imported_names(path.read_bytes())
    roots = [folder, folder / "src"]
    reached = _reached(_at_the_top(imports, roots), imports, roots)
    if copies := _copied_projects(folder, imports, roots):
        own_files = [path for path in imports if copies.isdisjoint(path.parents)]
        used = _reached(own_files, imports, roots)
        imports = {path: names for path, names in imports.items() if path in used}
    own_names: set[str] = set()
    for path in sources:
        own_names.update(path.relative_to(folder).with_suffix("").parts)

    found: dict[str, ProjectImport] = {}
    for path, names in imports.items():
        for each in names:
            top_level = each.module.partition(".")[0]
            if each.level or top_level in _STANDARD:
                continue
            if any(_module_file(home, top_level) for home in _search_path(path, roots)):
                continue
            # A script can put any folder on its path.
            if each.is_in_function or top_level in own_names:
                reach = Reach.PERHAPS
            elif path in reached:
                reach = Reach.FROM_THE_TOP
            else:
                reach = Reach.WITH_ITS_FILE
            earlier = found.get(each.statement)
            if earlier is None or earlier.reach < reach:
                file = path.relative_to(folder).as_posix()
                found[each.statement] = ProjectImport(
                    each.statement, each.dotted_name, file, each.line, reach
                )
    return list(found.values())


def imported_names(source: bytes | str) -> list[ImportedName]:
    """Return the imports of a module that no condition guards, and none if it does not parse."""
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError):
        return []
    return list(_unguarded(body, is_in_function=False))


def _unguarded(body: list[ast.stmt], *, is_in_function: bool) -> Iterator[ImportedName]:
    for node in body:
        match node:
            case ast.Import():
                for alias in node.names:
                    yield ImportedName(alias.name, "", 0, node.lineno, is_in_function)
            case ast.ImportFrom():
                for alias in node.names:
                    module = node.module or ""
                    yield ImportedName(module, alias.name, node.level, node.lineno, is_in_function)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                yield from _unguarded(node.body, is_in_function=True)
            case ast.ClassDef():
                yield from _unguarded(node.body, is_in_function=is_in_function)
            case ast.If(test=ast.Compare(left=ast.Name(id="__name__"), ops=[ast.Eq()])):
                yield from _unguarded(node.body, is_in_function=is_in_function)


def _python_files(folder: Path) -> Iterator[Path]:
    """Yield the project's Python files, and none of an environment or of another project's lock."""
    count = 0
    for home, folders, names in os.walk(folder):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in folders
        if home != str(folder) and (is_environment or "cudalock.lock" in names):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            path = Path(home, name)
            if name.endswith(".py") and path.is_file():
                yield path
                count += 1
                if count == _MOST_FILES:
                    return


def _search_path(path: Path, roots: list[Path]) -> list[Path]:
    """Return the folders in which Python looks first for what the file imports."""
    home = path.parent
    while (home / "__init__.py").is_file() and home not in roots:
        home = home.parent
    return [home, *roots]


def _module_file(home: Path, dotted_name: str) -> Path | None:
    base = home.joinpath(*dotted_name.split("."))
    for path in (base / "__init__.py", base.parent / f"{base.name}.py"):
        if path.is_file():
            return path
    return None


def _copied_projects(folder: Path, files: Iterable[Path], roots: list[Path]) -> set[Path]:
    """Return the folders that have a licence of their own.

    One at the top is left out, since a repository of several parts may license each.
    """
    homes = {home for path in files for home in path.parents if home.is_relative_to(folder)}
    copies = set()
    for home in homes:
        is_at_the_top = home in roots or home.parent in roots
        if not is_at_the_top and any(_LICENCE.fullmatch(each.name) for each in home.iterdir()):
            copies.add(home)
    return copies


def _at_the_top(imports: dict[Path, list[ImportedName]], roots: list[Path]) -> Iterator[Path]:
    """Yield the scripts and packages that a use of the project begins with."""
    for path in imports:
        is_package = path.name == "__init__.py" and path.parent.parent in roots
        if path.parent in roots or (is_package and not _is_run_from_inside(path.parent, imports)):
            yield path


def _reached(
    first: Iterable[Path], imports: dict[Path, list[ImportedName]], roots: list[Path]
) -> set[Path]:
    """Return these files, and the project's others that importing them runs."""
    due = list(first)
    reached = set(due)
    while due:
        path = due.pop()
        for each in imports.get(path, ()):
            if each.is_in_function:
                continue
            for target in _own_files(path, each, roots):
                if target not in reached:
                    reached.add(target)
                    due.append(target)
    return reached


def _is_run_from_inside(folder: Path, imports: dict[Path, list[ImportedName]]) -> bool:
    """Tell whether its modules import each other by bare name, which no package's can."""
    for path, names in imports.items():
        if path.parent != folder:
            continue
        for each in names:
            top_level = each.module.partition(".")[0]
            is_bare = not each.level and top_level not in (*_STANDARD, folder.name, path.stem)
            # An adapter is often named after the package that it imports.
            if is_bare and not project_of(top_level) and _is_beside(folder, top_level):
                return True
    return False


def _is_beside(folder: Path, module: str) -> bool:
    return (folder / module).is_dir() or (folder / f"{module}.py").is_file()


def _own_files(path: Path, imported: ImportedName, roots: list[Path]) -> Iterator[Path]:
    """Yield the project's files that an import in `path` runs."""
    homes = _search_path(path, roots)
    if imported.level:
        homes = list(path.parents[imported.level - 1 : imported.level])
    parts = imported.dotted_name.split(".")
    for home in homes:
        for end in range(1, len(parts) + 1):
            if target := _module_file(home, ".".join(parts[:end])):
                yield target
