"""Whether the files on disk are the ones that the installers recorded."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from cudalock.binaries.elf import Foreign
from cudalock.doctor.processes import Processes
from cudalock.doctor.remedies import Remedies
from cudalock.findings import Code, Finding, Severity
from cudalock.inventory.prefix.stack import Stack
from cudalock.rules.breaks import some
from cudalock.rules.collisions import Claim, collisions


def _is_as_claimed(path: Path, claim: Claim, *, rehash: bool) -> bool:
    if claim.size is not None and path.stat().st_size != claim.size:
        return False
    if not rehash or claim.algorithm != "sha256":
        return True
    with path.open("rb") as file:
        return hashlib.file_digest(file, claim.algorithm).hexdigest() == claim.hexadecimal


def overwritten(stack: Stack, remedies: Remedies, *, rehash: bool) -> Iterator[Finding]:
    """Sizes are compared always. Hashes are where two packages claim a file, or if asked."""
    claims = {package: found.files for package, found in stack.installed.items()}
    contested = set()
    for clash in collisions(claims, stack.cuda_packages):
        contested.update(clash.paths)
        path, pair = Path(clash.paths[0]), (clash.first, clash.second)
        holders = (p for p in pair if _is_as_claimed(path, claims[p][str(path)], rehash=True))
        holder = next(holders, None) if path.is_file() else None
        message = f"{clash}; the one on disk is from {holder or 'neither'}"
        fix = remedies.keep_one(sorted(pair, key=lambda package: package == holder))
        yield Finding(Code.FILE_COLLISION, clash.severity, message, fix, clash.first.name)
    for package in filter(stack.cuda_packages.__contains__, claims):
        paths = [Path(path) for path in stack.installed[package].libraries if path not in contested]
        fix = remedies.install(package, again=True)
        if gone := [path.name for path in paths if not path.exists()]:
            message = (
                f"{package} has lost {some(gone)}, as when a package that shared them is removed"
            )
            yield Finding(Code.MISSING_LIBRARY, "error", message, fix, package.name)
        changed = [
            path.name
            for path in filter(Path.is_file, paths)
            if not _is_as_claimed(path, claims[package][str(path)], rehash=rehash)
        ]
        if changed:
            message = f"{some(changed)} on disk is not what {package} installed"
            yield Finding(Code.FILE_COLLISION, "warning", message, fix, package.name)


def unreadable(processes: Processes, remedies: Remedies) -> Iterator[Finding]:
    stack = processes.stack
    for package, found in stack.installed.items():
        errors = {p: processes.unreadable[p] for p in found.libraries if p in processes.unreadable}
        if errors:
            # Debuggers and compilers ship binaries for other machines on purpose.
            is_meant = all(isinstance(error, Foreign) for error in errors.values())
            is_meant = is_meant and package not in stack.cuda_packages
            severity: Severity = "note" if is_meant else "warning"
            files = some(f"{path} {error}" for path, error in errors.items())
            fix = remedies.install(package, again=True)
            yield Finding(
                Code.UNCHECKED, severity, f"{package} was not checked: {files}", fix, package.name
            )


def hidden_packages(stack: Stack) -> Iterator[Finding]:
    names = {package.name for package in stack.cuda_packages}
    for wheel, earlier in stack.installation.hidden:
        if wheel.name in names and not earlier.root.is_relative_to(stack.installation.prefix):
            message = (
                f"{earlier.name} {earlier.version} in {earlier.root} is imported "
                f"in place of the environment's {wheel.version}"
            )
            fix = "export PYTHONNOUSERSITE=1; unset PYTHONPATH"
            yield Finding(Code.SHADOWED_LIBRARY, "warning", message, fix, wheel.name)
