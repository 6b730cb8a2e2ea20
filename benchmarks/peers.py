"""What uv, pixi and conda-lock lock when asked plainly, and what `cudalock check` finds there.

python -m benchmarks.peers
"""

import json
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import tomli_w
from packaging.requirements import Requirement

from benchmarks import tools
from benchmarks.tools import PYTHON, TOOLS, VARIABLES, WORK

SECONDS_FOR_ONE = 300


@dataclass(frozen=True)
class Intent:
    title: str
    spec: str
    pip: list[str] = field(default_factory=list)
    conda: list[str] = field(default_factory=list)
    # The machine, which none of the peers has a setting for, as options of `cudalock check`.
    machine: list[str] = field(default_factory=list)


INTENTS = [
    Intent("torch + torchvision", 'framework = ["torch", "torchvision"]', ["torch", "torchvision"]),
    Intent(
        "torch, driver 535",
        'framework = "torch"\nmachine.driver = "535.161.08"',
        ["torch"],
        machine=["--driver=535.161.08"],
    ),
    Intent(
        "JAX on a V100",
        'framework = "jax"\nmachine.gpus = "V100"',
        ["jax[cuda12]"],
        machine=["--gpu=V100"],
    ),
    Intent("JAX 0.6.1", 'framework = "jax==0.6.1"', ["jax[cuda12]==0.6.1"]),
    Intent(
        "torch + TensorFlow + JAX",
        'framework = ["torch", "tensorflow", "jax"]',
        ["torch", "tensorflow[and-cuda]", "jax[cuda12]"],
    ),
    Intent(
        "torch 2.8 + xgboost",
        'framework = "torch==2.8.0"\npackages = "xgboost"',
        ["torch==2.8.0", "xgboost"],
    ),
    Intent(
        "torch 2.1.2 + torchvision",
        'framework = ["torch==2.1.2", "torchvision"]',
        ["torch==2.1.2", "torchvision"],
    ),
    Intent(
        "torch 2.5.1 + onnxruntime",
        'framework = ["torch==2.5.1", "onnxruntime"]',
        ["torch==2.5.1", "onnxruntime-gpu"],
    ),
    Intent(
        "torch 2.5.1 + CTranslate2 4.4",
        'framework = "torch==2.5.1"\npackages = "ctranslate2==4.4.0"',
        ["torch==2.5.1", "ctranslate2==4.4.0"],
    ),
    Intent(
        "conda pytorch, driver 570",
        'framework = "torch"\nsource = "conda"\nmachine.driver = "570.86"',
        conda=["pytorch"],
        machine=["--driver=570.86"],
    ),
    Intent(
        "pip torch on conda's toolkit",
        'framework = "torch==1.13.1"\nconda-packages = ["cudatoolkit=11.3", "cudnn"]',
        ["torch==1.13.1"],
        ["cudatoolkit=11.3", "cudnn"],
    ),
]

Plan = tuple[list[str | Path], str] | None


def cudalock(folder: Path, intent: Intent) -> Plan:
    (folder / "spec.toml").write_text(f'python = "{PYTHON}"\n{intent.spec}')
    return [TOOLS / "cudalock", "resolve"], "lock/cudalock.lock"


def uv(folder: Path, intent: Intent) -> Plan:
    command = [*tools.uv_command(folder, intent.pip), "-o", "requirements.txt"]
    return None if intent.conda else (command, "requirements.txt")


def pixi(folder: Path, intent: Intent) -> Plan:
    (folder / "names.json").write_text(json.dumps(tools.RENAMED))
    conda = (text.partition("=") for text in (f"python={PYTHON}", *intent.conda))
    manifest = {
        "workspace": {
            "channels": ["conda-forge"],
            "platforms": ["linux-64"],
            "conda-pypi-map": {"conda-forge": "names.json"},
        },
        "dependencies": {name: f"{version}.*" if version else "*" for name, _, version in conda},
        "pypi-dependencies": {
            r.name: {"version": str(r.specifier) or "*", "extras": sorted(r.extras)}
            for r in map(Requirement, intent.pip)
        },
    }
    (folder / "pixi.toml").write_text(tomli_w.dumps(manifest))
    return [tools.pixi(), "lock", "--no-install"], "pixi.lock"


def conda_lock(folder: Path, intent: Intent) -> Plan:
    return tools.conda_lock_command(folder, intent.conda, intent.pip), "conda-lock.yml"


def verdict(folder: Path, plan: Plan, intent: Intent) -> str:
    if plan is None:
        return "no conda"
    command, result = plan
    with (folder / "log").open("w") as log:
        try:
            done = subprocess.run(
                command, cwd=folder, env=VARIABLES, stdout=log, stderr=log, timeout=SECONDS_FOR_ONE
            )
        except subprocess.TimeoutExpired:
            return "timed out"
    if done.returncode:
        return "refused" if command[0] == TOOLS / "cudalock" and done.returncode == 1 else "failed"
    check = [TOOLS / "cudalock", "check", "--json", f"--python={PYTHON}", *intent.machine, result]
    findings = json.loads(subprocess.run(check, cwd=folder, capture_output=True).stdout)["findings"]
    errors = {f["code"] for f in findings if f["severity"] == "error"}
    warnings = {f["code"] for f in findings if f["severity"] == "warning"} - errors
    return ", ".join([*(f"**{code}**" for code in sorted(errors)), *sorted(warnings)]) or "clean"


def main() -> None:
    print("| Intent | cudalock | uv | pixi | conda-lock |\n|---|---|---|---|---|")
    for number, intent in enumerate(INTENTS):
        cells = []
        for tool in (cudalock, uv, pixi, conda_lock):
            folder = WORK / "peers" / f"{number}-{tool.__name__}"
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            cells.append(verdict(folder, tool(folder, intent), intent))
        print(f"| {intent.title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
