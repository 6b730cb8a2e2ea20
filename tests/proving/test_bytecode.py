"""Two releases never share bytecode, and one that comes back is not compiled again."""

import os
import subprocess
import sys

import pytest

from cudalock.prove.bytecode import match_bytecode


@pytest.mark.parametrize("path", ["core/__init__.py", "core.py"])
def test_releases_of_one_size_and_second_are_told_apart(tmp_path, path):
    seen = [imported(tmp_path, path, release, text=release) for release in "121"]
    assert seen == ["1", "2", "1"]


def test_a_release_that_comes_back_finds_its_bytecode(tmp_path):
    for release in "12":
        imported(tmp_path, "core/__init__.py", release, text=release)
    assert imported(tmp_path, "core/__init__.py", "1", text="9") == "1"


def imported(folder, path, release, text):
    source = folder / "site" / path
    source.parent.mkdir(parents=True, exist_ok=True)
    source.write_text(f"print({text})")
    os.utime(source, (1e9, 1e9))
    match_bytecode(folder / "bytecode", folder / "site", {f"core {release}": [path]})
    variables = {"PYTHONPYCACHEPREFIX": folder / "bytecode", "PYTHONPATH": folder / "site"}
    command = [sys.executable, "-S", "-c", "import core"]
    return subprocess.run(command, env=variables, capture_output=True, text=True).stdout.strip()
