"""This module tells from a package's source whether it can do without one of its dependencies."""

import ast
import re
import warnings
from collections.abc import Collection, Iterable, Iterator

# A library that fails to load raises one of these, and no ModuleNotFoundError.
_LOAD_ERRORS = {"ImportError", "OSError", "Exception", "BaseException"}


def is_optional(modules: Collection[str], sources: Iterable[bytes]) -> bool:
    """Tell whether the sources import any of the top-level modules, and go on if that fails.

    An import inside a function counts for neither side, since it may never run.
    """
    mention = re.compile("|".join(rf"\b{re.escape(each)}\b" for each in modules).encode())
    guards: list[bool] = []
    for source in filter(mention.search, sources):
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source)
        except (SyntaxError, ValueError, RecursionError):
            continue
        guards += _guards(tree, modules, is_guarded=False, is_in_function=False)
    return bool(guards) and all(guards)


def _guards(
    node: ast.AST, modules: Collection[str], *, is_guarded: bool, is_in_function: bool
) -> Iterator[bool]:
    """Yield, for each import of the modules, whether its failure is caught."""
    if not set(_imported(node)).isdisjoint(modules):
        if is_guarded or not is_in_function:
            yield is_guarded
        return
    if isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test):
        return
    is_in_function |= isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    tried = node.body if isinstance(node, ast.Try) and _goes_on(node) else []
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            is_caught = is_guarded or child in tried
            yield from _guards(child, modules, is_guarded=is_caught, is_in_function=is_in_function)


def _imported(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name.partition(".")[0] for alias in node.names]
    if isinstance(node, ast.ImportFrom) and node.module and not node.level:
        return [node.module.partition(".")[0]]
    return []


def _goes_on(statement: ast.Try) -> bool:
    for handler in statement.handlers:
        named = re.findall(r"\w+", ast.unparse(handler.type)) if handler.type else ["Exception"]
        if not _LOAD_ERRORS.isdisjoint(named):
            return not isinstance(handler.body[-1], ast.Raise)
    return False
