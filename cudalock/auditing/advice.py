"""Findings of the shared rules, worded for someone who has a file and no spec."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from cudalock.inventory import Inventory
from cudalock.model import Finding

_MOST_ALIKE = 3
_OR_LOCK = "or lock the file with `cudalock init --from`"


def with_fix(finding: Finding, inventory: Inventory) -> Finding:
    release = inventory.release
    cuda = f"CUDA {release.series}" if release else "one CUDA"
    framework = inventory.catalog.framework_of(finding.package)
    builds = f"`cudalock builds {framework.name if framework else 'FRAMEWORK'}` lists them"
    if finding.code == "file-collision":
        fix = "Keep one. Where both are installed, remove both and install that one again."
    elif finding.code == "missing-library" and "XLA" in finding.message:
        fix = "Add conda's cuda-nvcc or NVIDIA's nvcc wheel, or put a toolkit's ptxas on PATH."
    elif finding.fix:
        return finding
    elif finding.code == "missing-library" and "provides" in finding.message:
        fix = f"Add them, by locking again for {inventory.target.platform}, {_OR_LOCK}."
    elif finding.code == "missing-library":
        fix = f"Use the version that {finding.package} needs, or another build: {builds}."
    elif finding.code in ("mixed-cuda-majors", "release-skew") and framework:
        fix = f"Use a build for {cuda}: {builds}."
    elif finding.code in ("mixed-cuda-majors", "release-skew", "compiler-mismatch") and release:
        fix = f"Remove it, or use {cuda}'s: `cudalock toolkit {release.version}` lists them."
    elif finding.code in ("gpu-unsupported", "ptx-only"):
        fix = f"Use a build that has code for this GPU: {builds}."
    else:
        fix = "Check it once it is installed, with `cudalock doctor`."
    return replace(finding, fix=fix)


def condensed(findings: Iterable[Finding]) -> Iterator[Finding]:
    """A dozen wheels of the wrong CUDA are one fault."""
    groups: dict[tuple[str, ...], list[Finding]] = {}
    for finding in findings:
        is_alike = finding.package and finding.code != "unchecked"
        key = finding.code, finding.severity, finding.fix, "" if is_alike else finding.message
        groups.setdefault(key, []).append(finding)
    for first, *others in groups.values():
        names = dict.fromkeys(other.package for other in others if other.package != first.package)
        if len(names) < _MOST_ALIKE:
            yield from (first, *others)
        else:
            yield replace(first, message=f"{first.message}; likewise {', '.join(names)}")
