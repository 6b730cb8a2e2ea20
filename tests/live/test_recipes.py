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
RECIPES = {text.partition("\n")[0]: text for text in SECTIONS if "```toml" in text}
# Its address is made up. tests/locking/test_prebuilt_extensions.py has a server for one.
del RECIPES["A prebuilt flash-attn"]
RECIPES["Tutorial"] = (DOCS / "tutorial.md").read_text("utf-8")


def follow(text, is_run):
    (spec,) = re.findall(r"(?ms)^```toml\n(.*?)^```", text)
    Path("pyproject.toml" if "[project]" in spec else "spec.toml").write_text(spec)
    lines = "".join(re.findall(r"(?ms)^```sh\n(.*?)^```", text)).splitlines()
    variables = {k: v for k, v in os.environ.items() if k not in ("VIRTUAL_ENV", "CONDA_PREFIX")}
    variables["PATH"] = f"{Path(sys.executable).parent}:{variables['PATH']}"
    for line in takewhile(is_run, lines):
        if line == "cudalock resolve --upgrade":
            commit = "git -c user.name=a -c user.email=a@git.example commit -qm lock"
            subprocess.run(f"git init -q && git add lock && {commit}", shell=True, check=True)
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
    (framework,) = project.environments[0].framework_checks[:1]
    assert list(Path(".venv").glob(f"lib/*/site-packages/{framework.framework}"))
    for folder in (".venv", "vault"):
        shutil.rmtree(folder, ignore_errors=True)
