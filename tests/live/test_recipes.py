"""The tutorial and the recipes, as they are printed."""

import os
import re
import shutil
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
SECTIONS = (DOCS / "recipes.md").read_text("utf-8").split("\n## ")[1:]
RECIPES = {text.partition("\n")[0]: text for text in SECTIONS}
RECIPES["Tutorial"] = (DOCS / "tutorial.md").read_text("utf-8")


def follow(text, is_run):
    (spec,) = re.findall(r"(?ms)^```toml\n(.*?)^```", text)
    Path("pyproject.toml" if "[project]" in spec else "spec.toml").write_text(spec)
    lines = "".join(re.findall(r"(?ms)^```sh\n(.*?)^```", text)).splitlines()
    variables = {k: v for k, v in os.environ.items() if k not in ("VIRTUAL_ENV", "CONDA_PREFIX")}
    variables["PATH"] = f"{Path(sys.executable).parent}:{variables['PATH']}"
    for line in takewhile(is_run, lines):
        done = subprocess.run(["sh", "-c", line], env=variables, capture_output=True, text=True)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"


@pytest.mark.live
@pytest.mark.parametrize("title", RECIPES)
def test_it_locks(project, title):
    follow(RECIPES[title], lambda line: line.split()[1] not in ("install", "download"))
    assert project.environments[0].cuda.startswith("12.")


@pytest.mark.heavy
@pytest.mark.parametrize("title", [title for title in RECIPES if "flash-attn" not in title])
def test_it_installs(project, title):
    follow(RECIPES[title], bool)
    assert list(Path(".venv").glob("lib/*/site-packages/torch"))
    for folder in (".venv", "vault"):
        shutil.rmtree(folder, ignore_errors=True)
