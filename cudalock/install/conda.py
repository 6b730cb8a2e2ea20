"""This module makes the conda packages of a prefix equal to a lock's."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from cudalock.indexes.cache import cache_folder
from cudalock.install.store import Store
from cudalock.lockfile import CondaPackage


class _Installed(msgspec.Struct):
    name: str
    version: str
    build: str
    sha256: str | None = None
    files: list[str] = []


def sync(
    prefix: Path, packages: Sequence[CondaPackage], store: Store
) -> tuple[list[str], list[str]]:
    """Return the names that were installed, and those that were removed."""
    present: dict[str, tuple[_Installed, Path]] = {}
    for path in prefix.glob("conda-meta/*.json"):
        try:
            record = msgspec.json.decode(path.read_bytes(), type=_Installed)
            present[record.name] = record, path
        except msgspec.DecodeError:
            # A run was killed while it wrote this.
            path.unlink()
    kept = set()
    for package in (package for package in packages if package.name in present):
        found, path = present[package.name]
        pin = found.version, found.build, package.sha256 and found.sha256
        if pin != (package.version, package.build, package.sha256):
            continue
        # pip may have removed a package's files to put its own version there.
        telling = (name for name in found.files if name.endswith(("/METADATA", ".so")))
        if all((prefix / name).exists() or (prefix / name).is_symlink() for name in telling):
            kept.add(package.name)
        else:
            path.unlink()
    # A new Python moves the noarch packages, which are then linked from their archives again.
    if "python" in present and "python" not in kept:
        kept -= {package.name for package in packages if package.subdir == "noarch"}
    due = [package for package in packages if package.name not in kept]
    removed = sorted(present.keys() - {package.name for package in packages})
    if due or removed:
        from cudalock.indexes.conda.linking import link

        paths = store.fetch_all(due)
        store.progress(f"Linking {len(due)} conda packages")
        files = {path.resolve(): (p.url, p.sha256) for path, p in zip(paths, due, strict=True)}
        link(prefix, files, kept, cache_folder() / "conda-packages")
    return [package.name for package in due], removed
