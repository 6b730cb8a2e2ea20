"""Findings of the shared rules, worded for someone who has a file and no spec."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from cudalock.findings import Code, Finding
from cudalock.inventory import Inventory

_FEWEST_TO_FOLD = 3
_NEED = re.compile(r" (?:loads|needs) (.*?)(?: [<>=~]|,)")
# On one line, a finding with the second code says all that one with the first would.
_REPEATS = {
    (Code.RELEASE_SKEW, Code.COMPANION_MISMATCH),
    (Code.PTX_ONLY, Code.GPU_UNSUPPORTED),
    (Code.MIXED_CUDA_MAJORS, Code.MIXED_CUDA_MAJORS),
    (Code.DRIVER_TOO_OLD, Code.DRIVER_TOO_OLD),
}
_OR_LOCK = "or lock the file with `cudalock init --from`"


def with_fix(finding: Finding, inventory: Inventory) -> Finding:
    release = inventory.release
    cuda = f"CUDA {release.series}" if release else "one CUDA"
    framework = inventory.catalog.framework_of(finding.package)
    builds = f"`cudalock builds {framework.name if framework else 'FRAMEWORK'}` lists them"
    if finding.code == Code.FILE_COLLISION:
        fix = "Keep one. Where both are installed, remove both and install that one again."
    elif finding.code == Code.MISSING_LIBRARY and "XLA" in finding.message:
        fix = "Add conda's cuda-nvcc or NVIDIA's nvcc wheel, or put a toolkit's ptxas on PATH."
    elif finding.fix:
        return finding
    elif finding.code == Code.MISSING_LIBRARY and "provides" in finding.message:
        fix = f"Add them, by locking again for {inventory.target.platform}, {_OR_LOCK}."
    elif finding.code == Code.MISSING_LIBRARY:
        fix = f"Use the version that {finding.package} needs, or another build: {builds}."
    elif finding.code in (Code.MIXED_CUDA_MAJORS, Code.RELEASE_SKEW) and framework:
        fix = f"Use a build for {cuda}: {builds}."
    elif (
        finding.code in (Code.MIXED_CUDA_MAJORS, Code.RELEASE_SKEW, Code.COMPILER_MISMATCH)
        and release
    ):
        fix = f"Remove it, or use {cuda}'s: `cudalock toolkit {release.version}` lists them."
    elif finding.code in (Code.GPU_UNSUPPORTED, Code.PTX_ONLY):
        fix = f"Use a build that has code for this GPU: {builds}."
    else:
        fix = "Check it once it is installed, with `cudalock doctor`."
    return replace(finding, fix=fix)


def _without_repeats(findings: Iterable[Finding]) -> list[Finding]:
    def repeats(one: Finding, other: Finding) -> bool:
        is_on_its_line = (one.file, one.line) == (other.file, other.line)
        is_about_it = one.code != other.code or one.package in ("", other.package)
        is_as_grave = other.severity in (one.severity, "error")
        return (one.code, other.code) in _REPEATS and is_on_its_line and is_about_it and is_as_grave

    kept = list(findings)
    for finding in list(kept):
        if any(other is not finding and repeats(finding, other) for other in kept):
            kept.remove(finding)
    return kept


def condensed(findings: Iterable[Finding]) -> Iterator[Finding]:
    """A dozen wheels of the wrong CUDA are one fault."""
    groups: dict[tuple[str, ...], list[Finding]] = {}
    for finding in _without_repeats(findings):
        is_alike = finding.package and finding.code != Code.UNCHECKED
        key = finding.code, finding.severity, finding.fix, "" if is_alike else finding.message
        groups.setdefault(key, []).append(finding)
    for first, *others in groups.values():
        names = dict.fromkeys(other.package for other in others if other.package != first.package)
        if not names and first.code == Code.MISSING_LIBRARY:
            needs = (_NEED.search(other.message) for other in others)
            names = dict.fromkeys(need[1] for need in needs if need)
        if len(names) < _FEWEST_TO_FOLD - 1:
            yield from (first, *others)
        else:
            yield replace(first, message=f"{first.message}; likewise {', '.join(names)}")
