"""This module gives a run everything that it reads from Python indexes, once and ahead of need."""

import re
import tempfile
import threading
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import parse_qs, unquote

from msgspec.structs import replace

from cudalock.errors import BadInput, NetworkError, TimedOut
from cudalock.indexes import settings
from cudalock.indexes.addresses import Address, child
from cudalock.indexes.cache import Cache, cache_folder
from cudalock.indexes.http import CONNECTIONS, Http
from cudalock.indexes.pypi import git, variants
from cudalock.indexes.pypi.metadata import Metadata, checked, wheel_metadata
from cudalock.indexes.pypi.pages import SAFE_FILE_NAME, SAFE_URL, SHA256, File, Page, default_index
from cudalock.indexes.pypi.simple_api import fetch_linked, fetch_page, page_url, remember_absence
from cudalock.indexes.pypi.sources import PackageSource
from cudalock.indexes.redaction import without_credentials
from cudalock.indexes.waiting import Workers

T = TypeVar("T")
U = TypeVar("U")

_CLOSING_SECONDS = 0.5
# The first bytes of zip, gzip, bzip2 and xz files.
_ARCHIVES = (b"PK", b"\x1f\x8b", b"BZh", b"\xfd7zXZ")


class Repository:
    """`refresh` names the projects to ask the index for though they are cached, or is True."""

    def __init__(
        self, http: Http, cache: Cache, *, refresh: bool | Collection[str] = False
    ) -> None:
        self.http, self.cache, self._refresh = http, cache, refresh
        http.refreshes_channels = bool(refresh)
        self._pool = Workers(CONNECTIONS)
        self._results: dict[Hashable, Future[Any]] = {}
        # The results that are in, which can be read with no lock.
        self._values: dict[Hashable, object] = {}
        self._lock = threading.Lock()
        # These are by project: the indexes whose page came from the cache, and how many times
        # `ask_again` has replaced them.
        self._from_cache: dict[str, set[tuple[str, tuple[int, ...]]]] = {}
        self._editions: dict[str, int] = {}
        self._answering: set[str] = set()
        self._locked_hashes: dict[str, str] = {}
        self._own_thread = threading.get_ident()
        # By sha256, this is what the builds of sdists have said where their files do not.
        self.built_metadata: dict[str, Metadata] = {}
        # If set, it is asked to build any other such sdist. It returns None if it will not.
        self.metadata_builder: Callable[[str, File, Metadata], Metadata | None] | None = None

    def close(self) -> None:
        """End the background work, without waiting for a request that is stuck."""
        self.limit_time(0)
        self._pool.close(_CLOSING_SECONDS)
        self.http.close()

    def limit_time(self, seconds: float | None) -> None:
        """Make every wait end with `TimedOut` this long from now. None lifts the limit."""
        self.http.deadline.move(seconds)

    def slow_index(self) -> TimedOut | None:
        """Return the error to raise if the time since `limit_time` went in waiting for an index."""
        return self.http.deadline.slow_index()

    def ahead(self, task: Callable[[], object]) -> None:
        """Warm the caches in the background. A failure surfaces only if the result is needed."""
        if not self.http.offline:
            self._pool.submit(task)

    def map(
        self, function: Callable[[T], U], items: Iterable[T], *, workers: int = CONNECTIONS
    ) -> list[U]:
        """Call the function on each item in parallel, within the time limit."""
        pool = Workers(workers)
        try:
            futures = [pool.submit(partial(function, item)) for item in items]
            return [self.http.deadline.wait(future) for future in futures]
        finally:
            pool.close()

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute the value for the first caller. Others wait for its result or its error."""
        if key in self._values:
            return cast(T, self._values[key])
        with self._lock:
            future, is_first = self._results.get(key), key not in self._results
            if future is None:
                future = self._results[key] = Future()
        if is_first:
            try:
                self._values[key] = value = compute()
                future.set_result(value)
            except BaseException as error:
                if isinstance(error, TimedOut):
                    # The next environment has time of its own.
                    del self._results[key]
                future.set_exception(error)
        try:
            result: T = future.result() if future.done() else self.http.deadline.wait(future)
        except TimedOut:
            if is_first or self.http.deadline.left <= 0:
                raise
            return self.once(key, compute)
        return result

    def page(self, index: str, project: str, absent: tuple[int, ...] = (404,)) -> Page:
        edition = self.edition(project)

        def fetch() -> Page:
            asked = self._refresh if isinstance(self._refresh, bool) else project in self._refresh
            page, is_from_cache = fetch_page(
                self.http, self.cache, index, project, absent, refresh=asked or edition > 0
            )
            if is_from_cache:
                self._from_cache.setdefault(project, set()).add((index, absent))
            return page

        return self.once(("page", index, project, edition), fetch)

    def listing(self, source: PackageSource, project: str) -> Page:
        """Return the project's files on an index or in a flat list, which may have none."""
        if source.is_flat:
            fetch = partial(fetch_linked, self.http, self.cache, source.url)
            return self.once(("find-links", source.url), fetch).get(project, Page())
        return self.page(source.url, project)

    def probe(self, source: PackageSource, project: str) -> Page:
        """Do the same for a source that is asked for every name, and has only some of them.

        Object storage answers 403 for what it lacks. So does an index that refuses the login,
        but then for its root as well.
        """
        try:
            return self.listing(source, project)
        except NetworkError as error:
            if error.status != 403 or source.is_flat:
                raise
            refuses = partial(variants.refuses_everything, self.http, source.url, (), ())
            if self.once(("refuses", source.url), refuses):
                raise
        return remember_absence(self.cache, page_url(source.url, project))

    def edition(self, project: str) -> int:
        """Return a number for the key of anything that is derived from the project's pages."""
        return self._editions.get(project, 0)

    def is_from_cache(self, project: str) -> bool:
        return not self.http.offline and project in self._from_cache

    def ask_again(self, project: str) -> bool:
        """Fetch those of the project's pages that came from the cache, and say if any had."""
        if self.http.offline or not (cached := self._from_cache.pop(project, None)):
            return False
        self._editions[project] = self.edition(project) + 1
        for index, absent in cached.copy():
            self.page(index, project, absent)
        return True

    def files(self, index: str, project: str) -> tuple[File, ...]:
        return self.page(index, project).files

    def variant_page(
        self,
        index: str,
        variant: str,
        project: str,
        *,
        is_marked: bool,
        witness: str,
        others: Iterable[str],
    ) -> Page:
        """Return the files of one variant, such as "cu124", with no upload times.

        Those times say when a file was last copied. A 403 means that the project is absent,
        unless the index also refuses the project `witness` in this and all `others` variants.
        """

        def page(folder: str) -> Page:
            try:
                found = self.page(folder, project)
            except NetworkError as error:
                if error.status != 403:
                    raise
                refused.append(page_url(folder, project))
                return Page()
            self._answering.add(index)
            return found

        def read() -> Page:
            own = page(child(index, variant))
            found = own if own.newest else page(index)
            probe = self.http, index, (witness, project), (variant, *others)
            if index not in self._answering and variants.refuses_everything(*probe):
                message = f"{index} answered HTTP 403 to every request"
                raise NetworkError(message, "Check the address and your credentials.", 403)
            self._answering.add(index)
            for url in refused:
                remember_absence(self.cache, url)
            return found.where(partial(variants.belongs, variant, is_marked=is_marked), dated=False)

        refused: list[str] = []
        return self.once(("variant", index, project, variant, self.edition(project)), read)

    def metadata(self, project: str, file: File, may_build: Collection[str] = ()) -> Metadata:
        def read() -> Metadata:
            if known := self.cache.get(bucket, key, Metadata):
                return known
            if file.is_wheel:
                found = checked(wheel_metadata(self.http, file))
            else:
                from cudalock.indexes.pypi.source_trees import sdist_metadata

                found = checked(sdist_metadata(self.http, project, file, may_build=builds))
            if _is_public(found):
                self.cache.put(bucket, key, found)
            return found

        bucket, builds = "metadata-3" if file.is_wheel else "sdist-metadata-5", project in may_build
        content = file.sha256 or file.url + self.http.addresses.fingerprint(file.url)
        key = f"{file.name} {content} {builds}"
        stated = self.once(key, read)
        return stated if stated.known or file.is_wheel else self._built(project, file, stated)

    def _built(self, project: str, file: File, stated: Metadata) -> Metadata:
        # Fetching ahead only guesses at what is needed, which is no reason to run anyone's code.
        builder = self.metadata_builder if threading.get_ident() == self._own_thread else None
        if builder or self.built_metadata:
            file = self.with_hash(file)
        if builder and file.sha256 not in self.built_metadata:
            found = self.once(("built", file.sha256), lambda: builder(project, file, stated))
            if found:
                self.built_metadata[file.sha256] = checked(found)
        return self.built_metadata.get(file.sha256, stated)

    def trust_hashes(self, hashes: Mapping[str, str]) -> None:
        """Take these sha256 hashes, by a locked file's key, for files that come without one."""
        self._locked_hashes |= {url: h for url, h in hashes.items() if SHA256.fullmatch(h)}

    def with_hash(self, file: File, key: str = "") -> File:
        """Return the file with its hash, which costs a download if nothing else gives it."""
        if file.sha256 or file.url.startswith("git+"):
            return file

        def digest() -> str:
            with tempfile.TemporaryFile() as download:
                sha256 = self.http.download(file.url, download)
                if not (download.read(8).startswith(_ARCHIVES) or file.name.endswith(".tar")):
                    raise NetworkError(f"{file.url} is not an archive", "Try again later.")
                return sha256

        known = self._locked_hashes.get(key or file.url)
        return replace(file, sha256=known or self._mutable("hashes", file.url, str, digest))

    def direct(self, project: str, url: str, may_build: Collection[str]) -> tuple[File, Metadata]:
        """Pin a `name @ URL` requirement to a hash or a commit."""
        source = self.http.addresses.register(url)
        public = source.public
        plain = re.sub(r"^git\+(ssh|https?)://|^git\+(?=\$)", "https://", public).replace("#", "")
        unfit = BadInput(
            f"{project} is required from an address that cannot be locked",
            "Use an http(s), git+https or git+ssh URL; a lock holds no local paths.",
        )
        if not SAFE_URL.fullmatch(plain) or self.http.local_path(public):
            raise unfit
        if public.startswith("git+"):
            return self._from_git(project, source, may_build=project in may_build)
        address, _, fragment = public.partition("#")
        # A variable may stand for the file's name too.
        named = self.http.addresses.reveal(address)[0] if "$" in _last(address) else address
        name, sha256 = unquote(_last(named)), parse_qs(fragment).get("sha256", [""])[0].lower()
        is_git_in_variable = named.startswith("git+")
        if is_git_in_variable or (sha256 and not SHA256.fullmatch(sha256)):
            raise unfit
        if named != address and not SAFE_FILE_NAME.fullmatch(name):
            raise unfit
        file = self.with_hash(File(name, address, sha256))
        return file, self.metadata(project, file, may_build)

    def _from_git(self, project: str, source: Address, *, may_build: bool) -> tuple[File, Metadata]:
        url = source.public

        def pin() -> tuple[str, Metadata]:
            pinned, metadata = git.pin(self.http, project, source, may_build=may_build)
            return pinned, checked(metadata)

        pinned, metadata = self._mutable(
            "git",
            f"{url} {may_build}",
            tuple[str, Metadata],
            pin,
            fixed=git.is_commit(git.split_revision(url)[1]),
            keep=lambda found: _is_public(found[1]),
        )
        if _is_public(metadata):
            # The next resolve asks for the commit, and may be offline.
            self.cache.put("git", f"{pinned} {may_build}", (pinned, metadata))
        return File(project, pinned), metadata

    def _mutable(
        self,
        bucket: str,
        key: str,
        kind: type[T],
        compute: Callable[[], T],
        *,
        fixed: bool = False,
        keep: Callable[[T], bool] = bool,
    ) -> T:
        """Fetch from an address whose content can change. The cache serves only when offline."""

        def fetch() -> T:
            if (fixed or self.http.offline) and (known := self.cache.get(bucket, key, kind)):
                return known
            if self.http.offline and not key.startswith("file:"):
                raise NetworkError(f"{key.split()[0]} is not in the cache", "Run once online.")
            value = compute()
            if keep(value):
                self.cache.put(bucket, key, value)
            return value

        return self.once((bucket, key), fetch)


def _last(url: str) -> str:
    return url.partition("?")[0].rpartition("/")[2]


def _is_public(metadata: Metadata) -> bool:
    """Say whether it may be cached. A private package can require a URL with a login in it."""
    return all(without_credentials(text) == text for text in metadata.requires)


@contextmanager
def open_repository(
    *, offline: bool = False, refresh: bool | Collection[str] = False
) -> Iterator[Repository]:
    """Open a repository with the user's own cache and settings.

    `refresh` names the projects to ask the index for though they are cached, or is True for all.
    With any of them, conda channels are asked again as well.
    """
    repository = Repository(Http(offline=offline), Cache(cache_folder()), refresh=refresh)
    try:
        yield repository
    finally:
        repository.close()


def user_index(project: Path) -> str:
    """Return the user's main index as their settings give it, to pass to `Http.register`."""
    return settings.index_url(project) or default_index()
