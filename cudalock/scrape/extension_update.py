"""This module refreshes extensions.json and exports.json."""

import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace
from packaging.version import Version

from cudalock.classify.tags import is_cuda_variant
from cudalock.errors import CudalockError
from cudalock.files import write_atomically
from cudalock.findings import Code, Finding, warning
from cudalock.indexes.conda.channels import Channels
from cudalock.indexes.conda.records import Record
from cudalock.indexes.pypi.pages import File
from cudalock.indexes.pypi.repository import Repository
from cudalock.linking import binaries, deriving, export_rows, extension_rows
from cudalock.linking.binaries import Contents
from cudalock.linking.export_rows import ExportManifest
from cudalock.linking.extension_rows import ExtensionManifest, ExtensionRow, extensions_of
from cudalock.linking.facts import OTHER_LIBRARIES, Needs
from cudalock.linking.sources import Artifact, FactSources
from cudalock.linking.spans import SymbolTables
from cudalock.linking.symbol_hashes import CXX11_ABI, ExportingRelease, packed
from cudalock.manifests import extensions, link_names
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import SCHEMA
from cudalock.model import LINUX, Ecosystem, Target, numbers, series_of
from cudalock.scrape.link_sources import hashes_of, recency
from cudalock.scrape.update import source_failed
from cudalock.scrape.wheel_lists import wheels_by_release

_WORKERS = 4
_YEARS_READ = 3
# NVIDIA's stubs of the driver's libraries list what the driver of each release exports.
_DRIVER_STUBS = {"libcuda": "cuda-driver-dev_linux-64", "libnvidia-ml": "cuda-nvml-dev"}


@dataclass(frozen=True)
class _Artifact:
    name: str
    version: str
    platform: str
    hashes: str
    file: File | Record

    def __str__(self) -> str:
        return f"{self.name} {self.version} for {self.platform}"


class ExtensionUpdate:
    def __init__(
        self,
        folder: Path,
        repository: Repository,
        index: str,
        channel: str,
        progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._folder, self._repository, self._progress = folder, repository, progress
        self._index, self._channel, self._catalog = index, channel, Catalog(folder)
        self._date = datetime.now(UTC).date().isoformat()
        self.findings: list[Finding] = []

    def run(self, only: Collection[str] = (), *, rescan: bool = False) -> int:
        """Read what the manifests lack, saving after each package. Return how many were read."""
        known, old, count = extensions.conventions(), extensions_of(self._catalog), 0
        names = [
            *known.packages,
            *known.every_release,
            *known.plain,
            *(f"conda {name}" for name in known.conda_packages),
        ]
        tables = SymbolTables({} if rescan and not only else old.manifest.symbols)
        packages = {} if rescan and not only else dict(old.manifest.packages)
        self._save_exports(only)
        for name in [n for n in only if n not in self._hosts] if only else names:
            rows = {_order(row): row for row in ([] if rescan else old.rows(name))}
            described = {(row.platform, row.hashes) for row in rows.values()}
            due = [a for a in self._listed(name) if (a.platform, a.hashes) not in described]
            for row in filter(None, self._repository.map(self._row, due, workers=_WORKERS)):
                rows[_order(row)] = _stored(row, tables)
                count += 1
            if rows:
                ordered = sorted(rows.values(), key=_order)
                lines = (msgspec.json.encode(row, order="deterministic") for row in ordered)
                packages[name] = msgspec.Raw(b"[\n" + b",\n".join(lines) + b"]\n")
            sources = ("the binaries of each package on PyPI or conda-forge",)
            manifest = ExtensionManifest(SCHEMA, self._date, sources, tables.stored(), packages)
            content = msgspec.json.encode(manifest, order="deterministic") + b"\n"
            write_atomically({self._folder / extension_rows.FILE_NAME: content})
        return count

    @property
    def _hosts(self) -> list[str]:
        return [host.framework for host in link_names.conventions().hosts]

    def _channels(self, platform: str) -> Channels:
        http, cache = self._repository.http, self._repository.cache
        return Channels([self._channel], Target("3.11", platform, "2.28"), None, http, cache)

    def _listed(self, name: str) -> list[_Artifact]:
        try:
            if name.startswith("conda "):
                return list(self._records(name.removeprefix("conda ")))
            return list(self._wheels(name))
        except CudalockError as error:
            self.findings.append(source_failed(name, error))
            return []

    def _wheels(self, name: str) -> Iterator[_Artifact]:
        """Yield one wheel for each release, since those for other Pythons link alike."""
        found = wheels_by_release(self._repository, self._index, name)
        newest = sorted({version for version, _ in found})[-2:]
        since = time.time() - _YEARS_READ * 365 * 24 * 3600
        for (version, platform), files in found.items():
            file = next((f for f in reversed(files) if "-cp311-" in f.name), files[-1])
            if name in self._hosts:
                is_due = version >= Version(self._catalog.frameworks[name].since)
            elif name in extensions.conventions().every_release:
                is_due = True
            elif name in extensions.conventions().plain:
                is_due = version in newest
            else:
                is_due = version in newest or (file.uploaded or since) >= since
            compiled = [each for each in files if not each.name.endswith("-any.whl")]
            if is_due and platform in LINUX and file in compiled and not file.yanked:
                yield _Artifact(name, str(version), platform, hashes_of(compiled), file)

    def _records(self, name: str) -> Iterator[_Artifact]:
        """Yield the last build of each version and CUDA. Earlier ones may link other libraries."""
        builds = defaultdict(list)
        for record in self._channels("linux-64").records(name):
            if is_cuda_variant(record.build, record.depends) and record.url.endswith(".conda"):
                cuda = [text for text in record.depends if text.startswith("cuda-version")]
                builds[record.version, *cuda, re.sub(r"_?h[0-9a-f]{7}.*", "", record.build)].append(
                    record
                )
        newest = sorted({key[0] for key in builds}, key=numbers)[-3:]
        for (version, *_), records in builds.items():
            if version in newest:
                record = max(records, key=recency)
                yield _Artifact(name, version, "linux-64", hashes_of([record]), record)

    def _read(self, artifact: _Artifact, only: str = ".*") -> Contents | None:
        """A package that cannot be read in full gets no row, and so stays unknown."""
        self._progress(f"Reading the binaries of {artifact}")
        try:
            contents = binaries.stream(self._repository.http, artifact.file.url, only)
        except CudalockError as error:
            self.findings.append(source_failed(str(artifact), error))
            return None
        for path, why in contents.damaged.items():
            about = {"label": artifact, "why": f"{path} {why}"}
            self.findings.append(warning(Code.UNCHECKED, "unread-binary", **about))
        return None if contents.damaged else contents

    def _row(self, artifact: _Artifact) -> ExtensionRow | None:
        self._progress(f"Reading the binaries of {artifact}")
        file, platform, repository = artifact.file, artifact.platform, self._repository
        ecosystem: Ecosystem = "pypi" if isinstance(file, File) else "conda"
        about = Artifact(ecosystem, artifact.name, artifact.version, file.sha256, file.url)
        try:
            facts = FactSources(self._catalog, platform, repository.cache).streamed(
                about, repository.http
            )
        except CudalockError as error:
            self.findings.append(source_failed(str(artifact), error))
            return None
        if facts.unread:
            self.findings.append(
                warning(Code.UNCHECKED, "unread-binary", label=artifact, why=facts.unread)
            )
            return None
        build = "" if isinstance(file, File) else file.build
        return ExtensionRow(artifact.version, platform, artifact.hashes, facts, build)

    def _save_exports(self, only: Collection[str]) -> None:
        """A table holds only hashes, so it is made anew, from the cache, when a release is new."""
        old = export_rows.exports_of(self._catalog).manifest
        frameworks = dict(old.frameworks)
        for name in (name for name in self._hosts if name in (only or self._hosts)):
            due = sorted(self._listed(name), key=lambda a: (a.platform, Version(a.version)))
            known = frameworks[name].releases if name in frameworks else ()
            if not {artifact.hashes for artifact in due} <= {release.hashes for release in known}:
                found = self._repository.map(self._exports, due, workers=_WORKERS)
                frameworks[name] = packed(dict(filter(None, found)))
        driver = old.driver if only else old.driver | dict(self._driver_symbols())
        sources = (*(f"PyPI {name}" for name in frameworks), *_DRIVER_STUBS.values())
        manifest = ExportManifest(SCHEMA, self._date, sources, frameworks, driver)
        content = msgspec.json.format(msgspec.json.encode(manifest), indent=0) + b"\n"
        write_atomically({self._folder / export_rows.FILE_NAME: content})

    def _exports(self, artifact: _Artifact) -> tuple[ExportingRelease, set[str]] | None:
        host, cache = link_names.host_named(artifact.name), self._repository.cache
        symbols = cache.get("exported-names", artifact.file.sha256, list[str])
        if symbols is None:
            contents = self._read(artifact, host.linked_files or host.files)
            if not (contents and contents.binaries):
                return None
            symbols = sorted(deriving.framework_exports(contents.binaries))
            if artifact.file.sha256:
                cache.put("exported-names", artifact.file.sha256, symbols)
        has_cxx11_abi = any(CXX11_ABI in symbol for symbol in symbols)
        version = artifact.version.partition("+")[0]
        release = ExportingRelease(version, artifact.platform, artifact.hashes, has_cxx11_abi)
        # Most names recur in every release, and one copy of each is enough.
        return release, set(map(sys.intern, symbols))

    def _driver_symbols(self) -> Iterator[tuple[str, dict[str, str]]]:
        for library, name in _DRIVER_STUBS.items():
            records = sorted(self._channels("linux-64").records(name), key=_release_order)
            seen: set[str] = set()
            added: dict[str, set[str]] = defaultdict(set)
            for record in {each.version: each for each in records}.values():
                contents = self._read(_Artifact(name, record.version, "linux-64", "", record))
                for binary in contents.binaries if contents else ():
                    if link_names.stem(binary.name) == library:
                        symbols = set().union(*binary.exports.by_version.values())
                        added[series_of(record.version)] |= symbols - seen
                        seen |= symbols
            # What the oldest stub has may be much older than it.
            if later := list(added.items())[1:]:
                yield library, {series: " ".join(sorted(new)) for series, new in later if new}


def _release_order(record: Record) -> tuple[tuple[int, ...], str]:
    return numbers(record.version), record.url


def _order(row: ExtensionRow) -> tuple[object, ...]:
    return (numbers(row.version) if row.build else Version(row.version)), row.platform, row.build


def _stored(row: ExtensionRow, tables: SymbolTables) -> ExtensionRow:
    """Name symbols by position, and leave out what is large and matters only between two files."""

    def compact(needs: Needs) -> Needs:
        imports = {
            library: tables.spans(link_names.stem(library), names.split())
            for library, names in needs.imports.items()
            if library != OTHER_LIBRARIES
        }
        return replace(needs, imports=imports, files=())

    parts = tuple(
        replace(part, alternatives=tuple(map(compact, part.alternatives)))
        for part in row.extension.parts
    )
    facts = replace(row.extension, parts=parts, exports={}, symbols=None, foreign_files=())
    return replace(row, extension=facts)
