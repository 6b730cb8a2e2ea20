"""Resolve every framework release in the manifests against every CUDA series, on linux-64.

Each outcome must be a lock that uv finds consistent and complete, or a refusal with a cause.
Refusals' checked fixes are left out: each is a resolve that the sweep makes anyway.

    python -m benchmarks.sweep [FRAMEWORK...]
"""

import re
import subprocess
import sys
import traceback
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from benchmarks.tools import TOOLS, VARIABLES
from cudalock.errors import Unsatisfiable
from cudalock.formats import write
from cudalock.indexes.pypi.repository import Repository, open_repository, user_index
from cudalock.lockfile import Environment
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import Build
from cudalock.resolve.context import Budget, Context
from cudalock.resolve.explanations import refusal
from cudalock.resolve.record.assemble import assemble
from cudalock.resolve.relaxing import best_outcome
from cudalock.spec import parse_spec

GLIBC = "2.35"
USUAL_PYTHON = 11


def python_for(repository: Repository, index: str, build: Build) -> str:
    names = " ".join(file.name for file in repository.files(index, build.package))
    pattern = rf"-{re.escape(build.version)}-(?:\d+-)?cp3(\d+)-cp3\d+m?-manylinux\S*x86_64"
    minors = sorted(map(int, re.findall(pattern, names))) or [USUAL_PYTHON]
    return f"3.{min(minors, key=lambda minor: abs(minor - USUAL_PYTHON))}"


def specs(catalog: Catalog, repository: Repository, index: str, name: str) -> Iterator[str]:
    framework = catalog.frameworks[name]
    builds = [b for b in catalog.builds_of(framework, "linux-64") if b.index == "pypi"]
    for version, build in {build.version: build for build in builds}.items():
        # Numba's CUDA target is a package with versions of its own.
        wanted = f'framework = "{name}=={version}"'
        if framework.adds:
            wanted = f'framework = "{name}"\npackages = "{build.package}=={version}"'
        python = python_for(repository, index, build)
        for series in dict.fromkeys(release.series for release in catalog.releases):
            yield f'python = "{python}"\n{wanted}\ncuda = "{series}"\nmachine.glibc = "{GLIBC}"'


@cache
def uv_agrees(pins: frozenset[str], python: str) -> bool:
    command = [
        *(
            str(TOOLS / "uv"),
            "pip",
            "compile",
            "-",
            "--no-build",
            "--no-header",
            "--no-annotate",
            f"--python={sys.executable}",
        ),
        *(
            f"--python-version={python}",
            f"--python-platform=x86_64-manylinux_{GLIBC.replace('.', '_')}",
        ),
    ]
    for options in (["--offline"], []):
        done = subprocess.run(
            command + options, input="\n".join(pins), env=VARIABLES, capture_output=True, text=True
        )
        if done.returncode == 0:
            return set(done.stdout.split()) == pins
    return False


def judged(environment: Environment) -> str:
    write.render(environment)
    if not all(package.file.endswith(".whl") for package in environment.pypi):
        return "locked, with a source release that uv would have to build"
    pins = frozenset(f"{package.name}=={package.version}" for package in environment.pypi)
    return "locked" if uv_agrees(pins, environment.target.python) else "FAILED: uv disagrees"


def outcome(context: Context) -> str:
    try:
        found = best_outcome(context)
        if found.attempt:
            return judged(assemble(found.attempt))
        causes = refusal.explain(found.search)
    except Unsatisfiable as error:
        causes = list(error.findings)
    return f"refused: {causes[0].code}" if causes else "FAILED: no cause"


def main(names: list[str]) -> int:
    catalog, total = Catalog(), Counter[str]()
    for name in names or catalog.frameworks:
        counts = Counter[str]()
        with open_repository() as repository:
            index = repository.http.register(user_index(Path.cwd())).rstrip("/")
            for text in specs(catalog, repository, index, name):
                (spec,) = parse_spec(text, catalog)
                try:
                    result = outcome(Context(spec, catalog, repository, index, Budget(180), str))
                except Exception:
                    traceback.print_exc()
                    result = "FAILED: crash"
                counts[result] += 1
                if result.startswith("FAILED"):
                    print(result, repr(text), flush=True)
        print(name, dict(counts), flush=True)
        total += counts
    print(
        f"{total.total()} specs:", *(f"{n:7} {what}" for what, n in total.most_common()), sep="\n"
    )
    return any(result.startswith("FAILED") for result in total)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
