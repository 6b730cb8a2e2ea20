"""This module keeps what one run knows of extensions, from manifests, the cache or a download."""

from collections import Counter
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cudalock.binaries.elf import LIBRARY_FILE
from cudalock.classify import extensions as classify
from cudalock.classify.binaries import read_binaries
from cudalock.classify.python_imports import imported_packages
from cudalock.indexes.pypi.pages import File
from cudalock.indexes.pypi.repository import Repository
from cudalock.indexes.remote_zip import remote_zip
from cudalock.manifests import exports
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.extensions import Extension, extensions_of

if TYPE_CHECKING:
    from cudalock.indexes.conda.records import Record

# A search that steps back reads one release after another. It stops when both of these are spent.
_MOST_RELEASES_READ = 4
_MOST_BYTES_READ = 3 << 30
# Raise this when the same binaries would be classified differently.
_EDITION = 5


class BinaryFacts:
    def __init__(self, catalog: Catalog, repository: Repository, platform: str) -> None:
        self._catalog, self._repository, self._platform = catalog, repository, platform
        # By URL. None stands for a package that was looked at and is no extension.
        self._seen: dict[str, Extension | None] = {}
        self._names: set[str] = set()
        self._releases_read: Counter[str] = Counter()
        self._bytes_read: Counter[str] = Counter()
        # Each is a framework and a version whose exports were asked for.
        self.frameworks_tried: set[tuple[str, str]] = set()

    def known(self, name: str, file: "File | Record") -> Extension | None:
        """Return what is known without a request. Until a package is read, it needs nothing."""
        if file.url not in self._seen and (shipped := self._shipped(name, file)):
            self._seen[file.url] = shipped
        if self._seen.get(file.url):
            self._names.add(name)
        return self._seen.get(file.url)

    def is_settled(self, name: str, file: "File | Record") -> bool:
        return self.known(name, file) is not None or file.url in self._seen

    def settle(self, file: "File | Record", extension: Extension | None) -> None:
        self._seen[file.url] = extension

    def note_build_tag(self, name: str) -> None:
        self._names.add(name)

    def is_extension(self, name: str) -> bool:
        """Tell whether a binary or a build tag has had a say in the package's candidates."""
        return name in self._names

    def is_in_manifests(self, name: str) -> bool:
        return name in extensions_of(self._catalog).manifest.packages

    def has_read_enough(self, name: str) -> bool:
        is_many = self._releases_read[name] >= _MOST_RELEASES_READ
        return is_many and self._bytes_read[name] >= _MOST_BYTES_READ

    def _shipped(self, name: str, file: "File | Record") -> Extension | None:
        key = name if isinstance(file, File) else f"conda {name}"
        return extensions_of(self._catalog).of_file(key, file.sha256)

    def libraries(self, file: File) -> list[str]:
        """Return the paths of a wheel's shared libraries, which costs one small request."""

        def read() -> list[str]:
            with remote_zip(self._repository.http, file.url) as archive:
                return list(filter(LIBRARY_FILE.search, archive.namelist()))

        return self._repository.cache.remember(
            "libraries", file.sha256 or file.url, list[str], read
        )

    def read(
        self, name: str, version: str, requires: list[str], file: "File | Record"
    ) -> Extension:
        """Stream the package's binaries, unless the cache has what they showed."""
        http, cache = self._repository.http, self._repository.cache
        self._releases_read[name] += 1
        self._bytes_read[name] += file.size or 0

        def read() -> Extension:
            contents = read_binaries(http, cache, file.url, file.sha256)
            if damaged := [f"{path} {why}" for path, why in contents.damaged.items()]:
                return Extension(unread=damaged[0])
            found = classify.extension_of(name, version, requires, contents, self._platform)
            imports = imported_packages(http, file.url, name) if isinstance(file, File) else ()
            return replace(found, imports=imports)

        key = f"{file.sha256} {self._platform} {_EDITION}"
        return cache.remember("extensions", key, Extension, read) if file.sha256 else read()

    def read_framework(self, name: str, version: str, file: File) -> None:
        """Learn what a release of a framework exports."""
        http, cache = self._repository.http, self._repository.cache

        def read() -> exports.FrameworkExports:
            contents = read_binaries(http, cache, file.url, file.sha256, classify.host_files(name))
            found = [classify.framework_exports(name, version, self._platform, "", contents)]
            return exports.packed(dict(found) if contents.binaries else {})

        table = cache.remember("exports", file.sha256 or file.url, exports.FrameworkExports, read)
        exports.exports_of(self._catalog).learn(name, table)
