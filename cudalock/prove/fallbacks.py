"""This module tells whether a failing line is one that a package runs only if it sees no GPU."""

import ast
import re

from cudalock.prove.tracebacks import Frame

# These names ask about the machine. A name such as torch.version.cuda asks about the build.
_ASKS_FOR_A_GPU = re.compile(r"(?i)(is|has)_(cuda|gpu)\b|(cuda|gpu)[._](is_)?available")


def is_a_fallback(frame: Frame) -> bool:
    """Tell whether the line is in the branch of an `if` that is taken for want of a GPU."""
    for node in frame.nodes():
        if not (isinstance(node, ast.If) and _ASKS_FOR_A_GPU.search(ast.unparse(node.test))):
            continue
        branch = node.body if _is_negated(node.test) else node.orelse
        if any(each.lineno <= frame.line <= (each.end_lineno or 0) for each in branch):
            return True
    return False


def _is_negated(test: ast.expr) -> bool:
    for node in ast.walk(test):
        is_a_not = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
        if is_a_not and _ASKS_FOR_A_GPU.search(ast.unparse(node)):
            return True
    return False
