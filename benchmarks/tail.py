"""Find the slowest locks and refusals, with a warm cache and no lock present.

It takes the census's specs, and each folder within PROJECTS that has a spec.toml. Every spec is
resolved once to fill the cache, and then timed. `--only` keeps the names that match a pattern.

    python -m benchmarks.tail [--only PATTERN] [PROJECTS]
"""

import argparse
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks import census
from benchmarks.tools import TOOLS, VARIABLES, WORK

SHOWN = 12


class Timing(NamedTuple):
    seconds: float
    processor_seconds: float
    # This is how long the user waits for the first error, if there is one.
    until_cause: float | None
    megabytes: float


def census_projects(work: Path) -> Iterator[tuple[str, Path]]:
    for name in census.PACKAGES:
        for machine, (lines, _) in census.MACHINES.items():
            folder = work / f"{name}-{machine.replace(' ', '-')}"
            folder.mkdir(parents=True, exist_ok=True)
            census.write_spec(folder, name, lines)
            yield f"{name} on {machine}", folder


def timed(project: Path) -> Timing:
    lock = WORK / "tail" / "lock"
    shutil.rmtree(lock, ignore_errors=True)
    command = [TOOLS / "cudalock", "resolve", project, "-o", lock]
    started, until_cause = time.perf_counter(), None
    with subprocess.Popen(
        command, env=VARIABLES, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        for line in process.stderr:
            if until_cause is None and line.startswith(b"error["):
                until_cause = time.perf_counter() - started
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    seconds = time.perf_counter() - started
    return Timing(seconds, usage.ru_utime + usage.ru_stime, until_cause, usage.ru_maxrss / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("projects", nargs="?", type=Path)
    parser.add_argument("--only", default="")
    chosen = parser.parse_args()
    projects = dict(census_projects(WORK / "tail"))
    if chosen.projects:
        projects |= {path.parent.name: path.parent for path in chosen.projects.glob("*/spec.toml")}
    timings = {}
    for name, project in projects.items():
        if re.search(chosen.only, name):
            timed(project)
            timings[name] = timed(project)
    print("| Spec | Time | Processor time | Until a refusal's cause | Peak memory |")
    print("|---|--:|--:|--:|--:|")
    for name in sorted(timings, key=lambda name: -timings[name].seconds)[:SHOWN]:
        seconds, processor, cause, memory = timings[name]
        until = "" if cause is None else f"{cause:.1f} s"
        print(f"| {name} | {seconds:.1f} s | {processor:.1f} s | {until} | {memory:.0f} MB |")
    largest = max(timings, key=lambda name: timings[name].megabytes)
    print(f"\nOf {len(timings)}, {largest} takes most memory: {timings[largest].megabytes:.0f} MB.")


if __name__ == "__main__":
    main()
