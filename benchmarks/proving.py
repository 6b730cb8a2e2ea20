"""Compare `resolve`, `prove` and uv on packages that have no shipped proof, and on repositories.

Each lock is installed, and the real interpreter judges it. Results are kept in the work folder, so
a run that is stopped goes on from there.

    python -m benchmarks.proving WORK_FOLDER packages [PACKAGE...]
    python -m benchmarks.proving WORK_FOLDER repositories CLONE...
    python -m benchmarks.proving WORK_FOLDER speed
"""

import json
import re
import shutil
import statistics
import subprocess
import sys
import time
import tomllib
from contextlib import nullcontext, suppress
from pathlib import Path
from unittest import mock

from msgspec.structs import replace
from packaging.utils import canonicalize_name
from packaging.version import Version

from benchmarks.census import BIN, errors_of, last_error, run, stubs
from cudalock import api
from cudalock.classify.project_imports import Reach, project_imports
from cudalock.host import read_host
from cudalock.indexes.pypi.interpreter import Interpreter
from cudalock.indexes.pypi.repository import open_repository, user_index
from cudalock.indexes.pypi.versions import releases_on
from cudalock.lockfile import Environment, PypiPackage
from cudalock.model import Target
from cudalock.prefixes.activation import activated
from cudalock.prove.sandbox import Sandbox, network_guard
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


class Judge:
    """It shares one prefix with `prove`, since each copy of a framework takes gigabytes."""

    def __init__(self, work: Path) -> None:
        self.work, self._verdicts = work, {}
        (work / "scratch").mkdir(parents=True, exist_ok=True)

    def uv_lock(
        self, folder: Path, python: str, source: str, ours: Environment | None
    ) -> Environment | None:
        """Return uv's own pins as an environment that holds nothing else.

        uv may build only the sdists that our lock has too, since those have been read.
        """
        sdists = [each for each in ours.pypi if is_read(each.file)] if ours else []
        constraints = self.work / "sdists.txt"
        constraints.write_text("".join(f"{each.name}=={each.version}\n" for each in sdists))
        options = [f"--default-index={user_index(self.work)}", "--no-config", f"--python={python}"]
        options += ["--only-binary=:all:", f"--constraints={constraints}"]
        options += [f"--no-binary={each.name}" for each in sdists]
        done = run(folder, BIN / "uv", "pip", "compile", *options, source)
        if done.returncode:
            return None
        target, packages = Target(python, "linux-64", read_host().glibc), []
        with open_repository() as repository:
            index = repository.http.register(user_index(self.work)).rstrip("/")
            for name, version in re.findall(r"(?m)^([\w.-]+)==([^\s;]+)", done.stdout):
                releases = releases_on(repository.page(index, name), Interpreter(target), None)
                file = next(each.file for each in releases if each.version == Version(version))
                packages.append(PypiPackage(name, version, file.name, file.url, (), file.sha256))
        builds = ours.source_builds if ours else None
        return Environment(target, {}, pypi=tuple(packages), source_builds=builds)

    def verdict(self, environment: Environment | None, code: str) -> str:
        """Return "" if the code runs, and otherwise why not."""
        if environment is None:
            return "no lock"
        key = frozenset(each.file for each in environment.pypi), environment.variables, code
        if key not in self._verdicts:
            self._verdicts[key] = self._run(environment, code)
        return self._verdicts[key]

    def _run(self, environment: Environment, code: str) -> str:
        scratch = GuardedPrefix(self.work / "scratch", self.work, has_project=False)
        wheels = tuple(each for each in environment.pypi if not each.path)
        try:
            scratch.holding(replace(environment, pypi=wheels), len)
        except api.CudalockError as failure:
            return f"does not install: {failure}"[:300]
        sandbox = Sandbox(self.work / "scratch", time.monotonic() + 900)
        variables = activated(scratch.prefix, sandbox.variables())
        folders = variables.get("LD_LIBRARY_PATH"), str(stubs(None))
        variables["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
        command = *network_guard(), "timeout", "900", scratch.python, "-c", code
        done = subprocess.run(
            command, cwd=sandbox.work, env=variables, capture_output=True, text=True
        )
        return last_error(done) if done.returncode else ""


def locked(folder: Path) -> Environment:
    (lock,) = folder.glob("*lock*/cudalock.lock")
    return api.read_lock(lock).environments[0]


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
        "tried": [str(each)[:300] for each in result.tried],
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
    before = None
    with suppress(api.CudalockError):
        before = api.resolve(folder).lock.environments[0]
    result = {"resolve": judge.verdict(before, line)}
    result |= proved(judge.work, folder)
    after = locked(folder) if result["proven"] else before
    result["prove"] = judge.verdict(after, line)
    result["uv"] = judge.verdict(judge.uv_lock(folder, PYTHON, "requirements.in", after), line)
    ran_before = before and not result["resolve"]
    result["held back"] = bool(ran_before and before.frameworks != after.frameworks)
    return result


def of_repository(judge: Judge, clone: Path) -> dict[str, object]:
    """Judge every third-party import that runs with a file, and then those reached from the top."""
    run(clone, "git", "checkout", ".")
    run(clone, "git", "clean", "-fdx")
    imports = project_imports(clone)
    code, from_the_top = (
        IMPORTS.format(statements=[each.statement for each in imports if each.reach >= reach])
        for reach in (Reach.WITH_ITS_FILE, Reach.FROM_THE_TOP)
    )
    sources = [n for n in ("requirements.txt", "pyproject.toml") if (clone / n).exists()]
    done = run(clone, sys.executable, "-m", "cudalock", "init", "--json")
    result: dict[str, object] = {"proven": False, "tries": 0, "mends": 0, "prove": "no lock"}
    result["prove, from the top"] = "no lock"
    python, ours = PYTHON, None
    if done.returncode:
        result["said"] = [each["message"] for each in errors_of(done)]
    else:
        result |= proved(judge.work, clone)
    if result["proven"]:
        ours = locked(clone)
        result["prove"] = judge.verdict(ours, code)
        result["prove, from the top"] = result["prove"] and judge.verdict(ours, from_the_top)
    elif not done.returncode:
        with suppress(api.CudalockError):
            ours = api.resolve(clone).lock.environments[0]
    if ours:
        python = ours.target.python
    theirs = judge.uv_lock(clone, python, sources[0], ours) if sources else None
    result["uv"] = judge.verdict(theirs, code)
    return result | {"uv, from the top": result["uv"] and judge.verdict(theirs, from_the_top)}


def speed(work: Path) -> None:
    """Time the trials of a lock that works, with no bytecode and then with it."""
    shutil.rmtree(folder := work / "speed", ignore_errors=True)
    (scratch := folder / "scratch").mkdir(parents=True)
    (project := folder / "project").mkdir()
    spec = f'python = "{PYTHON}"\nframework = "torch"\npackages = ["transformers"]\n'
    (project / "spec.toml").write_text(spec)
    steps: dict[str, float] = {}
    with mock.patch("cudalock.prove.flow.scratch_folder", lambda: nullcontext(scratch)):
        for label in ("first", "second"):
            done = api.prove(project, progress=lambda text: steps.update({text: time.monotonic()}))
            seconds = time.monotonic() - steps["Running the trials"]
            print(f"{label} run: {done.environments[0].proof}, {seconds:.0f} s beyond the install")
    shutil.rmtree(folder)


def main() -> None:
    work, kind, names = Path(sys.argv[1]).resolve(), sys.argv[2], sys.argv[3:]
    if kind == "speed":
        speed(work)
        return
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
    others = ["resolve"] if kind == "packages" else ["prove, from the top", "uv, from the top"]
    for tool in ("prove", "uv", *others):
        print(f"{tool}: {sum(not each[tool] for each in results.values())} of {len(results)} run")
    print("frameworks held back for nothing:", sum(e.get("held back", 0) for e in results.values()))
    if tries := [each["tries"] / each["mends"] for each in results.values() if each["mends"]]:
        print("median tries for a mend:", statistics.median(tries))


if __name__ == "__main__":
    main()
