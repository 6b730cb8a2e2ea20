"""Lock each GPU package on three machines, install the lock, and let the real loader judge it.

uv resolves the same requirements, and gets the same test. NVIDIA's stubs stand in for the driver.
The host needs the system libraries that the locks name, such as FFmpeg, libnuma and OpenGL. Results
are kept in the work folder, so a run that is stopped goes on from there.

    python -m benchmarks.census WORK_FOLDER [PACKAGE...]
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections import Counter
from pathlib import Path

from cudalock.indexes.pypi.repository import open_repository, user_index
from cudalock.manifests.catalog import Catalog
from cudalock.model import Target
from cudalock.prove.stub_driver import stub_driver

BIN = Path(sys.executable).parent
PACKAGES = tomllib.loads(Path(__file__).with_name("census.toml").read_text("utf-8"))
# Each has its lines of a spec, and the driver whose stubs stand in.
MACHINES = {
    "newest": ("", None),
    "driver 535": ('machine = { driver = "535.161.08" }', "535"),
    "cuda 12.4": ('cuda = "12.4"', "550"),
}
# Some builds download from other hosts, so only an sdist that has been read is built.
BUILDS = "--only-binary=:all:", "--no-binary=iopath"
# A library that this host supplies would be missing on another.
EPILOGUE = r"""
import os, re, sys
names = r"/lib(cudart|cublas|cufft|curand|cusolver|cusparse|cudnn|nccl|nvrtc|nvJitLink)[^/]*$"
paths = {line.split()[-1] for line in open("/proc/self/maps") if re.search(names, line)}
assert all(path.startswith(os.path.realpath(sys.prefix)) for path in paths), "the host's CUDA"
torch = sys.modules.get("torch")
assert not torch or torch.version.cuda, "a CPU build"
"""


def run(folder: Path, *command: object, **variables: str) -> subprocess.CompletedProcess[str]:
    settings = {**os.environ, "UV_PYTHON_DOWNLOADS": "never", "HF_HUB_OFFLINE": "1", **variables}
    words = list(map(str, command))
    return subprocess.run(words, cwd=folder, env=settings, capture_output=True, text=True)


def requirement(name: str) -> str:
    return name + PACKAGES[name].get("extras", "")


def write_spec(folder: Path, name: str, machine: str) -> None:
    case = PACKAGES[name]
    framework = f'framework = "{case["framework"]}"' if "framework" in case else ""
    spec = f'python = "3.11"\n{framework}\npackages = ["{requirement(name)}"]\n{machine}\n'
    (folder / "spec.toml").write_text(spec)


def stubs(driver: str | None) -> Path:
    with open_repository() as repository:
        target = Target("3.11", "linux-64", "2.28", driver)
        return stub_driver(Catalog(), repository, target, ["conda-forge"])


def load(work: Path, folder: Path, requirements: str, statement: str, machine: str) -> str:
    """Return "" if it installs and loads, and otherwise the last error."""
    prefix = work / "env"
    shutil.rmtree(prefix, ignore_errors=True)
    run(folder, BIN / "uv", "venv", "--python", sys.executable, prefix)
    index = f"--default-index={user_index(work)}"
    options = *BUILDS, "--no-deps", "--python", prefix, index
    done = run(folder, BIN / "uv", "pip", "install", *options, "-r", requirements)
    if not done.returncode:
        (folder / "load.py").write_text(statement + EPILOGUE)
        script = ". lock/env.sh 2>/dev/null; " * ("/" in requirements) + "python load.py"
        done = run(folder, "bash", "-c", script, **variables(work, machine))
    return last_error(done) if done.returncode else ""


def last_error(done: subprocess.CompletedProcess[str]) -> str:
    errors = re.findall(r"(?m)^[\w.]*(?:Error|Exception)\b.*", done.stderr) or [done.stderr[-200:]]
    return errors[-1][:200] or f"exit status {done.returncode}"


def variables(work: Path, machine: str) -> dict[str, str]:
    return {
        "PATH": f"{work}/env/bin:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": str(stubs(MACHINES[machine][1])),
        # Compiling torch's modules is most of a first import.
        "PYTHONPYCACHEPREFIX": str(work / "bytecode" / machine),
        "PYTHONDONTWRITEBYTECODE": "",
    }


def errors_of(done: subprocess.CompletedProcess[str], severity: str = "error") -> list[dict]:
    return [each for each in json.loads(done.stdout)["findings"] if each["severity"] == severity]


def ours(work: Path, folder: Path, name: str, machine: str) -> dict[str, object]:
    case = PACKAGES[name]
    write_spec(folder, name, MACHINES[machine][0])
    done = run(folder, BIN / "cudalock", "resolve", "--json")
    if done.returncode:
        return {"verdict": "refused", "why": errors_of(done)[0]["message"]}
    pins = json.loads(done.stdout)["environments"][0]["pypi"]
    result: dict[str, object] = {
        "pins": {n: pins.get(n) for n in (name, case.get("framework", name))}
    }
    if why := load(work, folder, "lock/requirements.txt", case["load"], machine):
        is_warned = any(name in each["message"] for each in errors_of(done, "warning"))
        return result | {"verdict": "warned" if is_warned else "broken", "why": why}
    doctor = f". lock/env.sh 2>/dev/null; {BIN}/cudalock doctor {work}/env --json"
    # doctor rightly objects to a stub of the driver.
    alarms = errors_of(run(folder, "bash", "-c", doctor, LD_LIBRARY_PATH=""))
    alarms += errors_of(run(folder, BIN / "cudalock", "verify", "--json"))
    return result | {"verdict": "loads", "alarms": [each["message"] for each in alarms]}


def uvs(work: Path, folder: Path, name: str, machine: str) -> dict[str, object]:
    """uv knows of no driver or toolkit, so its one lock serves all three machines."""
    case = PACKAGES[name]
    (folder / "requirements.in").write_text(f"{requirement(name)}\n{case.get('framework', '')}\n")
    options = f"--default-index={user_index(work)}", "--python", sys.executable, "--no-build"
    if run(
        folder, BIN / "uv", "pip", "compile", *options, "requirements.in", "-o", "uv.txt"
    ).returncode:
        return {"verdict": "refused"}
    # Stubs let anything load. A real driver of CUDA 12 would not run CUDA 13's runtime.
    if machine != "newest" and re.search(
        r"(?m)^nvidia-cuda-runtime==13", (folder / "uv.txt").read_text()
    ):
        return {"verdict": "wrong CUDA"}
    why = load(work, folder, "uv.txt", case["load"], machine)
    return {"verdict": "broken" if why else "loads", "why": why}


def main() -> None:
    work = Path(sys.argv[1]).resolve()
    saved = work / "results.json"
    results = json.loads(saved.read_text()) if saved.exists() else {}
    for name in sys.argv[2:] or PACKAGES:
        for machine in MACHINES:
            if (key := f"{name} on {machine}") in results and not sys.argv[2:]:
                continue
            shutil.rmtree(folder := work / "project", ignore_errors=True)
            folder.mkdir(parents=True)
            results[key] = {"cudalock": ours(work, folder, name, machine)}
            results[key]["uv"] = uvs(work, folder, name, machine)
            saved.write_text(json.dumps(results, indent=1))
            print(key, results[key], flush=True)
        if shutil.disk_usage(work).free < 25 << 30:
            run(work, BIN / "uv", "cache", "clean")
    shutil.rmtree(work / "env", ignore_errors=True)
    for machine in MACHINES:
        own = [result for key, result in results.items() if key.endswith(machine)]
        for tool in ("cudalock", "uv"):
            print(machine, tool, dict(Counter(result[tool]["verdict"] for result in own)))
    print("false alarms:", sum(bool(each["cudalock"].get("alarms")) for each in results.values()))


if __name__ == "__main__":
    main()
