"""The programs under test, and the settings that keep them on the user's own indexes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

TOOLS = Path(sys.executable).parent
WORK = Path(__file__).parents[1] / "build" / "bench"
VARIABLES = {
    **{name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"},
    "UV_PYTHON_DOWNLOADS": "never",
}
PYTHON = "3.11"
CONDA_LOCK = "conda-lock==4.0.3"
# conda-lock would otherwise download a map between conda's names and PyPI's.
RENAMED = {"pytorch": "torch"}


def micromamba() -> str:
    return shutil.which("micromamba") or sys.exit("The benchmarks need micromamba on PATH.")


def uv_command(folder: Path, requirements: list[str]) -> list[str | Path]:
    (folder / "requirements.in").write_text("\n".join(requirements))
    # Without --python, uv spends its time probing every Python on the machine.
    target = (
        f"--python={sys.executable}",
        f"--python-version={PYTHON}",
        "--python-platform=x86_64-manylinux_2_28",
    )
    return [TOOLS / "uv", "pip", "compile", "-q", "--generate-hashes", *target, "requirements.in"]


def conda_lock_command(folder: Path, conda: list[str], pip: list[str]) -> list[str | Path]:
    prefix = WORK / "conda-lock"
    if not prefix.exists():
        subprocess.run([sys.executable, "-m", "venv", prefix], check=True)
        subprocess.run([prefix / "bin" / "pip", "install", "-q", CONDA_LOCK], check=True)
    dependencies = [f"python={PYTHON}", *conda, *(["pip", {"pip": pip}] if pip else [])]
    environment = {"channels": ["conda-forge"], "dependencies": dependencies}
    (folder / "environment.yml").write_text(yaml.safe_dump(environment))
    names = {v: {"pypi_name": v, "conda_name": k} for k, v in RENAMED.items()}
    (folder / "names.json").write_text(json.dumps(names))
    options = "--conda", micromamba(), "--pypi_to_conda_lookup_file", folder / "names.json"
    return [prefix / "bin" / "conda-lock", "lock", "-p", "linux-64", *options]
