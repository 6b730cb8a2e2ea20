"""The source and the wording files cover each other."""

import ast
import re
import string
import tomllib
from collections import Counter
from pathlib import Path

import pytest

from cudalock.findings import Code
from cudalock.findings.messages import _FORMATTER, WORDING, messages

SOURCE = Path(__file__).parents[1] / "cudalock"
MAKERS = {"error", "warning", "note", "worded", "phrase"}


def constants(node):
    if isinstance(node, ast.IfExp):
        return constants(node.body) + constants(node.orelse)
    return [Code[node.attr] if isinstance(node, ast.Attribute) else node.value]


def calls():
    """Each use of a message: its table, its name, the values given, and where it is."""
    for path in sorted(SOURCE.rglob("*.py")):
        tree = ast.parse(path.read_text("utf-8"))
        imports = [n for n in tree.body if getattr(n, "module", "") == "cudalock.findings"]
        makers = {alias.name for n in imports for alias in n.names} & MAKERS
        for node in ast.walk(tree):
            name = getattr(getattr(node, "func", None), "id", "")
            if name in makers:
                tables = ["phrases"] if name == "phrase" else constants(node.args[-2])
                given = {keyword.arg for keyword in node.keywords}
                for table in tables:
                    for key in constants(node.args[-1]):
                        yield table, key, given, f"{path.name}:{node.lineno}"


def placeholders(entry):
    text = entry if isinstance(entry, str) else " ".join(entry.values())
    return {
        re.match(r"\w+", field)[0] for _, field, _, _ in string.Formatter().parse(text) if field
    }


def test_every_call_gives_what_its_message_needs():
    for table, key, given, place in calls():
        assert key in messages()[table], place
        assert None in given or placeholders(messages()[table][key]) <= given, place


def test_every_message_is_used_and_has_one_home():
    homes = Counter(
        (table, key)
        for path in WORDING.glob("*.toml")
        for table, entries in tomllib.loads(path.read_text("utf-8")).items()
        for key in entries
    )
    assert homes == Counter({(table, key) for table, key, *_ in calls()})


@pytest.mark.parametrize(
    ("template", "names", "text"),
    [
        ("{names}", ["a", "b"], "a, b"),
        ("{names:2}", ["a", "b", "c", "d"], "a, b and 2 more"),
        ("{names:%s and %s}", ["a", "b"], "a and b"),
        ("x{names:; so are %s}", ["a", "b"], "x; so are a, b"),
        ("x{names:; so are %s}", [], "x"),
    ],
)
def test_lists_and_optional_clauses(template, names, text):
    assert _FORMATTER.format(template, names=names) == text


def test_no_code_looks_inside_a_message():
    """A message may be shown or put into another, but nothing is decided by its words."""
    inspected = r"\.message(\.(?!splitlines|replace)| (==|in) )"
    pattern = re.compile(rf" in \w+\.message|{inspected}|search\(\w+\.message")
    found = [p.name for p in SOURCE.rglob("*.py") if pattern.search(p.read_text("utf-8"))]
    assert found == []
