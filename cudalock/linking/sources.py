"""This module finds an artifact's link facts: in the manifests, the cache, a stream or on disk."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from cudalock.indexes.cache import Cache
from cudalock.indexes.http import Http
from cudalock.linking import binaries, deriving
from cudalock.linking.extension_rows import extensions_of
from cudalock.linking.facts import LinkFacts
from cudalock.linking.library_rows import links_of
from cudalock.linking.symbol_hashes import HashedSymbols
from cudalock.manifests import link_names, store
from cudalock.manifests.catalog import Catalog
from cudalock.model import Ecosystem

# Raise this when the same binaries would give other facts.
_EDITION = 8


@dataclass(frozen=True)
class Artifact:
    """This is one wheel or conda package."""

    ecosystem: Ecosystem
    name: str
    version: str
    # It is empty where no index or file states it.
    sha256: str = ""
    url: str = ""


def is_of_the_stack(catalog: Catalog, ecosystem: Ecosystem, name: str) -> bool:
    """Tell whether a package is a framework or NVIDIA's own, which other manifests describe."""
    if ecosystem == "pypi":
        is_library = catalog.wheel_component(name) or name in catalog.naming.follow_major
        return bool(is_library or catalog.framework_with_part(name))
    stem = re.sub(r"(-dev|-static|-tools|-impl)?(_linux-\w+)?$", "", name)
    if name.startswith(("cuda", "nsight", "gds-")) or catalog.conda_components(stem):
        return True
    is_part = any(name in parts for parts in link_names.conventions().conda_parts.values())
    return is_part or catalog.framework_by_any_name("conda", name) is not None


class FactSources:
    def __init__(self, catalog: Catalog, platform: str, cache: Cache | None = None) -> None:
        self._catalog, self._platform, self._cache = catalog, platform, cache

    def shipped(self, artifact: Artifact) -> LinkFacts | None:
        """Return what the manifests say of this very file."""
        if not (artifact.sha256 and self._platform.startswith("linux")):
            return None
        if self._is_of_the_stack(artifact):
            return links_of(self._catalog).of_file(artifact.name, artifact.sha256)
        return extensions_of(self._catalog).of_file(
            artifact.ecosystem, artifact.name, artifact.sha256
        )

    def known(self, artifact: Artifact) -> LinkFacts | None:
        """Return what the manifests say of this very file, or what an earlier reading showed."""
        if found := self.shipped(artifact):
            return found
        if self._cache is None or not artifact.sha256:
            return None
        whole = self._cache.get("link-facts", self._key(artifact), LinkFacts)
        return whole or self._cache.get("exports", self._key(artifact), LinkFacts)

    def streamed(self, artifact: Artifact, http: Http) -> LinkFacts:
        """Read the file's binaries one at a time, unless the cache has what they showed."""
        # Without a hash, nothing says that the address still holds the same file.
        if self._cache is None or not artifact.sha256:
            return self._stream(artifact, http)
        key = self._key(artifact)
        return self._cache.remember(
            "link-facts", key, LinkFacts, lambda: self._stream(artifact, http)
        )

    def framework_symbols(self, artifact: Artifact, http: Http) -> HashedSymbols | None:
        """Read only the libraries of a framework that extensions link, which spares a download."""

        def read() -> LinkFacts:
            host = link_names.host_named(artifact.name)
            contents = binaries.stream(http, artifact.url, only=host.linked_files or host.files)
            return deriving.of_the_stack(artifact.version, contents, self._platform)

        if self._cache is None or not artifact.sha256:
            return read().symbols
        return self._cache.remember("exports", self._key(artifact), LinkFacts, read).symbols

    def on_disk(
        self, artifact: Artifact, requires: Collection[str], root: Path, paths: Iterable[str]
    ) -> LinkFacts:
        """Read an installed package. `requires` is from its own metadata."""
        return self._facts(artifact, requires, binaries.on_disk(root, paths))

    def _is_of_the_stack(self, artifact: Artifact) -> bool:
        return is_of_the_stack(self._catalog, artifact.ecosystem, artifact.name)

    def _key(self, artifact: Artifact) -> str:
        conventions = store.curated_digest("extensions", "linking", "components", "frameworks")
        return f"{artifact.sha256} {self._platform} {_EDITION} {conventions}"

    def _stream(self, artifact: Artifact, http: Http) -> LinkFacts:
        contents = binaries.stream(http, artifact.url)
        if self._is_of_the_stack(artifact):
            return self._facts(artifact, (), contents)
        facts = self._facts(artifact, _declared(artifact, http), contents)
        if artifact.ecosystem == "pypi" and facts.is_for_the_gpu:
            from cudalock.linking.python_imports import imported_packages

            return replace(facts, imports=imported_packages(http, artifact.url, artifact.name))
        return facts

    def _facts(
        self, artifact: Artifact, requires: Collection[str], contents: binaries.Contents
    ) -> LinkFacts:
        name, version, platform = artifact.name, artifact.version, self._platform
        if self._is_of_the_stack(artifact):
            return deriving.of_the_stack(version, contents, platform)
        facts = deriving.of_extension(name, version, requires, contents, platform)
        if artifact.ecosystem == "conda" and not facts.is_for_the_gpu:
            # conda's own metadata keeps its ordinary libraries together.
            return replace(facts, parts=(), has_executable_stack=False)
        return facts


def _declared(artifact: Artifact, http: Http) -> list[str]:
    """Name what the file itself says it depends on, whatever a spec or a channel's patches say."""
    if artifact.ecosystem == "conda":
        # py-rattler is slow to import, and a lock of wheels has no use for it.
        from cudalock.indexes.conda import contents

        texts = contents.own_depends(http, artifact.url)
        return [canonicalize_name(re.split(r"[^\w.-]", text)[0]) for text in texts]
    from cudalock.indexes.pypi.metadata import archive_metadata
    from cudalock.indexes.remote_zip import remote_zip

    with remote_zip(http, artifact.url) as archive:
        return archive_metadata(archive).required_names
