"""Find by import the newest release of each package that works on each version of a framework.

The checks are in curated/bounds-checks.toml, and bounds.json is saved after each of them. A
package has no row where its newest installable release works, or where the runs prove no bound.

    python -m tools.measure_bounds [--package NAME]... [--framework NAME[==VERSION]]...
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from pypi_simple import PyPISimple

from cudalock.indexes.pypi.pages import parse_version
from cudalock.indexes.pypi.repository import user_index
from cudalock.manifests import store
from cudalock.manifests.bounds import MeasuredBound
from cudalock.manifests.schema import Manifest, Row

OUTPUT = store.SHIPPED / "bounds.json"
SCHEMA = 2
PYTHON = "3.11"
SOURCE = f"import on linux-64, Python {PYTHON}, by tools/measure_bounds.py"
UV = Path(sys.executable).with_name("uv")
# The search gives up after this many releases have failed for other reasons than the framework.
MOST_UNCLEAR = 5
CHAINED = re.compile(r"\n\n(?:The above exception was|During handling of the above).*\n\n")
FRAME = re.compile(r'^  File "(.*?)".*\n((?:    .*\n)*)', re.MULTILINE)


class Check(Row, frozen=True):
    package: str
    statement: str
    refusal: str = ""


class Framework(Row, frozen=True):
    name: str
    versions: list[str]
    statement: str
    check: list[Check]
    beside: dict[str, list[str]] = msgspec.field(default_factory=dict)


class Checks(Row, frozen=True):
    schema: int
    framework: list[Framework]


class Outcome(NamedTuple):
    verdict: Literal["works", "fails", "unclear", "uninstallable"]
    error: str = ""


class Unproven(Exception):
    """The runs show neither a bound nor that none is needed."""


@cache
def releases(package: str) -> dict[Version, datetime]:
    """Return the upload time of each final release that has a wheel, newest release first."""
    with PyPISimple(user_index(Path.cwd())) as index:
        files = index.get_project_page(package).packages
    found = {
        version: file.upload_time
        for file in files
        if file.package_type == "wheel" and not file.is_yanked and file.upload_time
        if (version := parse_version(file.version or "")) and not version.is_prerelease
    }
    if not found:
        sys.exit(f"The index lists no wheel of {package} with an upload time.")
    return dict(sorted(found.items(), reverse=True))


def one_line(message: str) -> str:
    """Join the lines of an error, and drop the paths and addresses in it."""
    return " ".join(re.sub(r"\(?(?:\w+://|(?<![\w.])/)[\w.-]+[^\s)]*\)?", "", message).split())


def judge(output: str, check: Check, framework: str) -> Outcome:
    """Count a failure only if the package's own code raised it in using the framework."""
    named = re.compile(rf"(?<![\w./-])(py)?{framework}(?![\w-])", re.IGNORECASE)
    error = "It left no traceback."
    blamed = bool(check.refusal) and check.refusal in output
    for traceback in CHAINED.split(output):
        if not (frames := list(FRAME.finditer(traceback))):
            continue
        error = one_line(traceback[frames[-1].end() :])
        modules = re.findall(r"site-packages/(\w+)", " ".join(frame[1] for frame in frames))
        callers = [module for module in modules if module != framework]
        own = callers[-1:] == [check.package.replace("-", "_")]
        # A later exception of the chain only wraps this one, and often hides its message.
        if own and (modules[-1] == framework or named.search(f"{error} {frames[-1][2]}")):
            return Outcome("fails", error)
    return Outcome("fails" if blamed else "unclear", error)


@dataclass
class Environment:
    """This virtual environment holds one version of a framework and one package at a time."""

    folder: Path
    framework: Framework
    version: str

    def call(self, *command: str | Path) -> subprocess.CompletedProcess[str]:
        variables = {
            **os.environ,
            "HF_HUB_OFFLINE": "1",
            "KERAS_HOME": str(self.folder),
            "UV_PYTHON_DOWNLOADS": "never",
            # The cache goes with the environment, or every torch would stay on the disk.
            "UV_CACHE_DIR": str(self.folder / "cache"),
            # Compiling is most of a first import, so bytecode has to outlive a reinstall.
            "PYTHONPYCACHEPREFIX": str(self.folder / "bytecode"),
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPATH": "",
            "VIRTUAL_ENV": str(self.folder / ".venv"),
        }
        return subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True, timeout=1800
        )

    def create(self) -> None:
        """Install the framework, and stop unless it works alone."""
        self.call(UV, "venv", "--python", PYTHON).check_returncode()
        output = self.attempt([], [], self.framework.statement)
        if output != "":
            sys.exit(f"{self.framework.name} {self.version} does not work here.\n{output or ''}")

    def attempt(self, arguments: list[str], bounds: list[str], statement: str) -> str | None:
        """Install and run, and return the error output, which is None if nothing resolves."""
        # torch uses NumPy without declaring it.
        pins = [f"{self.framework.name}=={self.version}", "numpy"]
        for versions, requirements in self.framework.beside.items():
            pins += requirements if self.version in SpecifierSet(versions) else []
        (self.folder / "bounds.txt").write_text("\n".join(bounds))
        # With --exact and --upgrade, nothing depends on what the last attempt left behind.
        options = "--no-build", "--exact", "--upgrade", "--constraints=bounds.txt"
        index = f"--default-index={user_index(Path.cwd())}"
        install = self.call(UV, "pip", "install", index, *options, *arguments, *pins)
        if "No solution found" in install.stderr:
            return None
        if install.returncode:
            sys.exit(install.stderr)
        run = self.call(self.folder / ".venv" / "bin" / "python", "-c", statement)
        return f"Exit status {run.returncode}.\n{run.stderr}" if run.returncode else ""

    def probe(self, check: Check, bounds: list[str], release: Version) -> Outcome:
        """Try a release with the newest dependencies, then if unclear with those of its day."""
        framework = self.framework.name
        day = max(releases(check.package)[release], releases(framework)[Version(self.version)])
        outcome = Outcome("uninstallable")
        for dated in ([], [f"--exclude-newer={day + timedelta(days=7):%Y-%m-%d}"]):
            output = self.attempt([f"{check.package}=={release}", *dated], bounds, check.statement)
            if output is None:
                break
            outcome = judge(output, check, framework) if output else Outcome("works")
            print(f"  {check.package} {release}", *dated, *outcome, flush=True)
            if outcome.verdict != "unclear":
                break
        return outcome


def search(
    versions: list[Version], probe: Callable[[Version], Outcome]
) -> tuple[Version, Version, str] | None:
    """Return the newest release that works, the next one and its error, given the newest first."""
    seen: dict[Version, Outcome] = {}

    def having(verdict: str) -> list[Version]:
        return [version for version in versions if seen.get(version, ("",))[0] == verdict]

    while len(having("unclear")) < MOST_UNCLEAR:
        best = max(having("works"), default=None)
        untried = [v for v in versions if v not in seen and (best is None or v > best)]
        oldest_failure = min((v for v in having("fails") if best is None or v > best), default=None)
        gap = [v for v in untried if oldest_failure is None or v < oldest_failure]
        if gap:
            gallop = min(2 ** len(having("fails")) // 2, len(gap) - 1)
            choice = gap[gallop if best is None else len(gap) // 2]
        elif best is None:
            raise Unproven("no release was seen to work")
        else:
            # Support that broke by accident often returns, so try how the next two series ended.
            ends = {v.release[:2]: v for v in reversed(versions) if v > best}
            if mended := [v for v in list(ends.values())[:2] if v in untried]:
                choice = mended[0]
            elif not (later := [v for v in having("fails") + having("unclear") if v > best]):
                return None
            elif seen[following := min(later)].verdict == "fails":
                return best, following, seen[following].error
            else:
                raise Unproven(f"{best} works, and {following} fails for another reason")
        seen[choice] = probe(choice)
    raise Unproven("too many releases fail for other reasons")


def load() -> list[MeasuredBound]:
    """Return the rows that are saved."""
    if not OUTPUT.exists():
        return []
    return list(msgspec.json.decode(OUTPUT.read_bytes(), type=Manifest[MeasuredBound]).rows)


def save(rows: list[MeasuredBound]) -> None:
    """Write the rows in an order that does not depend on the order of measuring."""
    rows = sorted(
        rows, key=lambda row: (row.package, row.framework, Version(row.framework_version))
    )
    today = datetime.now(UTC).date().isoformat()
    OUTPUT.write_bytes(store.encode(Manifest(SCHEMA, today, (SOURCE,), tuple(rows))))


def measure(environment: Environment, check: Check) -> None:
    """Replace the package's row for this framework version with what the runs show."""
    target = environment.framework.name, environment.version
    rows = load()
    here = [row for row in rows if (row.framework, row.framework_version) == target]
    bounds = [f"{row.package}<={row.newest}" for row in here if row.package != check.package]
    rows = [row for row in rows if row not in here or row.package != check.package]
    # Much older releases predate the framework, and fail because it is too new.
    since = releases(target[0])[Version(target[1])] - timedelta(days=365)
    versions = [version for version, day in releases(check.package).items() if day > since]
    try:
        found = search(versions, partial(environment.probe, check, bounds))
        result = f"up to {found[0]}" if found else "needs no bound"
    except Unproven as reason:
        found, result = None, f"no row, since {reason}"
    if found:
        rows.append(MeasuredBound(check.package, *target, str(found[0]), str(found[1]), found[2]))
    save(rows)
    print(f"{check.package} on {' '.join(target)}: {result}", flush=True)


def main() -> None:
    """Measure the named packages and framework versions, or all of them."""
    frameworks = store.read_curated("bounds-checks", Checks).framework
    packages = sorted({check.package for each in frameworks for check in each.check})
    targets = {f"{each.name}=={v}": (each, v) for each in frameworks for v in each.versions}
    names = [*(each.name for each in frameworks), *targets]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--package", action="append", choices=packages)
    parser.add_argument("--framework", action="append", choices=names)
    chosen = parser.parse_args()
    for target, (framework, version) in targets.items():
        checks = [
            check for check in framework.check if check.package in (chosen.package or packages)
        ]
        if not checks or {target, framework.name}.isdisjoint(chosen.framework or names):
            continue
        with tempfile.TemporaryDirectory(prefix="cudalock-bounds-") as folder:
            environment = Environment(Path(folder), framework, version)
            environment.create()
            for check in checks:
                measure(environment, check)


if __name__ == "__main__":
    main()
