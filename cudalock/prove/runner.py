"""This module runs trials in child processes, and returns how each one failed."""

import json
import os
import shutil
import signal
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cudalock.prove.sandbox import Ending, Patience, Sandbox
from cudalock.prove.tracebacks import Raised, ended_in, raised_in
from cudalock.prove.trials import Kind, Trial

_PROBE = Path(__file__).with_name("probe.py")
IMPORT_PATIENCE = Patience(idle_seconds=20, busy_seconds=90, total_seconds=1800)
# A module that nobody asked for may build its kernels as it is imported.
PART_PATIENCE = Patience(idle_seconds=10, total_seconds=30)
COMMAND_PATIENCE = Patience(idle_seconds=60)
# A test reads data from where it is, and writes beside a copy of the code.
_LARGEST_COPY = 5 << 20
_MOST_COPIED_FILES = 1000


@dataclass(frozen=True)
class Runner:
    sandbox: Sandbox
    python: Path
    # These are the variables of the activated environment.
    variables: Mapping[str, str]
    # The spec's tests run in a copy of this folder.
    project: Path

    def failures(self, trials: Sequence[Trial]) -> Iterator[tuple[Trial, Raised]]:
        """Yield each failure. Imports share a process until one of them ends it."""
        imports = [trial for trial in trials if not (trial.is_the_specs_test or trial.is_a_kernel)]
        yield from self._statements(imports, self.sandbox.work, self.variables)
        # A package has to find its compiler by itself, and not among what another has loaded.
        kernels = [trial for trial in trials if trial.is_a_kernel]
        for owner in dict.fromkeys(trial.owner for trial in kernels):
            own = [trial for trial in kernels if trial.owner == owner]
            yield from self._statements(own, self.sandbox.work, self.variables)
        tests = [trial for trial in trials if trial.is_the_specs_test]
        if not tests:
            return
        folder = self.sandbox.folder / "project"
        shutil.rmtree(folder, ignore_errors=True)
        _copy_project(self.project, folder, self.sandbox.folder)
        # The next project's copy has the same path, and must not meet this one's bytecode.
        variables = {**self.variables, "PYTHONDONTWRITEBYTECODE": "1"}
        named = [trial for trial in tests if trial.kind == Kind.TEST_IMPORT]
        yield from self._statements(named, folder, variables)
        for trial in tests:
            if trial.kind == Kind.TEST_COMMAND:
                command = _in_a_shell(trial.statement)
                ending = self.sandbox.run(command, variables, folder, [COMMAND_PATIENCE])
                if ending.status or ending.has_hung:
                    yield trial, _why_it_ended(ending)

    def _statements(
        self, trials: Sequence[Trial], folder: Path, variables: Mapping[str, str]
    ) -> Iterator[tuple[Trial, Raised]]:
        listing, results = self.sandbox.folder / "statements.json", self.sandbox.folder / "results"
        due = list(trials)
        while due:
            listing.write_text(json.dumps([trial.statement for trial in due]), "utf-8")
            results.write_bytes(b"")
            # As a script, the probe would put cudalock's own modules on the path.
            command = self.python, "-c", _PROBE.read_text("utf-8"), listing, results
            patience = [PART_PATIENCE if trial.is_a_part else IMPORT_PATIENCE for trial in due]
            ending = self.sandbox.run(command, variables, folder, patience, results)
            outputs = [json.loads(line) for line in results.read_bytes().split(b"\n")[:-1]]
            for trial, output in zip(due, outputs, strict=False):
                if output:
                    yield trial, raised_in(output) or Raised(output)
            if len(outputs) >= len(due):
                return
            last = due[len(outputs)]
            yield last, _why_it_ended(ending)
            due = due[len(outputs) + 1 :]
            # Each of the package's other trials would end in the same way.
            if last.kind <= Kind.TOP_LEVEL:
                due = [trial for trial in due if trial.owner != last.owner]


def _why_it_ended(ending: Ending) -> Raised:
    if ending.has_hung:
        return ended_in(ending.output, "Hang: it did not finish")
    # A shell reports a signal as 128 and its number.
    number = -ending.status if ending.status < 0 else ending.status - 128
    if number in tuple(signal.Signals):
        return ended_in(ending.output, f"Crash: it ended with {signal.Signals(number).name}")
    last_line = ending.output.strip().rpartition("\n")[2]
    message = f"Exit status {ending.status}" + (f": {last_line}" if last_line else "")
    return raised_in(ending.output) or Raised(message)


def _in_a_shell(line: str) -> list[str]:
    if os.name == "nt":
        return ["cmd", "/c", line]
    return ["/bin/sh", "-c", line]


def _copy_project(source: Path, copy: Path, scratch: Path) -> None:
    """Copy the project's files, and link what is large. Hidden ones may hold secrets."""
    copy.mkdir()
    for path in sorted(source.iterdir()):
        is_environment = (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()
        if path.name.startswith(".") or is_environment or scratch.is_relative_to(path):
            continue
        target = copy / path.name
        if path.is_symlink() or not os.access(path, os.R_OK):
            target.symlink_to(path)
        elif path.is_dir() and len(os.listdir(path)) <= _MOST_COPIED_FILES:  # noqa: PTH208
            _copy_project(path, target, scratch)
        elif path.is_file() and path.stat().st_size <= _LARGEST_COPY:
            shutil.copy(path, target)
        else:
            target.symlink_to(path)
