"""This module refreshes the scraped manifests. Rows are added or replaced, never dropped."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from packaging.version import Version

from cudalock.classify import wheels
from cudalock.classify.toolkits import (
    metapackage_rows,
    metapackage_wheels,
    monolith_rows,
    newest_builds,
    wheel_row,
)
from cudalock.errors import CudalockError, NetworkError
from cudalock.files import write_atomically
from cudalock.findings import Code, Finding, worded
from cudalock.indexes.conda import contents
from cudalock.indexes.conda.channels import Channels
from cudalock.indexes.pypi.interpreter import Interpreter
from cudalock.indexes.pypi.metadata import archive_metadata
from cudalock.indexes.pypi.pages import File
from cudalock.indexes.pypi.repository import Repository
from cudalock.indexes.remote_zip import remote_zip
from cudalock.manifests import store, toolkits
from cudalock.manifests.catalog import CONDA_MONOLITH, Catalog
from cudalock.manifests.schema import (
    SCHEMA,
    Build,
    Component,
    Manifest,
    ProviderRow,
    ToolkitRow,
)
from cudalock.model import PLATFORMS, Target, numbers
from cudalock.scrape.device_code import with_device_code
from cudalock.scrape.redist import redist_rows
from cudalock.scrape.wheel_lists import wheels_by_release

ScrapedRow = ToolkitRow | ProviderRow | Build
Job = Callable[[], Iterable[ScrapedRow]]
_FILES: dict[type[ScrapedRow], str] = {
    ToolkitRow: "toolkits",
    ProviderRow: "providers",
    Build: "builds",
}
_WORKERS = 8


@dataclass
class Report:
    changed: dict[str, int] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


def source_failed(source: str, why: CudalockError) -> Finding:
    return worded("error", Code.SOURCE_FAILED, "rows-kept", source=source, why=why)


def _key(row: ScrapedRow) -> tuple[Any, ...]:
    if isinstance(row, ToolkitRow):
        return numbers(row.release), row.source
    if isinstance(row, ProviderRow):
        return row.component, row.package, Version(row.package_version)
    return row.package, Version(row.version), row.platform


def _source(row: ScrapedRow) -> str:
    if isinstance(row, ToolkitRow):
        return row.source
    return toolkits.CONDA_MONOLITH if row.package == CONDA_MONOLITH else f"PyPI {row.package}"


class Update:
    def __init__(
        self,
        folder: Path,
        repository: Repository,
        index: str,
        *,
        rescan: bool = False,
        progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._folder, self._repository, self._index = folder, repository, index
        self._rescan, self._progress = rescan, progress
        self._catalog = Catalog(folder)
        self._old = {
            kind: store.newest_scraped(folder, name, kind) for kind, name in _FILES.items()
        }
        self._rows = {kind: {_key(row): row for row in old.rows} for kind, old in self._old.items()}
        self._report = Report()

    def run(self, channel: str, redist: str | None = None) -> Report:
        catalog, http = self._catalog, self._repository.http
        self._scrape(toolkits.WHEEL_METAPACKAGE, self._toolkit_wheel_jobs)
        self._scrape(channel.rpartition("/")[2], partial(self._conda_jobs, channel))
        if redist:
            self._scrape(
                toolkits.REDIST, lambda: [lambda: list(redist_rows(catalog, http, redist))]
            )
        self._save(ToolkitRow)
        # Builds are described in terms of releases, the new ones included.
        catalog = self._catalog = Catalog(self._folder)
        for component in catalog.components.values():
            for name in {component.wheel_name(m) for m in component.majors if component.library}:
                self._scrape(f"PyPI {name}", partial(self._provider_jobs, component, name))
        self._save(ProviderRow)
        for framework in catalog.frameworks.values():
            for name in sorted({framework.binary_name(m) for m in framework.majors or (0,)}):
                self._scrape(f"PyPI {name}", partial(self._build_jobs, name, framework.since))
        self._save(Build)
        self._report.findings += catalog.disagreements(reversed(catalog.releases))
        return self._report

    def _scrape(self, source: str, jobs: Callable[[], Iterable[Job]]) -> None:
        def attempt(job: Job) -> Iterable[ScrapedRow] | CudalockError:
            try:
                return job()
            except CudalockError as error:
                return error

        self._progress(f"Reading {source}")
        try:
            results = self._repository.map(attempt, list(jobs()), workers=_WORKERS)
        except CudalockError as error:
            results = [error]
        for result in results:
            for row in () if isinstance(result, CudalockError) else result:
                self._rows[type(row)][_key(row)] = row
        if errors := [result for result in results if isinstance(result, CudalockError)]:
            self._report.findings.append(source_failed(source, errors[0]))

    def _save(self, kind: type[ScrapedRow]) -> None:
        old, name = self._old[kind], _FILES[kind]
        rows = tuple(row for _, row in sorted(self._rows[kind].items()))
        before = {_key(row): row for row in old.rows}
        changed = self._report.changed[name] = sum(before.get(_key(row)) != row for row in rows)
        date = datetime.now(UTC).date().isoformat() if changed else old.date
        manifest = Manifest(SCHEMA, date, tuple(sorted(set(map(_source, rows)))), rows)
        write_atomically({self._folder / f"{name}.json": store.encode(manifest)})

    def _is_due(self, kind: type[ScrapedRow], *key: object) -> bool:
        return self._rescan or key not in self._rows[kind]

    def _toolkit_wheel_jobs(self) -> Iterator[Job]:
        def job(release: str, file: File) -> list[ScrapedRow]:
            return [wheel_row(self._catalog, self._repository, release, file)]

        wheels = metapackage_wheels(self._repository, self._index)
        if not wheels:
            raise NetworkError("the index does not list it")
        for release, file in wheels.items():
            if self._is_due(ToolkitRow, numbers(release), toolkits.WHEEL_METAPACKAGE):
                yield partial(job, release, file)

    def _conda_jobs(self, channel: str) -> Iterator[Job]:
        http, cache = self._repository.http, self._repository.cache
        channels = Channels([channel], Target("3.11", "linux-64", "2.28"), None, http, cache)
        rows = list(metapackage_rows(self._catalog, channels))
        yield lambda: rows
        monoliths = newest_builds(channels, CONDA_MONOLITH)

        def job(version: str) -> list[ScrapedRow]:
            paths = contents.paths(http, cache, monoliths[version])
            row, providers = monolith_rows(self._catalog, monoliths[version], paths)
            return [row, *providers]

        for version in monoliths:
            if self._is_due(ToolkitRow, numbers(version), toolkits.CONDA_MONOLITH):
                yield partial(job, version)

    def _wheels(self, name: str) -> dict[tuple[Version, str], list[File]]:
        return wheels_by_release(self._repository, self._index, name)

    def _provider_jobs(self, component: Component, name: str) -> Iterator[Job]:
        pattern = re.compile(rf"(.*)/({component.library}\.so(?:\.\d+)+)")

        def job(version: str, file: File) -> list[ScrapedRow]:
            with remote_zip(self._repository.http, file.url) as archive:
                found = [m for m in map(pattern.fullmatch, sorted(archive.namelist())) if m]
            folder, sonames = found[0][1] if found else "", tuple(match[2] for match in found)
            return [ProviderRow(name, version, component.name, version, folder, sonames)]

        for (version, platform), (*_, file) in self._wheels(name).items():
            is_real = platform == "linux-64" and not file.name.endswith("-any.whl")
            if is_real and self._is_due(ProviderRow, component.name, name, version):
                yield partial(job, str(version), file)

    def _build_jobs(self, name: str, since: str) -> Iterator[Job]:
        interpreters = {p: Interpreter(Target("3.11", p, "2.28")) for p in PLATFORMS}

        def job(version: str, platform: str, files: list[File]) -> list[ScrapedRow]:
            file = files[-1]
            with remote_zip(self._repository.http, file.url) as archive:
                metadata, interpreter = archive_metadata(archive), interpreters[platform]
                facts = (name, version, file.name, metadata, interpreter, archive)
                build = wheels.describe(self._catalog, *facts)
                framework = self._catalog.framework_of(name)
                assert framework is not None
                return [wheels.as_row(with_device_code(build, framework, archive), files)]

        for (version, platform), files in self._wheels(name).items():
            if version >= Version(since) and self._is_due(Build, name, version, platform):
                yield partial(job, str(version), platform, files)
