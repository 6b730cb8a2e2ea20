"""Resolve real projects' requirements with cudalock and uv, and report where cudalock is worse.

Each FOLDER/*.txt has one requirement a line, and may begin with `# python 3.X`. Nothing is built: a
package that has no wheel is left out for both tools. uv is held to cudalock's CUDA packages and to
the bounds that the manifests add, so that a pin which is still older than uv's has no CUDA cause.
A bound on a framework under a package's extra is such a cause too, if uv confirms it.

Where two packages conflict, either may step back. So uv is asked a second time, with none of its
pins allowed below cudalock's. A pin that is older than uv's even then is a fault; the others are
the price of a newer pin elsewhere, and are counted apart.

    python -m benchmarks.against_uv [--no-read-binaries] FOLDER [NAME ...]
"""

import argparse
import json
import re
import subprocess
import sys
import time
from collections import Counter
from itertools import product
from pathlib import Path

import tomli_w
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from benchmarks.tools import PYTHON, TOOLS, VARIABLES, WORK
from cudalock.indexes.pypi.repository import open_repository, user_index
from cudalock.indexes.pypi.versions import file_version
from cudalock.linking.extension_rows import extensions_of
from cudalock.lockfile import read_lock
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.proofs import proven_requirements

CUTOFF = "2026-12-24T00:00:00Z"
GLIBC = "2.35"
CATALOG = Catalog()


def run(folder, *command):
    return subprocess.run(command, cwd=folder, env=VARIABLES, capture_output=True, text=True)


def cudalock(folder, python, requirements, excluded, options):
    """Return the locked environment or None, the findings, and the packages that have no wheel."""
    spec = {"python": python, "exclude-newer": CUTOFF, "machine": {"glibc": GLIBC}}
    spec |= {"packages": requirements, "exclude": sorted(excluded)}
    (folder / "spec.toml").write_text(tomli_w.dumps(spec))
    (folder / "lock" / "cudalock.lock").unlink(missing_ok=True)
    done = run(folder, TOOLS / "cudalock", "resolve", "--json", *options)
    if done.returncode not in (0, 1) or not done.stdout:
        sys.exit(f"cudalock failed in {folder}: {done.stdout}{done.stderr}")
    findings = json.loads(done.stdout)["findings"]
    if done.returncode:
        unknown = [f for f in findings if f["code"] == "unknown-metadata"]
        return (
            None,
            findings,
            {Requirement(f.get("required") or f["package"]).name for f in unknown},
        )
    (locked,) = read_lock(folder / "lock").environments
    return locked, findings, {p.name for p in locked.pypi if not p.file.endswith(".whl")}


def uv(folder, python, requirements, excluded, constraints=()):
    """Return uv's pins, or None if it has no solution."""
    files = {"requirements.in": requirements, "excludes.txt": excluded, "limits.txt": constraints}
    for name, lines in files.items():
        (folder / name).write_text("\n".join(lines))
    done = run(
        folder,
        *(TOOLS / "uv", "pip", "compile", "requirements.in", "-c", "limits.txt", "--no-build"),
        *("--excludes=excludes.txt", f"--exclude-newer={CUTOFF}", f"--python={sys.executable}"),
        f"--python-version={python}",
        f"--python-platform=x86_64-manylinux_{GLIBC.replace('.', '_')}",
    )
    (folder / "uv.txt").write_text(done.stdout)
    (folder / "uv.log").write_text(done.stderr)
    return None if done.returncode else dict(re.findall(r"(?m)^([\w-]+)==(\S+)", done.stdout))


def cuda_limits(locked):
    asked = " ".join(locked.inputs["packages"])
    versions = {package.name: Version(package.version) for package in locked.pypi}
    for package in locked.pypi:
        name = package.name
        is_cuda = name == "cuda-toolkit" or name in CATALOG.naming.follow_major
        is_on_gpu = CATALOG.framework_of(name) and (package.in_stack or f"{name}[" in asked)
        if is_cuda or is_on_gpu or CATALOG.wheel_major(name) or extensions_of(CATALOG).rows(name):
            yield f"{name}=={package.version}"
        for need in proven_requirements(CATALOG).get(name, ()):
            other = versions.get(need.name)
            if need.last_without and other and other not in SpecifierSet(need.specifier):
                yield f"{name}<={need.last_without}"
            elif need.binds(name, package.version):
                yield need.name + need.specifier
        for limit in CATALOG.limits(name, package.version, locked.target.platform):
            if limit.requires:
                yield limit.requires
    # These are the wheels of other CUDA majors.
    major = int(locked.cuda.partition(".")[0] or 0)
    yield from (f"{n}<0" for n in locked.bans if CATALOG.wheel_major(n) not in (None, major))


def limits_under_extras(folder, python, locked, theirs, excluded):
    """Yield a cap for each package whose later releases exclude the framework under its extra."""
    frameworks = [package for package in locked.pypi if package.name in CATALOG.frameworks]
    for package, framework in product(locked.pypi, frameworks):
        name, pin = package.name, f"{framework.name}=={framework.version}"
        if Version(package.version) < Version(theirs.get(name, package.version)):
            later = f">{package.version},<={theirs[name]}"
            asked = f"{name}[{framework.name}]{later}", name + later
            with_extra, without = (uv(folder, python, [each, pin], excluded) for each in asked)
            if without and not with_extra:
                yield f"{name}<={package.version}"


def installs_on(python, name, version):
    """uv ignores a cap in Requires-Python, and pip refuses such a file."""
    with open_repository() as repository:
        files = repository.files(repository.http.register(user_index(Path.cwd())), name)
    own = (file for file in files if file_version(name, file) == version)
    return any(python in SpecifierSet(file.requires_python) for file in own)


def older_pins(locked, theirs):
    ours = {package.name: Version(package.version) for package in locked.pypi}
    return [
        f"{name} {ours[name]} < {version}"
        for name, version in theirs.items()
        if name in ours and ours[name] < Version(version)
        if installs_on(locked.target.python, name, Version(version))
    ]


def compare(path, options):
    """Return what went wrong or was traded, by kind, and a remark."""
    text, folder = path.read_text(), WORK / "against-uv" / path.stem
    folder.mkdir(parents=True, exist_ok=True)
    # With no patch release named, cudalock would honour `!=3.9.0` and uv would not.
    python = next(iter(re.findall(r"^# python (\S+)", text)), PYTHON) + ".9"
    listed = [Requirement(line) for line in text.splitlines() if line and line[0] != "#"]
    # A spec's list has no order, so uv gets the one that cudalock uses.
    listed.sort(key=lambda requirement: canonicalize_name(requirement.name))
    excluded = set()
    while True:
        requirements = [str(r) for r in listed if canonicalize_name(r.name) not in excluded]
        started = time.perf_counter()
        locked, findings, sources = cudalock(folder, python, requirements, excluded, options)
        seconds = f"{time.perf_counter() - started:.0f} s"
        # A refusal does not say which packages lack a wheel, and uv must not fail for that alone.
        if locked is None and uv(folder, python, requirements, excluded) is None:
            log = (folder / "uv.log").read_text()
            sources |= set(re.findall(r"Wheels are required for `([\w-]+)`", log))
        if sources <= excluded:
            break
        excluded |= sources
    if locked is None:
        cause = f"refused in {seconds}: {findings[0]['message'][:200]}"
        if uv(folder, python, requirements, excluded) is None:
            return {}, f"uv has no solution either; {cause}"
        check = run(folder, TOOLS / "cudalock", "check", "uv.txt", f"--python={python}", "--json")
        errors = {
            f["code"] for f in json.loads(check.stdout)["findings"] if f["severity"] == "error"
        }
        verdict = f"uv's answer has {', '.join(sorted(errors)) or 'no error'}; {cause}"
        return {"refused": int(not errors)}, verdict
    limits, remark = list(cuda_limits(locked)), f"{len(locked.pypi)} packages in {seconds}"
    theirs = uv(folder, python, requirements, excluded, limits)
    if theirs is None:
        return {"not compared": 1}, f"{remark}; uv has no solution on the same CUDA"
    if caps := list(limits_under_extras(folder, python, locked, theirs, excluded)):
        limits, remark = limits + caps, f"{remark}; extras hold {', '.join(caps)}"
        theirs = uv(folder, python, requirements, excluded, limits) or theirs
    if not (older := older_pins(locked, theirs)):
        return {}, remark
    newer = [p for p in locked.pypi if Version(p.version) > Version(theirs.get(p.name, p.version))]
    floors = [f"{package.name}>={package.version}" for package in locked.pypi]
    faults = older_pins(
        locked, uv(folder, python, requirements, excluded, limits + floors) or theirs
    )
    gains = [f"{p.name} {p.version} > {theirs[p.name]}" for p in newer]
    counts = {"older": len(faults), "traded": len(set(older) - set(faults))}
    return counts, "; ".join([remark, *dict.fromkeys(older + faults), *gains])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    flag = "--no-read-binaries"
    parser.add_argument(flag, dest="options", action="append_const", const=flag, default=[])
    given = parser.parse_args()
    paths = [p for p in sorted(given.folder.glob("*.txt")) if p.stem in (given.names or [p.stem])]
    totals = Counter()
    for path in paths:
        counts, remark = compare(path, given.options)
        totals.update(counts)
        kinds = [kind for kind in counts if counts[kind]]
        print(f"{', '.join(kinds) or 'ok':8} {path.stem}: {remark}", flush=True)
    print(
        f"{len(paths)} projects, {totals['not compared']} not compared: "
        f"{totals['older']} pins older than uv's, {totals['traded']} more traded for newer ones, "
        f"{totals['refused']} sound answers refused"
    )
    return int(totals["older"] + totals["refused"] > 0 or not paths)


if __name__ == "__main__":
    sys.exit(main())
