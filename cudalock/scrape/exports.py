"""This module scrapes what each release of a framework, and of the driver, exports."""

import base64
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from msgspec.structs import replace
from packaging.version import Version

from cudalock.files import taking_turns, write_atomically
from cudalock.indexes.conda.records import Record
from cudalock.indexes.pypi.pages import File
from cudalock.linking import binaries, deriving, export_rows
from cudalock.linking.binaries import Binary
from cudalock.linking.export_rows import DRIVERS, EXPORTS, DriverRow, ExportRow
from cudalock.linking.symbol_hashes import CXX11_ABI, hash_of, packed, unpacked
from cudalock.manifests import link_names, saving, store
from cudalock.manifests.link_names import HostFramework
from cudalock.manifests.symbol_lists import NewPieces
from cudalock.scrape.refresh import Reading, Refresh, hashes_of
from cudalock.scrape.wheel_lists import compiled_releases

# NVIDIA's stubs of the driver's libraries list what the driver of each release exports.
_DRIVER_STUBS = {"libcuda": "cuda-driver-dev_linux-64", "libnvidia-ml": "cuda-nvml-dev"}


def export_readings(refresh: Refresh) -> Iterator[Reading]:
    for host in link_names.conventions().hosts:
        if refresh.wants(host.framework):
            yield from refresh.listed(f"PyPI {host.framework}", _frameworks(refresh, host))
    for library, name in _DRIVER_STUBS.items():
        if refresh.wants(name):
            yield from refresh.listed(f"conda {name}", _drivers(refresh, library, name))


def _frameworks(refresh: Refresh, host: HostFramework) -> Iterator[Reading]:
    def read(label: str, row: ExportRow, file: File) -> int:
        found = _binaries(refresh, label, file, host.linked_files or host.files)
        if not found:
            return 0
        symbols = deriving.framework_exports(found)
        row = replace(row, has_cxx11_abi=any(CXX11_ABI in symbol for symbol in symbols))
        return add_release(refresh.folder, row, set(map(hash_of, symbols)))

    name = host.framework
    oldest = Version(refresh.catalog.frameworks[name].since)
    for release in compiled_releases(refresh.wheels(name)):
        row = ExportRow(name, str(release.version), release.platform, hashes_of(release.files))
        if release.version >= oldest and refresh.is_due(EXPORTS, row):
            label = f"{name} {release.version} for {release.platform}"
            yield Reading(label, release.file.size, partial(read, label, row, release.file))


def _drivers(refresh: Refresh, library: str, name: str) -> Iterator[Reading]:
    def read(label: str, row: DriverRow, record: Record) -> int:
        for binary in _binaries(refresh, label, record, ".*"):
            if link_names.stem(binary.name) == library:
                symbols = NewPieces()
                row = replace(row, exports=symbols.ids(library, binary.exported))
                return refresh.save(DRIVERS, [row], symbols)
        return 0

    records = sorted(refresh.records(name, "linux-64"), key=lambda record: record.url)
    for record in {record.version: record for record in records}.values():
        row = DriverRow(library, record.version, hashes_of([record]), "")
        if refresh.is_due(DRIVERS, row):
            label = f"{name} {record.version}"
            yield Reading(label, record.size, partial(read, label, row, record))


def _binaries(refresh: Refresh, label: str, file: File | Record, only: str) -> list[Binary]:
    """Return none of a package that cannot be read in full, which so stays unknown."""
    contents = binaries.stream(refresh.repository.http, file.url, only)
    for path, why in contents.damaged.items():
        refresh.leave_unread(label, f"{path} {why}")
    return [] if contents.damaged else contents.binaries


def add_release(folder: Path, new: ExportRow, hashes: set[int]) -> int:
    """Save a release's exports, in place of any row about the same files. Count it if it is new."""
    path = EXPORTS.path(folder, new.package)
    with taking_turns(folder):
        old = store.read_rows(path, ExportRow) if path.exists() else []
        rows = saving.in_order(EXPORTS, [new, *old])
        exports = {new: hashes}
        own = [row for row in rows if row.platform == new.platform]
        if old:
            exports |= _exports_beside(path, new, own)
        stored, files = as_differences(own, exports)
        rows = [stored.get(row, row) for row in rows]
        contents = {path.with_suffix("") / f"{name}.txt": text for name, text in files.items()}
        write_atomically(contents | {path: saving.encode_rows(rows)})
        for name in {row.changes for row in old} - {"", *(row.changes for row in rows)}:
            (path.with_suffix("") / f"{name}.txt").unlink(missing_ok=True)
    return int(rows != old)


def _exports_beside(path: Path, new: ExportRow, rows: list[ExportRow]) -> dict[ExportRow, set[int]]:
    """Return the exports of the rows on each side of the new one. No other row's place changes."""
    if new not in rows:
        return {}
    at = rows.index(new)
    neighbours = rows[max(0, at - 1) : at] + rows[at + 1 : at + 2]
    found, exports = {}, set[int]()
    for row in export_rows.rows_in_turn(path, new.platform):
        exports ^= set(unpacked(export_rows.read_changes(path.with_suffix(""), row.changes)))
        if row in neighbours:
            found[row] = set(exports)
    return found


def as_differences(
    rows: list[ExportRow], exports: dict[ExportRow, set[int]]
) -> tuple[dict[ExportRow, ExportRow], dict[str, bytes]]:
    """Return the stored form of each row whose own and previous exports are given, and its file."""
    stored, files = {}, {}
    for before, row in zip([None, *rows], rows, strict=False):
        if row not in exports or (before and before not in exports):
            continue
        previous = exports[before] if before else set()
        changes = packed(exports[row] ^ previous)
        name = export_rows.name_of_changes(changes)
        stored[row] = replace(
            row,
            after=before.version if before else "",
            added=len(exports[row] - previous),
            removed=len(previous - exports[row]),
            changes=name,
        )
        if changes:
            files[name] = base64.encodebytes(changes)
    return stored, files
