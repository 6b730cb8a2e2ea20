"""Resolve real projects' requirements with cudalock and uv, and report where cudalock is worse.

Each FOLDER/*.txt has one requirement a line, and may begin with `# python 3.X`. Nothing is built: a
package that has no wheel is left out for both tools. uv is held to cudalock's CUDA packages and to
the bounds that the manifests add, so that a pin which is still older than uv's has no CUDA cause.

    python -m benchmarks.against_uv FOLDER [NAME ...]
"""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import tomli_w
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from benchmarks.tools import PYTHON, TOOLS, VARIABLES, WORK
from cudalock.lockfile import read_lock
from cudalock.manifests.catalog import Catalog

CUTOFF = "2026-12-24T00:00:00Z"
GLIBC = "2.35"
CATALOG = Catalog()


def run(folder, *command):
    return subprocess.run(command, cwd=folder, env=VARIABLES, capture_output=True, text=True)


def cudalock(folder, python, requirements, excluded):
    """Return the locked environment or None, the findings, and the packages that have no wheel."""
    spec = {"python": python, "exclude-newer": CUTOFF, "machine": {"glibc": GLIBC}}
    spec |= {"packages": requirements, "exclude": sorted(excluded)}
    (folder / "spec.toml").write_text(tomli_w.dumps(spec))
    (folder / "lock" / "cudalock.lock").unlink(missing_ok=True)
    done = run(folder, TOOLS / "cudalock", "resolve", "--json")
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
    return None if done.returncode else dict(re.findall(r"(?m)^([\w-]+)==(\S+)", done.stdout))


def cuda_limits(locked):
    asked = " ".join(locked.inputs["packages"])
    for package in locked.pypi:
        name = package.name
        is_cuda = name == "cuda-toolkit" or name in CATALOG.naming.follow_major
        is_on_gpu = CATALOG.framework_of(name) and (package.in_stack or f"{name}[" in asked)
        if is_cuda or is_on_gpu or CATALOG.wheel_major(name):
            yield f"{name}=={package.version}"
        for limit in CATALOG.limits(name, package.version, locked.target.platform):
            if limit.requires:
                yield limit.requires
    # These are the wheels of other CUDA majors.
    major = int(locked.cuda.partition(".")[0] or 0)
    yield from (f"{n}<0" for n in locked.bans if CATALOG.wheel_major(n) not in (None, major))


def compare(path):
    """Return the pins that are older than uv's, whether a sound answer was refused, and why."""
    text, folder = path.read_text(), WORK / "against-uv" / path.stem
    folder.mkdir(parents=True, exist_ok=True)
    python = next(iter(re.findall(r"^# python (\S+)", text)), PYTHON)
    listed = [Requirement(line) for line in text.splitlines() if line and line[0] != "#"]
    # A spec's list has no order, so uv gets the one that cudalock uses.
    listed.sort(key=lambda requirement: canonicalize_name(requirement.name))
    excluded = set()
    while True:
        requirements = [str(r) for r in listed if canonicalize_name(r.name) not in excluded]
        started = time.perf_counter()
        locked, findings, sources = cudalock(folder, python, requirements, excluded)
        seconds = f"{time.perf_counter() - started:.0f} s"
        if sources <= excluded:
            break
        excluded |= sources
    if locked is None:
        cause = f"refused in {seconds}: {findings[0]['message'][:200]}"
        if uv(folder, python, requirements, excluded) is None:
            return [], False, f"uv has no solution either; {cause}"
        check = run(folder, TOOLS / "cudalock", "check", "uv.txt", f"--python={python}", "--json")
        errors = {
            f["code"] for f in json.loads(check.stdout)["findings"] if f["severity"] == "error"
        }
        return [], not errors, f"uv's answer has {', '.join(sorted(errors)) or 'no error'}; {cause}"
    theirs = uv(folder, python, requirements, excluded, list(cuda_limits(locked)))
    if theirs is None:
        return [], False, f"locked in {seconds}; uv has no solution on the same CUDA"
    pairs = [
        (p.name, Version(p.version), Version(theirs[p.name]))
        for p in locked.pypi
        if p.name in theirs
    ]
    older = [f"{name} {ours} < {other}" for name, ours, other in pairs if ours < other]
    newer = [f"{name} {ours} > {other}" for name, ours, other in pairs if ours > other]
    return older, False, "; ".join([f"{len(locked.pypi)} packages in {seconds}", *older, *newer])


def main(folder, *names):
    paths = [p for p in sorted(Path(folder).glob("*.txt")) if not names or p.stem in names]
    older = refusals = 0
    for path in paths:
        pins, is_refused, remark = compare(path)
        older, refusals = older + len(pins), refusals + is_refused
        print(f"{'WORSE' if pins or is_refused else 'ok   '} {path.stem}: {remark}", flush=True)
    print(f"{len(paths)} projects: {older} pins older than uv's, {refusals} sound answers refused")
    return int(older + refusals > 0 or not paths)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
