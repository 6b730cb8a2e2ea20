"""This module keeps the link facts that one run has: from the manifests, or from its own reading.

The cache answers only for a file that the run has decided to read. So a warm cache changes how long
a resolve takes, and never its lock.
"""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from cudalock.indexes.pypi.pages import File
from cudalock.indexes.pypi.repository import Repository
from cudalock.indexes.remote_zip import remote_zip
from cudalock.linking.elf import LIBRARY_FILE
from cudalock.linking.export_rows import exports_of
from cudalock.linking.facts import LinkFacts
from cudalock.linking.sources import Artifact, FactSources, is_of_the_stack
from cudalock.manifests.catalog import Catalog
from cudalock.model import Ecosystem

if TYPE_CHECKING:
    from cudalock.indexes.conda.records import Record

# A search that steps back reads one release after another. It stops when both of these are spent.
_MOST_RELEASES_READ = 4
_MOST_BYTES_READ = 3 << 30


def artifact_of(name: str, version: str, file: "File | Record") -> Artifact:
    ecosystem: Ecosystem = "pypi" if isinstance(file, File) else "conda"
    return Artifact(ecosystem, name, version, file.sha256, file.url)


class BinaryFacts:
    def __init__(self, catalog: Catalog, repository: Repository, platform: str) -> None:
        self._catalog, self._repository = catalog, repository
        self.sources = FactSources(catalog, platform, repository.cache)
        # By URL. None stands for a package that was looked at and has nothing to tell.
        self._seen: dict[str, LinkFacts | None] = {}
        # These are the URLs of which only the list of files is known.
        self._only_listed: set[str] = set()
        self._tried: set[str] = set()
        self._names: set[str] = set()
        self._releases_read: Counter[str] = Counter()
        self._bytes_read: Counter[str] = Counter()

    def known(self, name: str, file: "File | Record") -> LinkFacts | None:
        """Return what is known without a request. Until a package is read, it needs nothing."""
        if file.url not in self._seen:
            artifact = artifact_of(name, "", file)
            # The inventory looks those up when it needs them.
            if is_of_the_stack(self._catalog, artifact.ecosystem, name):
                return None
            if shipped := self.sources.shipped(artifact):
                self.settle(name, file, shipped)
        return self._seen.get(file.url)

    def is_settled(self, name: str, file: "File | Record") -> bool:
        return self.known(name, file) is not None or file.url in self._seen

    def settle(self, name: str, file: "File | Record", facts: LinkFacts | None) -> None:
        self._seen[file.url] = facts
        self._only_listed.discard(file.url)
        if facts and facts.is_for_the_gpu:
            self._names.add(name)

    def settle_by_list(self, name: str, file: "File | Record", paths: Iterable[str]) -> None:
        """Record the libraries that a package has, beside whatever else is known of it."""
        known = self.known(name, file)
        facts = (known or LinkFacts()).with_files(paths)
        self._seen[file.url] = facts if known or facts.provides else None
        if known is None:
            self._only_listed.add(file.url)

    def is_only_listed(self, file: "File | Record") -> bool:
        return file.url in self._only_listed

    def is_untried(self, file: "File | Record") -> bool:
        return file.url not in self._tried

    def note_tried(self, file: "File | Record") -> None:
        self._tried.add(file.url)

    def note_build_tag(self, name: str) -> None:
        self._names.add(name)

    def is_extension(self, name: str) -> bool:
        """Tell whether CUDA or a framework has had a say in the package's candidates."""
        return name in self._names

    def has_read_enough(self, name: str) -> bool:
        is_many = self._releases_read[name] >= _MOST_RELEASES_READ
        return is_many and self._bytes_read[name] >= _MOST_BYTES_READ

    def libraries(self, file: File) -> dict[str, int]:
        """Return a wheel's shared libraries and their packed sizes, for one small request."""
        repository, key = self._repository, file.sha256 or file.url

        def read() -> dict[str, int]:
            with remote_zip(repository.http, file.url) as archive:
                entries = archive.infolist()
            return {e.filename: e.compress_size for e in entries if LIBRARY_FILE.search(e.filename)}

        def remembered() -> dict[str, int]:
            return repository.cache.remember("library-sizes", key, dict[str, int], read)

        return repository.once(("libraries", key), remembered)

    def read(self, name: str, version: str, file: "File | Record") -> LinkFacts:
        self._releases_read[name] += 1
        self._bytes_read[name] += file.size or 0
        return self.sources.streamed(artifact_of(name, version, file), self._repository.http)

    def read_framework(self, name: str, version: str, file: File) -> None:
        """Learn what a release of a framework exports."""
        artifact = artifact_of(name, version, file)
        if symbols := self.sources.framework_symbols(artifact, self._repository.http):
            exports_of(self._catalog).learn(name, symbols)
