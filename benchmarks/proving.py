"""Compare `resolve`, `prove` and uv on packages that have no shipped proof, and on repositories.

uv installs each lock, and the real interpreter judges it. Results are kept in the work folder, so
a run that is stopped goes on from there.

    python -m benchmarks.proving WORK_FOLDER packages [PACKAGE...]
    python -m benchmarks.proving WORK_FOLDER repositories CLONE...
"""

import json
import os
import re
import shutil
import statistics
import sys
import time
import tomllib
from contextlib import nullcontext, suppress
from pathlib import Path
from unittest import mock

from packaging.utils import canonicalize_name

from benchmarks.census import BIN, errors_of, last_error, run, stubs
from cudalock import api
from cudalock.classify.project_imports import Reach, project_imports
from cudalock.indexes.pypi.repository import user_index
from cudalock.prove.sandbox import network_guard
from tools.read_sdists import GuardedBuilder, GuardedPrefix, is_read

PACKAGES = tomllib.loads(Path(__file__).with_name("held_out.toml").read_text("utf-8"))
PYTHON = "3.11"
# uv gets each framework as its makers tell users to install it.
FOR_UV = {"torch": "torch", "tensorflow": "tensorflow[and-cuda]", "jax": "jax[cuda13]"}
# It prints the statements that fail.
IMPORTS = """
import os, sys
failed = []
for statement in {statements!r}:
    try:
        exec(statement, {{}})
    except BaseException as error:
        failed.append(f"{{statement}}: {{error!r}}"[:150])
if failed:
    print(f"ImportError: {{len(failed)}} fail, such as {{failed[0]}}", file=sys.stderr, flush=True)
os._exit(bool(failed))
"""

Pins = dict[str, str]


class Judge:
    def __init__(self, work: Path) -> None:
        self.work, self._verdicts = work, {}
        wheels = work / "wheels"
        wheels.mkdir(parents=True, exist_ok=True)
        index = f"--default-index={user_index(work)}"
        self.options = index, "--no-config", "--only-binary=:all:", f"--find-links={wheels}"
        self.stubs = stubs(None)

    def locked(self, folder: Path) -> tuple[Pins, str]:
        """Return the pins of a project's lock, and its env.sh."""
        (lock,) = folder.glob("*lock*/cudalock.lock")
        environment, script = api.read_lock(lock).environments[0], lock.with_name("env.sh")
        # uv builds nothing, and is given wheels of the sdists that have been read.
        for each in environment.pypi:
            tried = self.work / "wheels" / f"{each.file}.tried"
            if is_read(each.file) and not tried.exists():
                pin = f"{each.name}=={each.version}"
                run(tried.parent, sys.executable, "-m", "pip", "wheel", "--no-deps", pin)
                tried.touch()
        pins = {each.name: each.version for each in environment.pypi if not each.path}
        return pins, script.read_text() if script.exists() else ""

    def uv_lock(self, folder: Path, python: str, *sources: str) -> Pins | None:
        command = "pip", "compile", *self.options, f"--python={python}", *sources
        done = run(folder, BIN / "uv", *command)
        found = re.findall(r"(?m)^([\w.-]+)==([^\s;]+)", done.stdout)
        return None if done.returncode else dict(found)

    def verdict(self, pins: Pins | None, python: str, code: str, script: str = "") -> str:
        """Return "" if the code runs, and otherwise why not. `script` is the lock's env.sh."""
        if pins is None:
            return "no lock"
        key = str(sorted(pins.items())), python, code, script
        if key not in self._verdicts:
            self._verdicts[key] = self._run(pins, python, code, script)
        return self._verdicts[key]

    def _run(self, pins: Pins, python: str, code: str, script: str) -> str:
        # Environments share their files with uv's cache, and swapping a framework is slow.
        frameworks = "-".join(pins.get(name, "") for name in FOR_UV)
        work, prefix = self.work, self.work / f"env-{python}-{frameworks}"
        if not prefix.exists():
            run(work, BIN / "uv", "venv", "--python", python, prefix)
        (work / "pins.txt").write_text("".join(f"{name}=={v}\n" for name, v in pins.items()))
        sync = BIN / "uv", "pip", "sync", "--python", prefix, *self.options, "pins.txt"
        if run(work, *sync, "--offline").returncode and (done := run(work, *sync)).returncode:
            return f"does not install: {done.stderr[-200:]}"
        (home := work / "home").mkdir(exist_ok=True)
        (home / "line.py").write_text(code)
        variables = {
            "HOME": str(home),
            "VIRTUAL_ENV": str(prefix),
            "PATH": f"{prefix}/bin:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": str(self.stubs),
            "PYTHONPYCACHEPREFIX": str(work / "bytecode"),
            "PYTHONDONTWRITEBYTECODE": "",
        }
        shell = "bash", "-c", f"{script}\ntimeout 900 python line.py"
        done = run(home, *network_guard(), *shell, **variables)
        return last_error(done) if done.returncode else ""


def proved(work: Path, folder: Path) -> dict[str, object]:
    guards = {"ScratchPrefix": GuardedPrefix, "MetadataBuilder": GuardedBuilder}
    # One prefix for all the projects saves installing torch for each.
    (scratch := work / "scratch").mkdir(exist_ok=True)
    guards["scratch_folder"] = lambda: nullcontext(scratch)
    started = time.monotonic()
    try:
        with mock.patch.multiple("cudalock.prove.flow", **guards):
            done = api.prove(folder, budget=1500)
    except api.CudalockError as failure:
        return {"proven": False, "said": [str(failure)[:600]], "tries": 0, "mends": 0}
    (result,) = done.environments
    return {
        "proven": result.proof is not None,
        "said": [each.message[:900] for each in result.findings],
        "tries": sum(each.was_run for each in result.tried),
        "mends": len(result.learned),
        "seconds": round(time.monotonic() - started),
    }


def of_package(judge: Judge, name: str) -> dict[str, object]:
    framework, line = PACKAGES[name]["framework"], PACKAGES[name]["line"]
    shutil.rmtree(folder := judge.work / "project", ignore_errors=True)
    folder.mkdir()
    spec = f'python = "{PYTHON}"\nframework = "{framework}"\npackages = ["{name}"]\n'
    (folder / "spec.toml").write_text(spec)
    (folder / "requirements.in").write_text(f"{FOR_UV[framework]}\n{name}\n")
    before, script = None, ""
    with suppress(api.CudalockError):
        api.resolve(folder)
        before, script = judge.locked(folder)
    result = proved(judge.work, folder)
    result["resolve"] = judge.verdict(before, PYTHON, line, script)
    after, script = judge.locked(folder) if result["proven"] else (before, script)
    result["prove"] = judge.verdict(after, PYTHON, line, script)
    result["uv"] = judge.verdict(judge.uv_lock(folder, PYTHON, "requirements.in"), PYTHON, line)
    ran_before = before and after and not result["resolve"]
    result["held back"] = bool(ran_before and before[framework] != after[framework])
    return result


def of_repository(judge: Judge, clone: Path) -> dict[str, object]:
    """The line is every third-party import that runs when one of its files is imported."""
    run(clone, "git", "checkout", ".")
    run(clone, "git", "clean", "-fdx")
    imports = [each for each in project_imports(clone) if each.reach >= Reach.WITH_ITS_FILE]
    code = IMPORTS.format(statements=[each.statement for each in imports])
    sources = [n for n in ("requirements.txt", "pyproject.toml") if (clone / n).exists()][:1]
    done = run(clone, sys.executable, "-m", "cudalock", "init", "--json")
    result: dict[str, object] = {"proven": False, "tries": 0, "mends": 0, "prove": "no lock"}
    python = PYTHON
    if done.returncode:
        result["said"] = [each["message"] for each in errors_of(done)]
    else:
        result |= proved(judge.work, clone)
    if result["proven"]:
        (lock,) = clone.glob("*lock*/cudalock.lock")
        python = api.read_lock(lock).environments[0].target.python
        pins, script = judge.locked(clone)
        result["prove"] = judge.verdict(pins, python, code, script)
    theirs = judge.uv_lock(clone, python, *sources) if sources else None
    return result | {"uv": judge.verdict(theirs, python, code)}


def main() -> None:
    work, kind, names = Path(sys.argv[1]).resolve(), sys.argv[2], sys.argv[3:]
    judge, saved = Judge(work), work / f"{kind}.json"
    results = json.loads(saved.read_text()) if saved.exists() else {}
    for name in names or sorted(PACKAGES, key=lambda each: PACKAGES[each]["framework"] != "torch"):
        if (key := canonicalize_name(Path(name).name)) not in results:
            is_package = kind == "packages"
            results[key] = (
                of_package(judge, name) if is_package else of_repository(judge, Path(name))
            )
            saved.write_text(json.dumps(results, indent=1))
            print(key, results[key], flush=True)
    for tool in ("resolve", "prove", "uv") if kind == "packages" else ("prove", "uv"):
        print(f"{tool}: {sum(not each[tool] for each in results.values())} of {len(results)} run")
    print("frameworks held back for nothing:", sum(e.get("held back", 0) for e in results.values()))
    if tries := [each["tries"] / each["mends"] for each in results.values() if each["mends"]]:
        print("median tries for a mend:", statistics.median(tries))


if __name__ == "__main__":
    main()
