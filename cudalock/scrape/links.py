"""This module refreshes links.json. It is saved as it grows, so a stopped run loses little."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from cudalock.errors import CudalockError
from cudalock.files import write_atomically
from cudalock.findings import Code, Finding, warning
from cudalock.indexes.conda.channels import Channels
from cudalock.indexes.pypi.repository import Repository
from cudalock.linking import library_rows
from cudalock.linking.facts import LinkFacts
from cudalock.linking.sources import Artifact, FactSources
from cudalock.manifests.catalog import Catalog
from cudalock.model import LINUX, Target
from cudalock.scrape import link_sources
from cudalock.scrape.link_rows import LinkRows
from cudalock.scrape.link_sources import DueRow
from cudalock.scrape.update import source_failed

_WORKERS = 4
_SAVE_EVERY_SECONDS = 20


class LinkUpdate:
    def __init__(
        self, folder: Path, repository: Repository, progress: Callable[[str], None] = lambda _: None
    ) -> None:
        self._folder, self._repository, self._progress = folder, repository, progress
        self._catalog = Catalog(folder)
        self._old = library_rows.read_links(folder)
        self._rows = LinkRows(self._old.manifest)
        self.findings: list[Finding] = []

    def due(
        self, index: str, channel: str, *, only: Collection[str] = (), rescan: bool = False
    ) -> list[DueRow]:
        """List what is still to read: first what locks choose, and within that the cheapest."""
        catalog, repository = self._catalog, self._repository
        pins = link_sources.pinned_versions(catalog)
        found: list[DueRow] = []
        for name in link_sources.wheel_names(catalog):
            if not only or name in only:
                wheels = partial(link_sources.wheels, catalog, repository, index, name, pins)
                found += self._listed(f"PyPI {name}", wheels)
        for platform in LINUX:
            found += self._listed(f"conda {platform}", partial(self._conda, channel, platform))
        found = [a for a in found if not only or a.row.package in only]
        found = [a for a in found if rescan or a.row.key not in self._rows.rows]
        return sorted(found, key=lambda a: (LINUX.index(a.row.platform), not a.is_common, a.size))

    def run(self, artifacts: list[DueRow]) -> int:
        """Read the artifacts, and return how many rows are new or changed."""
        pool, saved_at = ThreadPoolExecutor(_WORKERS), time.monotonic()
        try:
            for done, (artifact, read) in enumerate(pool.map(self._read, artifacts), 1):
                self._progress(f"Read the binaries of {done} of {len(artifacts)} packages")
                if read:
                    self._rows.add(artifact.row, read)
                if time.monotonic() - saved_at > _SAVE_EVERY_SECONDS:
                    self._save()
                    saved_at = time.monotonic()
        finally:
            changed = self._save()
            pool.shutdown(cancel_futures=True)
        return changed

    def _conda(self, channel: str, platform: str) -> Iterator[DueRow]:
        http, cache = self._repository.http, self._repository.cache
        channels = Channels([channel], Target("3.11", platform, "2.28"), None, http, cache)
        return link_sources.conda_packages(self._catalog, channels, platform)

    def _listed(self, source: str, artifacts: Callable[[], Iterable[DueRow]]) -> list[DueRow]:
        self._progress(f"Listing {source}")
        try:
            return list(artifacts())
        except CudalockError as error:
            self._fail(source, error)
            return []

    def _read(self, artifact: DueRow) -> tuple[DueRow, LinkFacts | None]:
        """A package that cannot be read in full gets no row, and so stays unchecked."""
        http, cache, row = self._repository.http, self._repository.cache, artifact.row
        label = f"{row.package} {row.version} for {row.platform}"
        try:
            file = Artifact(row.ecosystem, row.package, row.version, artifact.sha256, artifact.url)
            facts = FactSources(self._catalog, row.platform, cache).streamed(file, http)
        except CudalockError as error:
            self._fail(label, error)
            return artifact, None
        if facts.unread:
            self.findings.append(
                warning(Code.UNCHECKED, "unread-binary", label=label, why=facts.unread)
            )
            return artifact, None
        return artifact, facts

    def _fail(self, source: str, error: CudalockError) -> None:
        self.findings.append(source_failed(source, error))

    def _save(self) -> int:
        changed = sum(self._old.rows.get(key) != row for key, row in self._rows.rows.items())
        date = datetime.now(UTC).date().isoformat() if changed else self._old.manifest.date
        content = library_rows.encode(self._rows.manifest(date))
        write_atomically({self._folder / library_rows.FILE_NAME: content})
        return changed
