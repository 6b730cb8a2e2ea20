"""This module holds what the scrapers of one refresh share."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from packaging.version import Version

from cudalock.errors import CudalockError
from cudalock.findings import Code, Finding, warning, worded
from cudalock.indexes.conda.channels import Channels
from cudalock.indexes.conda.records import Record
from cudalock.indexes.pypi.pages import File
from cudalock.indexes.pypi.repository import Repository
from cudalock.linking.facts import LinkFacts
from cudalock.linking.sources import Artifact, FactSources
from cudalock.manifests import saving, store
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import HASH_DIGITS
from cudalock.manifests.store import RowTable
from cudalock.manifests.symbol_lists import SYMBOLS, NewPieces
from cudalock.model import DEFAULT_GLIBC, Ecosystem, Target
from cudalock.scrape.wheel_lists import wheels_by_release

T = TypeVar("T")


@dataclass(frozen=True)
class Reading:
    """This is one file to read. `run` saves its rows, and returns how many are new."""

    label: str
    # This is the most that it downloads, or None if the index does not say.
    size: int | None
    run: Callable[[], int]


def hashes_of(files: Iterable[File | Record]) -> str:
    return " ".join(sorted(file.sha256[:HASH_DIGITS] for file in files if file.sha256))


@dataclass
class Refresh:
    folder: Path
    # Whether a team's rows, like the shipped ones and the folder's, need not be read again.
    with_team: bool
    repository: Repository
    index: str
    channel: str
    redist: str | None = None
    # If it names any packages, no others are read.
    only: Collection[str] = ()
    rescan: bool = False
    progress: Callable[[str], None] = lambda _: None
    findings: list[Finding] = field(default_factory=list)
    newest_upload: float = 0
    # These are the packages of which the index or the channel has listed any file.
    found_names: set[str] = field(default_factory=set)
    _described: dict[tuple[str, object], dict[object, list[frozenset[str]]]] = field(
        default_factory=dict
    )

    def __post_init__(self) -> None:
        self.load_catalog()

    def load_catalog(self) -> None:
        self.catalog = Catalog(self.folder, with_team=self.with_team)

    def wants(self, *names: str) -> bool:
        """Tell whether a package that goes by these names is to be read."""
        return not self.only or not set(names).isdisjoint(self.only)

    def wheels(self, name: str) -> dict[tuple[Version, str], list[File]]:
        found = wheels_by_release(self.repository, self.index, name)
        for files in found.values():
            self.found_names.add(name)
            self.newest_upload = max(self.newest_upload, *(file.uploaded or 0 for file in files))
        return found

    def channels(self, platform: str) -> Channels:
        http, cache = self.repository.http, self.repository.cache
        target = Target("3.11", platform, DEFAULT_GLIBC)
        return self.repository.once(
            (Channels, platform), lambda: Channels([self.channel], target, None, http, cache)
        )

    def records(self, name: str, platform: str) -> list[Record]:
        found = self.channels(platform).records(name)
        if found:
            self.found_names.add(name)
        return found

    def listed(self, source: str, readings: Iterable[Reading]) -> list[Reading]:
        """Return what a generator lists. If its source fails, record that and return nothing."""
        self.progress(f"Listing {source}")
        try:
            return list(readings)
        except CudalockError as error:
            self.fail(source, error)
            return []

    def fail(self, source: str, why: CudalockError) -> None:
        self.findings.append(
            worded("error", Code.SOURCE_FAILED, "rows-kept", source=source, why=why)
        )

    def is_due(self, table: RowTable[T], row: T) -> bool:
        """Tell whether a file is still undescribed. The row need only have its names and hashes."""
        return self.lacks(table, table.subject(row), store.hashes_in(row))

    def lacks(self, table: RowTable[T], subject: tuple[Any, ...], hashes: frozenset[str]) -> bool:
        if self.rescan:
            return True
        part = subject[0] if table.is_split else ""
        if (table.name, part) not in self._described:
            described: dict[object, list[frozenset[str]]] = {}
            for known in self.catalog.store.rows(table, part):
                described.setdefault(table.subject(known), []).append(store.hashes_in(known))
            self._described[table.name, part] = described
        alike = self._described[table.name, part].get(subject, [])
        return not any(hashes <= known for known in alike)

    def save(self, table: RowTable[T], rows: Iterable[T], symbols: NewPieces | None = None) -> int:
        # Symbols go first, so that a run that is stopped leaves no row without them.
        if symbols:
            saving.add_rows(self.folder, SYMBOLS, symbols.pieces)
        return saving.add_rows(self.folder, table, rows, replacing=self.rescan)

    def link_facts(
        self, name: str, version: str, platform: str, file: File | Record
    ) -> LinkFacts | None:
        """Return None for a package that cannot be read in full, which so stays unknown."""
        ecosystem: Ecosystem = "pypi" if isinstance(file, File) else "conda"
        artifact = Artifact(ecosystem, name, version, file.sha256, file.url)
        sources = FactSources(self.catalog, platform, self.repository.cache)
        facts = sources.streamed(artifact, self.repository.http)
        if facts.unread:
            self.leave_unread(f"{name} {version} for {platform}", facts.unread)
            return None
        return facts

    def leave_unread(self, label: str, why: str) -> None:
        self.findings.append(warning(Code.UNCHECKED, "unread-binary", label=label, why=why))
