"""This module lists what is run to prove an environment."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

from packaging.utils import canonicalize_name

from cudalock.classify.project_imports import ProjectImport, Reach, imported_names
from cudalock.findings import phrase
from cudalock.indexes.pypi.interpreter import parse_requirement
from cudalock.lockfile import THE_SPEC, Environment
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.kernels import KernelCheck
from cudalock.manifests.trials import curated_trials
from cudalock.prove.contents import InstalledFiles, PrefixFiles
from cudalock.spec.model import Spec, SpecTest

# Only the share of parts that fail matters, and this many tell it well enough.
_SAMPLED_MODULES = 32
_SAMPLED_NAMES = 8
_MOST_PROGRAMS = 6
_MOST_DOCUMENTED = 4
_NOT_PUBLIC = re.compile(
    r"(?i)_.*|(unit_?)?tests?(_.*|ing)?|.*_tests?|conftest|setup|(examples?|demos?|samples?)(_.*)?"
    r"|scripts?|bin|docs?|bench(marks?)?(_.*)?|tutorials?|third_?party|vendor(ed)?|.*__mypyc"
)
_README_IMPORT = re.compile(r"(?m)^[ \t>]*(from [\w.]+ import [\w, *]*[\w*]|import [\w.]+)")
_LAZY_NAME = """\
import {module} as module
lazy = sorted(name for name in dir(module) if name not in vars(module) and name[0] != "_")
lazy and getattr(module, lazy[len(lazy) * {position} // {count}])
"""
# A package that catches its own failed imports loads, and is empty. Running them again shows why.
# If none fails and some names are there, its __all__ is only out of date.
_PROMISED_NAMES = """\
import ast, pkgutil, {module} as module
parts = [part.name for part in pkgutil.iter_modules(getattr(module, "__path__", []))]
promised = [name for name in getattr(module, "__all__", ()) if str(name).isidentifier()]
absent = [name for name in promised if name not in parts and not hasattr(module, name)]
if len(absent) >= 3 and len(absent) * 4 >= len(promised):
    with open(module.__file__, "rb") as source:
        nodes = list(ast.walk(ast.parse(source.read())))
    for node in nodes:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            if any((each.asname or each.name) in ["*"] + absent for each in node.names):
                alone = ast.parse("")
                alone.body = [node]
                exec(compile(alone, module.__file__, "exec"), dict(vars(module)))
    if all(name in absent or name in parts or name.startswith("_") for name in promised):
        exec("from {module} import " + absent[0])
"""


class Kind(IntEnum):
    """Trials run in this order."""

    FRAMEWORK = auto()
    TOP_LEVEL = auto()
    FIRST_USE = auto()
    # The project's own source has it, with each of the three kinds of reach.
    PROJECT = auto()
    PROJECT_SIDE = auto()
    PROJECT_PERHAPS = auto()
    # It is among the first imports in the package's own description.
    DOCUMENTED = auto()
    # Most of the names in a package's __all__ are there.
    PROMISED_NAMES = auto()
    PROGRAM = auto()
    LAZY_NAME = auto()
    PUBLIC_MODULE = auto()
    # A small kernel is compiled or launched. The package works without the second kind.
    KERNEL = auto()
    KERNEL_OF_A_PART = auto()
    TEST_IMPORT = auto()
    TEST_COMMAND = auto()


_KIND_OF_REACH = {
    Reach.FROM_THE_TOP: Kind.PROJECT,
    Reach.WITH_ITS_FILE: Kind.PROJECT_SIDE,
    Reach.PERHAPS: Kind.PROJECT_PERHAPS,
}


@dataclass(frozen=True)
class Trial:
    kind: Kind
    # This is Python code, or a line for the shell if the kind is TEST_COMMAND.
    statement: str
    # This is the distribution that is tried, or THE_SPEC for what the user wrote.
    owner: str
    # It is the file and line of a project's import.
    place: str = ""
    # If it has one, this stands for the statement in messages.
    title: str = ""
    # It tries how the owner goes with this distribution, which a crash would not show.
    suspect: str = ""

    @property
    def file(self) -> str:
        return self.place.rpartition(":")[0]

    @property
    def is_a_kernel(self) -> bool:
        return self.kind in (Kind.KERNEL, Kind.KERNEL_OF_A_PART)

    @property
    def is_the_specs_test(self) -> bool:
        return self.kind in (Kind.TEST_IMPORT, Kind.TEST_COMMAND)

    @property
    def is_a_part(self) -> bool:
        """Tell whether it is one of a sample, and counts only if many others fail as it does."""
        return self.kind in (Kind.LAZY_NAME, Kind.PUBLIC_MODULE)

    def __str__(self) -> str:
        if self.title:
            return self.title
        first, _, rest = self.statement.strip().partition("\n")
        text = f"`{first}; ...`" if rest else f"`{first}`"
        return f"{text} at {self.place}" if self.place else text


def users_trials(imports: Sequence[ProjectImport], test: SpecTest) -> list[Trial]:
    """Return the trials of the project's imports and of the spec's [test]."""
    trials = [
        Trial(_KIND_OF_REACH[each.reach], each.statement, THE_SPEC, f"{each.file}:{each.line}")
        for each in imports
    ]
    trials += [Trial(Kind.TEST_IMPORT, f"import {module}", THE_SPEC) for module in test.imports]
    return trials + [Trial(Kind.TEST_COMMAND, command, THE_SPEC) for command in test.commands]


def packages_trials(
    catalog: Catalog, spec: Spec, environment: Environment, contents: PrefixFiles
) -> list[Trial]:
    """Return the trials of each framework, and of each package that the spec asks for."""
    installed, trials = contents.distributions, []
    frameworks = list(_frameworks(catalog, environment, contents))
    for module in frameworks:
        trials.append(Trial(Kind.FRAMEWORK, f"import {module}", contents.owner_of_module(module)))
    # The import that a package was added for is all that is asked of it.
    named = installed.keys() - _only_added(spec, environment)
    requested = [name for name in requested_names(environment) if name in named]
    for name in requested:
        is_cudas = catalog.framework_with_part(name) or catalog.wheel_component(name)
        if not is_cudas:
            trials += _of_package(installed[name])
    for use in curated_trials().first_use:
        is_wanted = use.package in requested or catalog.framework_with_part(use.package)
        if use.needs_cuda and not environment.cuda:
            continue
        if is_wanted and installed.keys() >= {use.package, *use.beside}:
            trials.append(Trial(Kind.FIRST_USE, use.statement, use.package, suspect=use.suspect))
    return trials


def kernel_trials(
    catalog: Catalog, checks: Iterable[KernelCheck], contents: PrefixFiles
) -> Iterator[Trial]:
    for check in checks:
        owner = check.package
        if framework := catalog.frameworks.get(owner):
            owner = contents.owner_of_module(framework.module)
        if owner not in contents.distributions:
            continue
        if check.gpu:
            title = phrase("compiling-with", title=check.title, gpu=check.gpu)
        else:
            title = phrase("launching-with", title=check.title)
        kind = Kind.KERNEL_OF_A_PART if check.is_a_part else Kind.KERNEL
        yield Trial(kind, check.statement, owner, title=title)


def requested_names(environment: Environment) -> list[str]:
    """Name the distributions that the spec or its project asks for."""
    askers = {THE_SPEC, *(package.name for package in environment.pypi if package.is_project)}
    names = [p.name for p in environment.pypi if askers & set(p.needed_by) and not p.is_project]
    for package in environment.conda:
        if askers & set(package.needed_by) and package.name not in ("python", "pip"):
            names += package.provides
    return names


def _only_added(spec: Spec, environment: Environment) -> set[str]:
    """Name the packages that are locked only because the user's import or test needed them."""
    learned = (lesson.requirement for lesson in environment.learned)
    added = {each.name for each in learned if each.installs and not each.package}
    listed = {canonicalize_name(parse_requirement(text).name) for text in spec.requirements}
    projects = {package.name for package in environment.pypi if package.is_project}
    declared = {each.name for each in environment.pypi if projects.intersection(each.needed_by)}
    return added - listed - declared


def _frameworks(catalog: Catalog, environment: Environment, contents: PrefixFiles) -> Iterator[str]:
    """Yield the module of each installed framework, with those that the spec lists first."""
    for name in dict.fromkeys((*environment.frameworks, *catalog.frameworks)):
        framework = catalog.frameworks[name]
        owner = contents.owner_of_module(framework.module)
        is_requested = name in environment.frameworks or owner in requested_names(environment)
        if owner and (is_requested or not (framework.optional or framework.companion_of)):
            yield framework.module


def _of_package(distribution: InstalledFiles) -> Iterator[Trial]:
    name, main = distribution.name, distribution.main_modules
    for module in main:
        yield Trial(Kind.TOP_LEVEL, f"import {module}", name)
        if re.search(rb"__getattr__|(?i:lazy)", distribution.source(module)):
            for position in range(_SAMPLED_NAMES):
                code = _LAZY_NAME.format(module=module, position=position, count=_SAMPLED_NAMES)
                yield Trial(Kind.LAZY_NAME, code, name)
        elif b"__all__" in distribution.source(module):
            code, title = _PROMISED_NAMES.format(module=module), f"`from {module} import *`"
            yield Trial(Kind.PROMISED_NAMES, code, name, title=title)
    for statement in _documented(distribution):
        yield Trial(Kind.DOCUMENTED, statement, name)
    for module in distribution.programs[:_MOST_PROGRAMS]:
        if module in distribution.modules:
            yield Trial(Kind.PROGRAM, f"import {module}", name)
    within = tuple(f"{module}." for module in main) or ""
    parts = sorted(m for m in distribution.modules if m.startswith(within) and _is_public(m))
    count = min(len(parts), _SAMPLED_MODULES)
    for position in range(count):
        yield Trial(Kind.PUBLIC_MODULE, f"import {parts[len(parts) * position // count]}", name)


def _documented(distribution: InstalledFiles) -> list[str]:
    """Return the first statements of its README that import from it, and no other code."""
    own = {module.partition(".")[0] for module in distribution.modules}
    statements: dict[str, None] = {}
    for line in _README_IMPORT.findall(distribution.description):
        names = [each for each in imported_names(line) if not each.level]
        if names and names[0].module.partition(".")[0] in own:
            statements["; ".join(each.statement for each in names)] = None
    return list(statements)[:_MOST_DOCUMENTED]


def _is_public(module: str) -> bool:
    return not any(_NOT_PUBLIC.fullmatch(part) for part in module.split("."))
