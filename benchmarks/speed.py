"""Whole processes, side by side: medians, ratios and peak memory.

Cold is an empty cache. Warm is a full cache, offline where the tool can be, with no lock present.

    python -m benchmarks.speed [--beside CUDALOCK] [GROUP ...]

With --beside, each row is compared with that program, such as an earlier release, and not a peer.
The groups are pip, latency, conda, conda_lock, refusal, doctor, install, backtracking and scale.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

from benchmarks import tools
from benchmarks.latency import delaying_proxy
from benchmarks.tools import PYTHON, TOOLS, VARIABLES, WORK
from cudalock.lockfile import read_lock
from tests.support.server import Server
from tests.support.world import World

RUNS = 5
CUDALOCK = TOOLS / "cudalock"
CACHES = (
    "CUDALOCK_CACHE_DIR",
    "UV_CACHE_DIR",
    "MAMBA_ROOT_PREFIX",
    "CONDA_PKGS_DIRS",
    "XDG_CACHE_HOME",
)
TORCH = 'framework = ["torch", "torchvision"]\ncuda = "12.4"'
CONDA_TORCH = (
    'framework = "torch==2.5.1"\ncuda = "12.6"\nsource = "conda"\npackages = ["accelerate"]'
)
CONDA_PINS = ["pytorch=2.5.1=cuda126*", "cuda-version=12.6"]
EVERYDAY = [
    *("transformers", "datasets", "accelerate", "lightning", "scikit-learn"),
    *("pandas", "matplotlib", "jupyterlab", "wandb"),
]
# The spec, and what uv is asked for; the pins that it needs are read from cudalock's answer.
PIP_WORKLOADS = {
    "torch + torchvision": (TORCH, ["torch", "torchvision"]),
    "training stack": (
        f'framework = ["torch", "torchvision"]\ncuda = "12.8"\npackages = {EVERYDAY}',
        ["torch", "torchvision", *EVERYDAY],
    ),
    "three frameworks": (
        'framework = ["torch", "tensorflow", "jax"]',
        ["torch", "tensorflow[and-cuda]", "jax[cuda12]"],
    ),
}


@dataclass(frozen=True)
class Job:
    folder: Path
    command: list[str | Path]
    # Removed before each run.
    cleared: tuple[str, ...] = ("cache", "lock", "conda-lock.yml")
    status: int = 0
    variables: dict[str, str] = field(default_factory=dict)

    def warm(self, *options: str) -> "Job":
        return replace(self, command=[*self.command, *options], cleared=self.cleared[1:])

    def run(self) -> tuple[float, float]:
        """Seconds and peak megabytes."""
        for path in (self.folder / name for name in self.cleared):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        caches = {name: str(self.folder / "cache" / name) for name in CACHES}
        variables, log = VARIABLES | caches | self.variables, self.folder / "log"
        with log.open("w") as output:
            started = time.perf_counter()
            process = subprocess.Popen(
                self.command, cwd=self.folder, env=variables, stdout=output, stderr=output
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != self.status:
            sys.exit(f"{self.command[0]} exited with {process.returncode}; see {log}")
        return seconds, usage.ru_maxrss / 1024


def folder_for(name: str) -> Path:
    folder = WORK / "speed" / name.replace(" ", "")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def resolve(program: Path, name: str, spec: str) -> Job:
    folder = folder_for(name if program == CUDALOCK else f"{name}-other")
    (folder / "spec.toml").write_text(f'python = "{PYTHON}"\n{spec}')
    return Job(folder, [program, "resolve"])


Comparison = tuple[str, Job, str, Job]


def pip_jobs(program: Path, name: str) -> tuple[str, Job, Job]:
    spec, asked = PIP_WORKLOADS[name]
    ours, folder = resolve(program, name, spec), folder_for(f"{name}-uv")
    ours.run()
    (locked,) = read_lock(ours.folder / "lock").environments
    pins = [f"{framework}=={version}" for framework, version in locked.frameworks.items()]
    uv = Job(folder, tools.uv_command(folder, asked + pins))
    return f"{name} ({len(locked.packages)} packages)", ours, uv


def pip(program: Path) -> Iterator[Comparison]:
    for name in PIP_WORKLOADS:
        label, ours, uv = pip_jobs(program, name)
        yield f"{label}, cold", ours, "uv", uv
        yield f"{label}, warm", ours.warm("--offline"), "uv", uv.warm("--offline")
        if name == "training stack":
            check = replace(ours.warm("--check"), cleared=())
            yield f"{label}, --check", check, "uv, warm", uv.warm("--offline")
            yield f"{label}, unchanged", replace(ours, cleared=()), "--check", check


def latency(program: Path) -> Iterator[Comparison]:
    label, *jobs = pip_jobs(program, "training stack")
    with delaying_proxy(0.05) as proxy:
        ours, uv = (replace(job, variables={"https_proxy": proxy}) for job in jobs)
        yield f"{label}, cold, 50 ms further away", ours, "uv", uv


def conda(program: Path) -> Iterator[Comparison]:
    ours, folder, pins = (
        resolve(program, "conda", CONDA_TORCH),
        folder_for("conda-peers"),
        CONDA_PINS,
    )
    create = [tools.micromamba(), "create", "--dry-run", "-yq", "-n", "x", "--override-channels"]
    mamba = Job(
        folder,
        [*create, "-c", "conda-forge", f"python={PYTHON}", "pip", *pins],
        variables={"CONDA_OVERRIDE_CUDA": "12.6"},
    )
    yield "conda torch + accelerate, cold", ours, "micromamba", mamba
    yield (
        "conda torch + accelerate, warm",
        ours.warm("--offline"),
        "micromamba",
        mamba.warm("--offline"),
    )


def conda_lock(program: Path) -> Iterator[Comparison]:
    ours, folder = resolve(program, "conda", CONDA_TORCH), folder_for("conda-peers")
    # Unpinned, conda-lock gives accelerate the newest torch wheel's dependencies, and fails.
    wheels = ["accelerate", "torch==2.5.1"]
    lock = Job(folder, [*tools.conda_lock_command(folder, CONDA_PINS, wheels), "--with-cuda=12.6"])
    yield "conda torch + accelerate, cold", ours, "conda-lock", lock
    yield "conda torch + accelerate, warm", ours.warm("--offline"), "conda-lock", lock.warm()


def refusal(program: Path) -> Iterator[Comparison]:
    refused = replace(resolve(program, "refusal", TORCH.replace("12.4", "12.5")), status=1)
    yield (
        "a refusal with its fixes, cold",
        refused,
        "the nearest spec",
        resolve(program, "nearest", TORCH),
    )


def doctor(program: Path) -> Iterator[Comparison]:
    job = resolve(program, "doctor", TORCH)
    job.run()
    uv, prefix = TOOLS / "uv", job.folder / "env"
    install = [
        uv,
        "pip",
        "install",
        "-q",
        "--compile-bytecode",
        "-p",
        prefix,
        "-r",
        "lock/requirements.txt",
    ]
    for command in ([uv, "venv", "-q", "--allow-existing", "-p", PYTHON, prefix], install):
        subprocess.run(command, cwd=job.folder, env=VARIABLES, check=True)
    ours = Job(job.folder, [program, "doctor", "env"], ())
    yield (
        "doctor",
        ours,
        "import torch",
        Job(job.folder, [prefix / "bin" / "python", "-c", "import torch"], ()),
    )


def install(program: Path) -> Iterator[Comparison]:
    job = resolve(program, "install", TORCH)
    job.run()
    ours = Job(job.folder, [program, "install", "--no-check"], ("cache", ".venv"))
    sync = '"$0" venv -q -p "$1" env && "$0" pip sync -q -p env lock/requirements.txt'
    sync += " --compile-bytecode"
    uv = Job(job.folder, ["sh", "-c", sync, TOOLS / "uv", PYTHON], ("cache", "env"))
    yield "install of torch, cold", ours, "uv pip sync", uv
    ours.warm().run()
    yield "install of torch, warm", ours.warm(), "uv pip sync", uv.warm()
    yield "install of torch, unchanged", replace(ours, cleared=()), "uv pip sync, warm", uv.warm()
    run = Job(job.folder, [program, "run", "--", "true"], ())
    yield "run -- true", run, "cudalock --help", replace(run, command=[program, "-h"])
    children = ["sh", "-c", "for _ in $(seq 200); do .venv/bin/python -c ''; done"]
    under_run = replace(run, command=[*run.command[:-1], *children])
    yield "200 Pythons under run", under_run, "without run", replace(run, command=children)
    shutil.rmtree(job.folder)


def backtracking(program: Path) -> Iterator[Comparison]:
    """This is the shape of boto3 beside s3fs: the answer lies 1,494 releases back."""
    with Server() as server:
        world, index = World(server), f"{server.url}/simple"
        for number in range(1500):
            world.pypi("core", f"1.{number}")
            world.pypi("client", f"1.{number}", [f"core>=1.{number},<2"])
        world.pypi("store", "1.0", ["core<=1.5"])
        ours = resolve(
            program, "backtracking", f'packages = ["client", "store"]\nindex.url = "{index}"'
        )
        folder = folder_for("backtracking-uv")
        uv = [*tools.uv_command(folder, ["client", "store"]), f"--default-index={index}"]
        yield "1500 releases back, on loopback, cold", ours, "uv", Job(folder, uv)


def scale(program: Path) -> Iterator[Comparison]:
    with Server() as server:
        world, chance, jobs = World(server), random.Random(0), []
        for size in (1500, 150):
            names = [f"of{size}-{number}" for number in range(size)]
            for number, name in enumerate(names):
                later = names[number + 1 :]
                needs = names[2 * number + 1 : 2 * number + 3] + chance.sample(
                    later, min(2, len(later))
                )
                for version in ("1.0", "2.0", "3.0"):
                    world.pypi(name, version, [f"{need}>=1" for need in needs])
            spec = f'packages = ["{names[0]}"]\nindex.url = "{server.url}/simple"'
            jobs.append(resolve(program, f"scale-{size}", spec))
        yield "1500 packages on loopback, cold", jobs[0], "150 packages", jobs[1]


def comparisons(
    group: Callable[[Path], Iterator[Comparison]], other: Path | None
) -> Iterator[Comparison]:
    if other is None:
        yield from group(CUDALOCK)
        return
    for (work, ours, *_), (_, theirs, *_) in zip(
        group(CUDALOCK), group(other.absolute()), strict=True
    ):
        yield work, ours, "the other release", theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("groups", nargs="*")
    parser.add_argument("--beside", type=Path)
    chosen = parser.parse_args()
    all_groups = pip, latency, conda, conda_lock, refusal, doctor, install, backtracking, scale
    groups = {group.__name__: group for group in all_groups}
    print("| Work | cudalock | Peak memory | Beside | Its time | Its memory | Ratio |")
    print("|---|--:|--:|---|--:|--:|--:|")
    for name in chosen.groups or groups:
        for work, ours, peer, theirs in comparisons(groups[name], chosen.beside):
            # Taking turns spreads the machine's noise over both.
            runs = [(*ours.run(), *theirs.run()) for _ in range(RUNS)]
            seconds, memory, their_seconds, their_memory = map(median, zip(*runs, strict=True))
            print(
                f"| {work} | {seconds:.2f} s | {memory:.0f} MB | {peer} | {their_seconds:.2f} s"
                f" | {their_memory:.0f} MB | {seconds / their_seconds:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
