"""This module has uv unpack wheels beside a prefix, and then moves their files into it.

So everything is downloaded, and has found room on the disk, before the environment changes.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w
from packaging.utils import parse_wheel_filename

from cudalock.files import sha256_of
from cudalock.indexes.uv import Uv
from cudalock.install import damage
from cudalock.install.journal import STAGING, unlink_borrowed_folder
from cudalock.install.layout import Layout
from cudalock.install.store import Store
from cudalock.inventory.prefix.installed import Installed, read_own_packages
from cudalock.lockfile import PypiPackage

# Smaller files are copied out of uv's cache, so that an edit stays in one environment. Larger ones
# are the frameworks' binaries, which would take gigabytes.
_LARGEST_COPY = 4 << 20
_SEEN_BY_UV = "unpacked-by-uv"
_NOT_IN_THE_CACHE = re.compile(r"Failed to download `([\w.-]+)==")
# uv names one absent wheel at a time. Past this many, its whole cache has most likely gone.
_MOST_PRUNED = 20

Addresses = Mapping[PypiPackage, str]


@dataclass(frozen=True)
class Stager:
    layout: Layout
    uv: Uv
    store: Store
    # A throw-away environment may share every file with uv's cache.
    copies_files: bool = True

    def new_folder(self) -> Path:
        home = self.layout.prefix / STAGING
        home.mkdir(exist_ok=True)
        return Path(tempfile.mkdtemp(dir=home))

    def stage(self, packages: Sequence[PypiPackage]) -> list[Path]:
        """Unpack the locked wheels, and return the folders that hold their files.

        uv fetches what it can, since its cache makes a second environment nearly free. The store
        has the logins and settings that uv lacks, and tells a file that has gone from a sick index.
        """
        cache = self.store.repository.cache
        # Where a server sends no cache headers, one new wheel makes uv download its whole batch.
        seen = {each: url for each in packages if (url := cache.get(_SEEN_BY_UV, each.sha256, str))}
        folders, rest = [], list(packages)
        for is_cached in (True, False):
            addresses: Addresses = seen if is_cached else self.store.public_addresses(rest)
            folder, addresses = self._through_uv(addresses, is_cached=is_cached)
            if folder and (spoiled := self._spoiled(folder)):
                folder, addresses = self._through_uv(_without(addresses, spoiled), is_cached=True)
            if folder is None:
                continue
            if self.copies_files:
                _copy_small_files(folder)
            folders.append(folder)
            rest = [package for package in rest if package not in addresses]
            for package, url in addresses.items():
                if seen.get(package) != url:
                    cache.put(_SEEN_BY_UV, package.sha256, url)
        if rest:
            folders.append(self.stage_files(self.store.fetch_all(rest)))
        return folders

    def stage_files(self, wheels: Sequence[Path]) -> Path:
        """Unpack wheels that are on the disk, through a cache that nothing else will use."""
        folder, cache = self.new_folder(), self.new_folder()
        entries = [_entry(w.name, sha256_of(w), path=str(w.resolve())) for w in wheels]
        self.uv.run(*self._command(entries, folder), "--cache-dir", cache, "--link-mode=hardlink")
        shutil.rmtree(cache)
        _forget_file_times(folder)
        return folder

    def _through_uv(
        self, addresses: Addresses, *, is_cached: bool
    ) -> tuple[Path | None, Addresses]:
        """Unpack wheels by way of uv's cache, and return their folder and which they are."""
        for _ in range(_MOST_PRUNED + 1):
            if not addresses or self.store.is_offline:
                break
            entries = [_entry(each.file, each.sha256, url=url) for each, url in addresses.items()]
            folder = self.new_folder()
            command = self._command(entries, folder)
            # Online, uv downloads a cached file again if its server sent no cache headers.
            done = self.uv.attempt(*command, "--offline")
            if done.returncode and not is_cached:
                done = self.uv.attempt(*command)
            if done.returncode == 0:
                return folder, addresses
            # `uv cache clean NAME` takes one wheel away, and the others are still there.
            pruned = _NOT_IN_THE_CACHE.findall(done.stdout)
            if not (is_cached and pruned):
                break
            addresses = _without(addresses, pruned)
        return None, {}

    def _command(self, entries: list[dict[str, Any]], folder: Path) -> list[str | Path]:
        listing = self.new_folder() / "pylock.toml"
        document = {"lock-version": "1.0", "created-by": "cudalock", "packages": entries}
        listing.write_text(tomli_w.dumps(document), "utf-8")
        where: list[str | Path] = ["--python", self.layout.python, "--prefix", folder]
        return ["pip", "install", *where, "--no-deps", "--preview-features=pylock", "-r", listing]

    def _spoiled(self, folder: Path) -> set[str]:
        """Name the packages that were edited in uv's cache, through another environment's link."""
        packages = read_own_packages(folder)
        shared = damage.shared_files(packages)
        return {package.name for package in packages if _was_edited(package, shared)}


def _without(addresses: Addresses, names: Collection[str]) -> Addresses:
    return {package: url for package, url in addresses.items() if package.name not in names}


def _entry(file_name: str, sha256: str, **source: str) -> dict[str, Any]:
    name, version, *_ = parse_wheel_filename(file_name)
    file = {"name": file_name, "hashes": {"sha256": sha256}, **source}
    return {"name": name, "version": str(version), "wheels": [file]}


def _forget_file_times(folder: Path) -> None:
    """Remove uv's note of when a wheel was saved, so that every route gives the same files."""
    for note in folder.glob("**/site-packages/*.dist-info/uv_cache.json"):
        record, row = note.with_name("RECORD"), f"{note.parent.name}/{note.name},".encode()
        rows = record.read_bytes().splitlines(keepends=True)
        record.write_bytes(b"".join(each for each in rows if not each.startswith(row)))
        note.unlink()


def _was_edited(package: Installed, shared: set[str]) -> bool:
    """Hash the files that are newer than the wheel's metadata, which is unpacked about last."""
    unpacked_at = package.record.with_name("WHEEL").stat().st_mtime_ns
    for path, entry in package.files.items():
        if path in shared or path.endswith(".pyc"):
            continue
        try:
            status = os.lstat(path)
        except FileNotFoundError:
            return True
        # A copy from a cache on another disk has lost its time.
        may_differ = status.st_nlink == 1 or status.st_mtime_ns > unpacked_at
        if may_differ and not damage.has_hash(path, entry):
            return True
    return False


def _copy_small_files(folder: Path) -> None:
    spare = folder / ".copy"
    for path in _files_in(folder):
        status = os.lstat(path)
        is_shared = status.st_nlink > 1 or Path(path).is_symlink()
        if is_shared and Path(path).stat().st_size <= _LARGEST_COPY:
            shutil.copy2(path, spare)
            spare.replace(path)


def _files_in(folder: Path) -> list[str]:
    found = []
    for parent, folders, names in os.walk(folder):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        found += [f"{parent}{os.sep}{name}" for name in (*names, *links)]
    return found


def destinations(folder: Path, prefix: Path) -> dict[str, str]:
    """Return where in the prefix each staged file belongs."""
    paths = [path for path in _files_in(folder) if path != str(folder / ".lock")]
    return {path: f"{prefix}{path.removeprefix(str(folder))}" for path in paths}


def move_into(prefix: Path, moves: dict[str, str]) -> None:
    for folder in sorted({Path(destination).parent for destination in moves.values()}):
        unlink_borrowed_folder(prefix, folder)
        folder.mkdir(parents=True, exist_ok=True)
    for path, destination in moves.items():
        shutil.move(path, destination)
