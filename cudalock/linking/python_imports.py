"""This module finds the common packages that a wheel imports as soon as it is itself imported.

Compiled packages are built and tested beside NumPy and the like, and often do not declare them.
"""

import ast
import warnings
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from cudalock.indexes.http import Http
from cudalock.indexes.remote_zip import remote_zip
from cudalock.manifests.extensions import conventions

_MOST_BYTES = 64 << 20
_SOURCE = "<wheel>"
# What the parser thinks of another project's string escapes is no news for our users.
warnings.filterwarnings("ignore", module=_SOURCE)


def imported_packages(http: Http, url: str, name: str) -> tuple[str, ...]:
    """Follow the imports that always run, from the wheel's main package through its own modules."""
    with remote_zip(http, url) as archive:
        own = {
            path.removesuffix(".py").removesuffix("/__init__").replace("/", "."): path
            for path in archive.namelist()
            if path.endswith(".py")
        }
        reached = _main_packages(own, name)
        # In the archive's own order, neighbouring files come with one request.
        within = tuple(f"{package.replace('.', '/')}/" for package in reached)
        sources, size = {}, 0
        for module, path in own.items():
            size += archive.getinfo(path).file_size
            if path.startswith(within) and size < _MOST_BYTES:
                sources[module] = archive.read(path)
    found = set()
    for module in reached:
        for imported in _imports(sources.get(module, b""), own[module].split("/")[:-1]):
            if imported not in own:
                found.add(conventions().often_imported.get(imported))
            elif imported not in reached:
                reached.append(imported)
    return tuple(sorted(filter(None, found)))


def _main_packages(own: dict[str, str], name: str) -> list[str]:
    """Return the only outermost package, or else those that the wheel is named for."""
    packages = {module for module, path in own.items() if path.endswith("/__init__.py")}
    outermost = sorted(
        module for module in packages if not any(module.startswith(f"{p}.") for p in packages)
    )
    named = [module for module in outermost if name.startswith(canonicalize_name(module))]
    return outermost if len(outermost) == 1 else named


def _always_run(body: list[ast.stmt], functions: dict[str, list[ast.stmt]]) -> Iterator[ast.stmt]:
    """Go into the functions that are simply called, and each `try` that lets no failure pass."""
    for statement in body:
        match statement:
            case ast.FunctionDef(name=name):
                functions[name] = statement.body
            case ast.Expr(value=ast.Call(func=ast.Name(id=name))):
                yield from _always_run(functions.pop(name, []), functions)
            case ast.Try() if all(isinstance(h.body[-1], ast.Raise) for h in statement.handlers):
                yield from _always_run(statement.body, functions)
            case ast.If() if any(isinstance(each, ast.Return) for each in ast.walk(statement)):
                return
            case _:
                yield statement


def _imports(source: bytes, package: list[str]) -> Iterator[str]:
    """Yield the modules that the source always imports, and their parent packages."""
    try:
        statements = _always_run(ast.parse(source, _SOURCE).body, {})
    except (SyntaxError, ValueError, RecursionError):
        # The wheel may be for a newer Python than the one that runs cudalock.
        return
    for statement in statements:
        if isinstance(statement, ast.Import):
            names = [alias.name.split(".") for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            base = package[: len(package) + 1 - statement.level] if statement.level else []
            if statement.module:
                base += statement.module.split(".")
            names = [[*base, alias.name] for alias in statement.names]
        else:
            continue
        yield from (".".join(parts[: end + 1]) for parts in names for end in range(len(parts)))
