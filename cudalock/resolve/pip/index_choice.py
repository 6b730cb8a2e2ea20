"""This module decides where each Python package comes from.

Anyone can publish a package on a public index under a private package's name. So a name that some
other source has never falls through to the main index, and where it is not plain which of two
sources is meant, the spec has to say.
"""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from packaging.version import Version

from cudalock.classify.tags import build_tag
from cudalock.errors import CudalockError, NetworkError, TimedOut
from cudalock.findings import Code, Finding, error, phrase
from cudalock.indexes import settings
from cudalock.indexes.pypi.interpreter import Interpreter
from cudalock.indexes.pypi.pages import File, Page
from cudalock.indexes.pypi.sources import PackageSource, user_extra_sources
from cudalock.manifests.recipes import recipe_for
from cudalock.model import CPU
from cudalock.resolve.context import Context
from cudalock.spec.model import MAIN_INDEX, is_path_url

# Comparing a file that is listed with no hash costs a download, so only the newest few are.
_MOST_DOWNLOADS = 3


class SourceChooser:
    """`is_cpu_build` tells that of a framework's file, from what the file holds."""

    def __init__(
        self,
        context: Context,
        interpreter: Interpreter,
        is_cpu_build: Callable[[str, Version, File], bool],
    ) -> None:
        self._context, self._spec = context, context.spec
        self._repository, self._catalog = context.repository, context.catalog
        self._interpreter, self._is_cpu_build = interpreter, is_cpu_build
        self._chosen: dict[str, tuple[PackageSource, ...]] = {}
        spec = self._spec
        self.main = (
            self.named(spec.index_url) if spec.index_url else PackageSource(context.default_index)
        )
        self._first = [self.named(url) for url in spec.extra_indexes]
        self._links = [self.named(url)._replace(is_flat=True) for url in spec.find_links]
        self._variants = [self.named(url) for url in spec.variant_indexes.values()]
        self._others = [*map(self.named, spec.other_indexes)]
        self._others += self._of_the_user()

    def named(self, url: str) -> PackageSource:
        """Return the source at one of the spec's addresses."""
        if url == MAIN_INDEX:
            return self.main
        is_flat = url in self._spec.flat_indexes
        if is_path_url(url):
            return PackageSource(
                self._context.address(self._spec.url_of(url)), is_flat, is_by_path=True
            )
        return PackageSource(self._context.address(url), is_flat)

    def _of_the_user(self) -> list[PackageSource]:
        """List the user's own extra sources. uv's are also read from the project's own files."""
        folder = Path(self._spec.folder)
        own = self._repository.once(
            ("extra sources", folder), lambda: user_extra_sources(self._repository.http, folder)
        )
        named = self.main, *self._first, *self._links, *self._variants, *self._others
        return [source for source in own if source.url not in {each.url for each in named}]

    def of(self, name: str) -> tuple[PackageSource, ...]:
        """Return the sources whose files make up the package's releases."""
        if name not in self._chosen:
            self._chosen[name] = self._choose(name)
        return self._chosen[name]

    def _choose(self, name: str) -> tuple[PackageSource, ...]:
        if own := self._spec.package_indexes.get(name):
            return (self.named(own),)
        if name in self._spec.only_variants:
            return (self.main,)
        row = self._catalog.variant_index_of(name)
        has_variants = row is not None and row.name in self._spec.variant_indexes
        links = [source for source in self._links if self._has(source, name)]
        for source in self._first:
            # A variant index also holds old copies of what its own packages need.
            if source in self._variants and (has_variants or not self._adds_to_main(source, name)):
                continue
            if self._has(source, name):
                return (*links, source)
        if links and self._is_public(name) and self._has(self.main, name):
            # Where no prebuilt wheel fits, the release on the main index is the same project's.
            return (*links, self.main)
        if any(self._adds_to_main(source, name) for source in links):
            return tuple(links)
        if has_variants:
            return (self.main,)
        for source in self._others:
            if source.comes_first and self._adds_to_main(source, name):
                return (source,)
        return (self._only_one_with(name),)

    def _adds_to_main(self, source: PackageSource, name: str) -> bool:
        return self._has(source, name) and not self._repeats(source, self.main, name)

    def _only_one_with(self, name: str) -> PackageSource:
        """Choose among sources that have no order, as pip's extra indexes have none."""
        others = [source for source in self._others if self._has(source, name)]
        if not others:
            return self.main
        remaining = [self.main] if self._has(self.main, name) else []
        for source in others:
            if any(self._repeats(source, earlier, name) for earlier in remaining):
                continue
            remaining = [each for each in remaining if not self._repeats(each, source, name)]
            remaining.append(source)
        if len(remaining) > 1:
            raise CudalockError([self._ambiguity(name, remaining)])
        return remaining[0]

    def _has(self, source: PackageSource, name: str) -> bool:
        if source.url == settings.NO_INDEX:
            return False
        if source == self.main:
            return bool(self._repository.listing(source, name).newest)
        try:
            return bool(self._repository.probe(source, name).newest)
        except NetworkError as failure:
            # Other tools pass over such a source, so its user may not know that it is set.
            if source.setting and not isinstance(failure, TimedOut):
                fix = f"{failure.findings[0].fix} It is named by {source.setting}.".strip()
                raise NetworkError(str(failure), fix, failure.status) from None
            raise

    def _is_public(self, name: str) -> bool:
        """Tell whether cudalock knows the project of that name, which is then no stranger's."""
        catalog = self._catalog
        is_of_stack = catalog.framework_with_part(name) or catalog.variant_index_of(name)
        return bool(is_of_stack or catalog.wheel_component(name) or recipe_for(name))

    def _repeats(self, source: PackageSource, other: PackageSource, name: str) -> bool:
        """Tell whether the source offers the target nothing that the other lacks."""
        if not self._has(other, name):
            return False
        if self._is_copy(source, other, name):
            return True
        # A page from the cache may only be older.
        return self._repository.ask_again(name) and self._is_copy(source, other, name)

    def _is_copy(self, source: PackageSource, other: PackageSource, name: str) -> bool:
        theirs, unhashed = self._repository.listing(other, name), []
        for version, file in self._offered(source, name):
            twin = next((each for each in theirs.files_of(version) if each.name == file.name), None)
            if twin and not (twin.sha256 and file.sha256):
                unhashed.append((file, twin))
                continue
            is_same = twin is not None and twin.sha256 == file.sha256
            if not (is_same or self._is_passed_over(source, name, version, file)):
                return False
        with_hash = self._repository.with_hash
        pairs = islice(unhashed, _MOST_DOWNLOADS)
        return all(with_hash(file).sha256 == with_hash(twin).sha256 for file, twin in pairs)

    def _offered(self, source: PackageSource, name: str) -> list[tuple[Version, File]]:
        """List the files that suit the target. A name is no less private for having none."""
        files = list(_versioned(self._repository.listing(source, name)))
        suitable = [pair for pair in files if self._interpreter.may_install(pair[1].name)]
        if suitable or self._is_public(name):
            return suitable
        return files

    def _is_passed_over(
        self, source: PackageSource, name: str, version: Version, file: File
    ) -> bool:
        """One person's CPU build of a framework does not decide what a team's lock holds."""
        if not (source.setting and self._is_public(name)):
            return False
        is_marked = build_tag(str(version), file.url).cuda == CPU
        return is_marked or source.url.endswith("/cpu") or self._is_cpu_build(name, version, file)

    def _ambiguity(self, name: str, sources: list[PackageSource]) -> Finding:
        places, lines = [], []
        row = self._catalog.variant_index_of(name)
        for source in reversed(sources):
            if source == self.main:
                places.append(phrase("main-index"))
                lines.append(f'index.packages.{name} = "{MAIN_INDEX}"')
                continue
            places.append(phrase("source-of", url=source.url, setting=source.setting))
            if row and re.search(r"/cu\d+$", source.url):
                lines.append(f'index.{row.name} = "{source.url}"')
            elif source.is_flat:
                lines.append(f'index.packages.{name} = {{ find-links = "{source.url}" }}')
            else:
                lines.append(f'index.packages.{name} = "{source.url}"')
        return error(Code.AMBIGUOUS_SOURCE, "differ", package=name, places=places, lines=lines)


def _versioned(page: Page) -> Iterator[tuple[Version, File]]:
    for text, packed in page.releases:
        for file in page.unpack(packed).files:
            yield Version(text), file
