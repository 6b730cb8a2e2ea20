"""These rules say whether the files on disk are the ones that the installers recorded."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from cudalock.findings import Code, Finding, error, warning, worded
from cudalock.inventory.prefix.contents import PrefixContents
from cudalock.inventory.prefix.processes import Processes
from cudalock.inventory.records import RecordEntry
from cudalock.linking.elf import Foreign
from cudalock.rules.collisions import collisions
from cudalock.rules.prefix.remedies import Remedies


def _is_as_recorded(path: Path, entry: RecordEntry, *, rehash: bool) -> bool:
    if not path.is_file() or entry.size not in (None, path.stat().st_size):
        return False
    if not rehash or entry.algorithm != "sha256":
        return True
    with path.open("rb") as file:
        return hashlib.file_digest(file, entry.algorithm).hexdigest() == entry.hexadecimal


def overwritten(contents: PrefixContents, remedies: Remedies, *, rehash: bool) -> Iterator[Finding]:
    """Always compare sizes. Compare hashes where two packages list a file, or if asked to."""
    records = {package: found.files for package, found in contents.installed.items()}
    contested = set()
    for clash in collisions(records, contents.cuda_packages):
        contested.update(clash.paths)
        path, pair = clash.paths[0], clash.packages
        intact = (p for p in pair if _is_as_recorded(Path(path), records[p][path], rehash=True))
        on_disk = next(intact, None)
        fix = remedies.keep_one(sorted(pair, key=lambda package: package == on_disk))
        yield clash.finding(on_disk or "neither", fix)
    for package in filter(contents.cuda_packages.__contains__, records):
        paths = [Path(p) for p in contents.installed[package].libraries if p not in contested]
        about = {"package": package, "fix": remedies.install(package, again=True)}
        if gone := [path.name for path in paths if not path.exists()]:
            yield error(Code.MISSING_LIBRARY, "lost", required=gone, **about)
        changed = [
            path.name
            for path in filter(Path.is_file, paths)
            if not _is_as_recorded(path, records[package][str(path)], rehash=rehash)
        ]
        if changed:
            yield warning(Code.FILE_COLLISION, "changed", found=changed, **about)


def unreadable(processes: Processes, remedies: Remedies) -> Iterator[Finding]:
    contents = processes.contents
    for package, found in contents.installed.items():
        errors = {p: processes.unreadable[p] for p in found.libraries if p in processes.unreadable}
        if errors:
            # Debuggers and compilers ship binaries for other machines on purpose.
            is_foreign = all(isinstance(why, Foreign) for why in errors.values())
            is_meant = is_foreign and package not in contents.cuda_packages
            about = {"package": package, "fix": remedies.install(package, again=True)}
            files = [f"{path} {why}" for path, why in errors.items()]
            yield worded(
                "note" if is_meant else "warning",
                Code.UNCHECKED,
                "unread-files",
                files=files,
                **about,
            )


def hidden_packages(contents: PrefixContents) -> Iterator[Finding]:
    names = {package.name for package in contents.cuda_packages}
    for wheel, earlier in contents.installation.hidden:
        if wheel.name in names and not earlier.root.is_relative_to(contents.installation.prefix):
            about = {"package": earlier, "required": wheel.version, "found": earlier.version}
            yield warning(Code.SHADOWED_LIBRARY, "hidden-package", **about)
