"""Everything that a resolve reads from Python indexes, fetched once and ahead of need."""

import re
import tempfile
import threading
from collections.abc import Callable, Collection, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qs, unquote, urlsplit

from msgspec.structs import replace

from cudalock.errors import BadInput, NetworkError
from cudalock.indexes import settings
from cudalock.indexes.cache import Cache, cache_folder
from cudalock.indexes.http import CONNECTIONS, Http
from cudalock.indexes.pypi import git
from cudalock.indexes.pypi.metadata import Metadata, checked, wheel_metadata
from cudalock.indexes.pypi.pages import SAFE_URL, File, Page, default_index, fetch_page

T = TypeVar("T")


class Repository:
    def __init__(self, http: Http, cache: Cache) -> None:
        self.http, self.cache = http, cache
        self._pool = ThreadPoolExecutor(CONNECTIONS)
        self._results: dict[Hashable, Future[Any]] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self.http.close()

    def ahead(self, task: Callable[[], object]) -> None:
        """Warm the caches in the background. A failure surfaces only if the result is needed."""
        if not self.http.offline:
            with suppress(RuntimeError):  # the pool has closed
                self._pool.submit(task)

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """The first caller computes; others wait for its result or its error."""
        with self._lock:
            future, is_first = self._results.get(key), key not in self._results
            if future is None:
                future = self._results[key] = Future()
        if is_first:
            try:
                future.set_result(compute())
            except BaseException as error:
                future.set_exception(error)
        result: T = future.result()
        return result

    def page(self, index: str, project: str, absent: tuple[int, ...] = (404,)) -> Page:
        return self.once(
            (index, project), lambda: fetch_page(self.http, self.cache, index, project, absent)
        )

    def files(self, index: str, project: str) -> tuple[File, ...]:
        return self.page(index, project).files

    def variant_page(self, index: str, variant: str, project: str) -> Page:
        """The files of one variant ("cu124") on PyTorch's index, where 403 means absent."""

        def belongs(file: File) -> bool:
            # Pages also list look-alikes (cu121_full, +cu121.with.pypi.cudnn) and, for a few
            # releases, wheels that only their folder marks as CUDA builds.
            folder = unquote(urlsplit(file.url).path).split("/")[-2]
            local = re.search(r"\+([^-]+)-", file.name)
            if re.fullmatch(r"(cu\d|cpu|rocm|xpu).*", folder) and folder != variant:
                return False
            return local[1] == variant if local else folder == variant or "triton" in project

        own = self.page(f"{index}/{variant}", project, (403, 404))
        page = own if own.newest else self.page(index, project, (403, 404))
        return self.once((index, project, variant), lambda: page.where(belongs))

    def metadata(self, project: str, file: File, may_build: Collection[str] = ()) -> Metadata:
        def read() -> Metadata:
            if file.is_wheel:
                return checked(wheel_metadata(self.http, file))
            from cudalock.indexes.pypi.source_trees import sdist_metadata

            return checked(sdist_metadata(self.http, project, file, may_build=project in may_build))

        key = f"{file.name} {file.sha256 or file.url} {project in may_build}"
        return self.once(key, lambda: self.cache.remember("metadata", key, Metadata, read))

    def with_hash(self, file: File) -> File:
        """The file with its hash, which costs a download where the index gives none."""
        if file.sha256 or file.url.startswith("git+"):
            return file

        def digest() -> str:
            with tempfile.TemporaryFile() as download:
                return self.http.download(file.url, download)

        return replace(file, sha256=self._mutable("hashes", file.url, str, digest))

    def direct(self, project: str, url: str, may_build: Collection[str]) -> tuple[File, Metadata]:
        """A `name @ URL` requirement, pinned to a hash or a commit."""
        public = self.http.register(url)
        if not SAFE_URL.fullmatch(re.sub(r"^git\+(ssh|https?)", "https", public).replace("#", "")):
            fix = "Use an http(s), git+https or git+ssh URL; a lock holds no local paths."
            raise BadInput(f"{project} is required from an address that cannot be locked", fix)
        if url.startswith("git+"):
            key = f"{public} {project in may_build}"
            pinned, metadata = self._mutable(
                "git",
                key,
                tuple[str, Metadata],
                lambda: git.pin(project, url, may_build=project in may_build),
                fixed=git.is_commit(git.split_revision(url)[1]),
            )
            # The next resolve asks for the commit, and may be offline.
            self.cache.put("git", f"{pinned} {project in may_build}", (pinned, metadata))
            return File(project, pinned), metadata
        address, _, fragment = public.partition("#")
        name = unquote(urlsplit(address).path.rpartition("/")[2])
        file = self.with_hash(File(name, address, parse_qs(fragment).get("sha256", [""])[0]))
        return file, self.metadata(project, file, may_build)

    def _mutable(
        self, bucket: str, key: str, kind: type[T], compute: Callable[[], T], *, fixed: bool = False
    ) -> T:
        """For an address whose content can change: the cache serves only when offline."""

        def fetch() -> T:
            if (fixed or self.http.offline) and (known := self.cache.get(bucket, key, kind)):
                return known
            if self.http.offline:
                raise NetworkError(f"{key.split()[0]} is not in the cache", "Run once online.")
            value = compute()
            self.cache.put(bucket, key, value)
            return value

        return self.once((bucket, key), fetch)


@contextmanager
def open_repository(*, offline: bool = False) -> Iterator[Repository]:
    """With the user's own cache and CA settings."""
    repository = Repository(
        Http(offline=offline, ca_bundles=settings.ca_bundles()), Cache(cache_folder())
    )
    try:
        yield repository
    finally:
        repository.close()


def user_index(project: Path) -> str:
    return settings.index_url(project) or default_index()
