"""Compile a kernel for five GPUs, wherever a lock of the census lists that GPU.

Each compiler that runs at first use is tried as its package would find it. Locks with the same
releases of the compilers and of their users give the same answer, so only the smallest is
installed. Results are kept in the work folder, so a run that is stopped goes on from there.

    python -m benchmarks.census_kernels WORK_FOLDER
"""

import json
import re
import shutil
import sys
from collections import defaultdict
from pathlib import Path

from benchmarks.census import BIN, MACHINES, PACKAGES, last_error, run, variables, write_spec
from cudalock.doctor.launching import kernel_users
from cudalock.inventory.lock import lock_inventory
from cudalock.lockfile import Environment, read_lock
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.kernels import KernelCheck, compile_checks
from tools.read_sdists import is_read

# These are a V100, an A100, an H100, a B300 and an RTX 5090.
GPUS = "7.0", "8.0", "9.0", "10.3", "12.0"
COMPILING = re.compile(
    r"torch|triton|jaxlib|tensorflow|cupy.*|numba-cuda|flashinfer-python|nvidia-cuda-nv(rtc|cc).*"
)
# One process for all the GPUs spares the imports. It prints each failure.
SCRIPT = """
for gpu, statement in {statements!r}:
    try:
        exec(statement, {{}})
    except Exception as error:
        print("failed for", gpu, repr(error)[-300:], flush=True)
"""


def checks_of(environment: Environment, gpus: list[str]) -> list[KernelCheck]:
    return list(compile_checks(kernel_users(lock_inventory(Catalog(), environment)), gpus))


def listed_gpus(environment: Environment) -> set[str]:
    if environment.support is None:
        return set()
    return {*environment.support.gpus, *environment.support.gpus_by_ptx}.intersection(GPUS)


def locks_by_compilers(work: Path) -> dict[str, list[tuple[Path, str, Environment]]]:
    """Return each lock that compiles anything, with its folder and machine."""
    found = defaultdict(list)
    for name in PACKAGES:
        for machine, (lines, _) in MACHINES.items():
            folder = work / f"{name}-{machine.replace(' ', '-')}"
            folder.mkdir(parents=True, exist_ok=True)
            write_spec(folder, name, lines)
            if run(folder, BIN / "cudalock", "resolve").returncode:
                continue
            (environment,) = read_lock(folder / "lock").environments
            if checks_of(environment, sorted(listed_gpus(environment))):
                pins = (each for each in environment.pypi if COMPILING.fullmatch(each.name))
                key = ", ".join(f"{each.name} {each.version}" for each in pins)
                found[key].append((folder, machine, environment))
    return found


def failures_of(work: Path, folder: Path, machine: str, checks: list[KernelCheck]) -> list[str]:
    prefix = f"--prefix={work / 'env'}"
    done = run(folder, BIN / "cudalock", "install", prefix, "--no-check", "--no-compile")
    if done.returncode:
        return [f"does not install: {done.stderr[-300:]}"]
    failures = []
    for title in dict.fromkeys(check.title for check in checks):
        statements = [(check.gpu, check.statement) for check in checks if check.title == title]
        (folder / "kernel.py").write_text(SCRIPT.format(statements=statements))
        command = "unshare", "-n", BIN / "cudalock", "run", prefix, "kernel.py"
        done = run(folder, *command, **variables(work, machine))
        failures += [f"{title} {line}" for line in re.findall(r"(?m)^failed for .*", done.stdout)]
        if done.returncode:
            failures.append(f"{title} ended: {last_error(done)}")
    return failures


def main() -> None:
    work = Path(sys.argv[1]).resolve()
    saved = work / "kernels.json"
    results = json.loads(saved.read_text()) if saved.exists() else {}
    for key, locks in locks_by_compilers(work).items():
        if key in results:
            continue
        folder, machine, environment = min(locks, key=lambda each: len(each[2].pypi))
        gpus = sorted(set().union(*(listed_gpus(each) for _, _, each in locks)))
        checks = checks_of(environment, gpus)
        sdists = [each.file for each in environment.pypi if not each.file.endswith(".whl")]
        if unread := [file for file in sdists if not is_read(file)]:
            print(f"{key} is left out, since these have not been read: {unread}")
            continue
        failures = failures_of(work, folder, machine, checks)
        results[key] = {"locks": len(locks), "compiles": len(checks), "failures": failures}
        saved.write_text(json.dumps(results, indent=1))
        print(folder.name, key, gpus, results[key], flush=True)
    shutil.rmtree(work / "env", ignore_errors=True)
    for label in ("locks", "compiles"):
        print(label, sum(each[label] for each in results.values()))
    print("failures", sum(len(each["failures"]) for each in results.values()))


if __name__ == "__main__":
    main()
