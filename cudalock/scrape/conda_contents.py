"""This module refreshes conda-contents.json. Rows are added or replaced, never dropped."""

import re
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime
from pathlib import Path

from cudalock.classify.conda_arches import paths_stating_arches, stream_arches
from cudalock.classify.tags import conda_tag, is_cuda_variant
from cudalock.errors import CudalockError
from cudalock.files import write_atomically
from cudalock.findings import Finding
from cudalock.indexes.conda import contents
from cudalock.indexes.conda.channels import Channels
from cudalock.indexes.conda.records import Record
from cudalock.indexes.pypi.repository import Repository
from cudalock.manifests import store
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.conda_contents import NAME, CondaContents
from cudalock.manifests.schema import SCHEMA, Framework, Manifest
from cudalock.model import DEFAULT_GLIBC, LINUX, Target
from cudalock.scrape.update import source_failed

_LIBRARY = re.compile(r"(?:^|/)lib[^/]*\.so[.\d]*$")
_SOLVER_FIELD = re.compile(r"(?mi)^(?:Version|Requires-Dist|Requires-Python|Provides-Extra):.*$")


class CondaContentsUpdate:
    def __init__(
        self, folder: Path, repository: Repository, progress: Callable[[str], None]
    ) -> None:
        self._folder, self._repository, self._progress = folder, repository, progress
        self._catalog = Catalog(folder)
        old = store.newest_scraped(folder, NAME, CondaContents)
        self._rows = {row.sha256: row for row in old.rows}
        self.findings: list[Finding] = []

    def run(self, channel: str, only: Collection[str], *, rescan: bool) -> int:
        """Return the number of new or changed rows. Each is saved as soon as it is read."""
        changed = 0
        for framework, record in self._cuda_builds(channel, only):
            if record.sha256 in self._rows and not rescan:
                continue
            label = f"{record.name} {record.version} {record.build}"
            self._progress(f"Reading {label}")
            try:
                row = self._read(framework, record)
            except CudalockError as error:
                self.findings.append(source_failed(label, error))
                continue
            if row != self._rows.get(row.sha256):
                self._rows[row.sha256] = row
                changed += 1
                self._save()
        return changed

    def _cuda_builds(
        self, channel: str, only: Collection[str]
    ) -> Iterator[tuple[Framework, Record]]:
        http, cache = self._repository.http, self._repository.cache
        frameworks = {
            row.conda_binary_name: row
            for row in self._catalog.frameworks.values()
            if not only or {row.name, row.conda, row.conda_binary_name} & set(only)
        }
        for platform in LINUX:
            target = Target("3.11", platform, DEFAULT_GLIBC)
            channels = Channels([channel], target, None, http, cache)
            try:
                channels.read(frameworks)
                yield from [
                    (framework, record)
                    for name, framework in frameworks.items()
                    for record in _with_parts(channels, name)
                    if record.subdir == platform and record.sha256
                ]
            except CudalockError as error:
                self.findings.append(source_failed(f"the channel's {platform}", error))

    def _read(self, framework: Framework, record: Record) -> CondaContents:
        repository = self._repository
        paths = contents.paths(repository.http, repository.cache, record)
        cubins: tuple[str, ...] = ()
        ptx: tuple[str, ...] = ()
        if stating := paths_stating_arches(framework, paths):
            cubins, ptx = stream_arches(self._catalog, repository, framework, record, stating)
        metadata = {}
        for _, _, path in contents.distributions(paths):
            text = contents.payload_file(repository.http, repository.cache, record, path)
            header = text.partition(b"\n\n")[0].decode(errors="replace")
            metadata[path] = "\n".join(_SOLVER_FIELD.findall(header))
        names = record.name, record.version, record.build, record.subdir, record.sha256
        return CondaContents(*names, tuple(filter(_LIBRARY.search, paths)), metadata, cubins, ptx)

    def _save(self) -> None:
        rows = sorted(self._rows.values(), key=lambda r: (r.package, r.version, r.build, r.sha256))
        today, sources = datetime.now(UTC).date().isoformat(), ("the files of each conda package",)
        manifest = Manifest(SCHEMA, today, sources, tuple(rows))
        write_atomically({self._folder / f"{NAME}.json": store.encode(manifest)})


def _with_parts(channels: Channels, name: str) -> list[Record]:
    """Return a package's CUDA builds and their parts, such as cupy-core and tensorflow-base."""
    builds = [r for r in channels.records(name) if is_cuda_variant(r.build, r.depends)]
    parts = {d.name for r in builds for d in r.dependencies if d.name.startswith(f"{name}-")}
    versions = {record.version for record in builds}
    return builds + [
        record
        for part in sorted(parts)
        for record in channels.records(part)
        if record.version in versions and not conda_tag(record.build).is_cpu
    ]
