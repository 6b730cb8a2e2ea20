"""What docs/architecture.md says, and import-linter cannot see."""

import ast
from collections import Counter
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "cudalock"
TREES = {path: ast.parse(path.read_text("utf-8")) for path in SOURCE.rglob("*.py")}


def test_only_the_classifier_makes_a_build():
    makers = {
        path.parent.name
        for path, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Build"
    }
    assert makers == {"classify"}


def test_a_public_class_name_has_one_meaning():
    classes = (n for tree in TREES.values() for n in tree.body if isinstance(n, ast.ClassDef))
    counts = Counter(node.name for node in classes if not node.name.startswith("_"))
    assert [name for name, count in counts.items() if count > 1] == []
