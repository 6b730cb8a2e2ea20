"""Time the loading of the manifests in a warm torch lock, with the shipped rows and ten times them.

The other nine tenths are copies under older versions and other hashes, so the lock is the same.
Given the Python of another release of cudalock, it times that too.

    python -m benchmarks.loading [PYTHON]
"""

import hashlib
import shutil
import subprocess
import sys
from statistics import median

from benchmarks.other_rows import Rows, copy_with
from benchmarks.speed import TORCH
from benchmarks.tools import PYTHON, VARIABLES, WORK

RUNS = 5
# This resolves, and adds up the processor time of the outermost calls that load a manifest.
TIMED_RESOLVE = """
import sys, threading, time
from cudalock.manifests import store, toolkits
spent, state = [], threading.local()
def timed(function):
    def call(*arguments, **keywords):
        if getattr(state, "is_inside", False):
            return function(*arguments, **keywords)
        state.is_inside, started = True, time.thread_time()
        try:
            return function(*arguments, **keywords)
        finally:
            state.is_inside = False
            spent.append(time.thread_time() - started)
    return call
names = "_read read_rows read_curated read_curated_builds edition rows paths parts merge"
for owner in (store, toolkits, getattr(store, "RowStore", None)):
    for name in names.split():
        if hasattr(owner, name):
            setattr(owner, name, timed(getattr(owner, name)))
from cudalock.cli import main
assert main(["resolve", *sys.argv[1:]]) == 0
print(sum(spent), time.process_time())
"""


def tenfold(table: str, rows: Rows) -> Rows:
    if table == "exports":
        platforms = sorted({row["platform"] for row in rows})
        chains = ([row for row in rows if row["platform"] == each] for each in platforms)
        return [row for chain in chains for row in longer_chain(chain)]
    copies = [copy_of(row, number) for number in range(1, 10) for row in rows]
    if table == "symbols":
        return sorted(copies + rows, key=lambda row: row["id"])
    return copies + rows


def longer_chain(rows: Rows) -> Rows:
    """Each difference is applied an even number of times before the real rows begin."""
    copies = [copy_of(row, number) for number in range(1, 10) for row in rows]
    for row in copies[-len(rows) :]:
        row["changes"] = ""
    chain = copies + rows
    befores = ["", *(row["version"] for row in chain)]
    return [row | {"after": before} for row, before in zip(chain, befores, strict=False)]


def copy_of(row: dict, number: int) -> dict:
    copy = dict(row)
    for key in ("version", "package-version"):
        if key in row:
            copy[key] = f"0.0.0.{number}.{row[key]}"
    if "release" in row:
        major, minor, *rest = row["release"].split(".")
        copy["release"] = ".".join([str(number), major + minor, *rest])
    for key in ("hashes", "sha256", "id"):
        if key in row:
            copy[key] = " ".join(
                hashlib.sha256(f"{number}{word}".encode()).hexdigest()[: len(word)]
                for word in row[key].split()
            )
    if "job" in row:
        copy["job"] = f"{number} {row['job']}"
    return copy


def main() -> None:
    project = WORK / "loading" / "project"
    project.mkdir(parents=True, exist_ok=True)
    (project / "spec.toml").write_text(f'python = "{PYTHON}"\n{TORCH}')
    larger = {"PYTHONPATH": str(copy_with(WORK / "loading" / "tenfold", tenfold))}
    programs = {"the shipped rows": (sys.executable, {}), "ten times": (sys.executable, larger)}
    if sys.argv[1:]:
        programs["the other release"] = (
            sys.argv[1],
            {"CUDALOCK_CACHE_DIR": str(project.with_name("cache"))},
        )
    runs = {name: [] for name in programs}
    # The first turn fills the cache.
    for turn in range(RUNS + 1):
        for name, (python, variables) in programs.items():
            shutil.rmtree(project / "lock", ignore_errors=True)
            command = [python, "-c", TIMED_RESOLVE, *(["--offline"] if turn else [])]
            output = subprocess.check_output(command, cwd=project, env=VARIABLES | variables)
            runs[name].append(tuple(map(float, output.split()[-2:])))
    print("| Manifests | Loading | The whole lock |\n|---|--:|--:|")
    for name, times in runs.items():
        loading, whole = map(median, zip(*times[1:], strict=True))
        print(f"| {name} | {loading * 1000:.0f} ms | {whole * 1000:.0f} ms |")


if __name__ == "__main__":
    main()
