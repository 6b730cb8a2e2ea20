"""Project pages of the Simple API, in JSON or HTML, digested and cached.

A page can list thousands of files, of which a resolve reads a few, so each version's files stay
packed until they are asked for.
"""

import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import cache
from itertools import islice
from urllib.parse import urldefrag, urljoin

import msgspec
import zstandard
from msgspec import Struct
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from cudalock.errors import NetworkError
from cudalock.indexes.cache import Cache, cache_folder
from cudalock.indexes.http import Http, Reply

_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"  # noqa: E501
# These end up in requirements files and Dockerfiles, so nothing else is let in.
_SAFE_FILE_NAME = re.compile(r"[A-Za-z0-9][\w.+!-]*", re.ASCII)
SAFE_URL = re.compile(r"https?://[\w.~:/?@!&()*+,;=%\[\]-]+", re.ASCII)
SDIST_SUFFIXES = (".tar.gz", ".zip", ".tar.bz2", ".tgz")
_SHA256 = re.compile(r"[0-9a-f]{64}")
# Threads cannot parse in parallel anyway, and taking turns holds one decoded page at a time.
_parsing = threading.Lock()


class File(Struct, frozen=True, array_like=True):
    name: str
    url: str
    sha256: str = ""
    size: int | None = None
    uploaded: float | None = None
    requires_python: str = ""
    yanked: bool = False
    has_sidecar: bool = False

    @property
    def is_wheel(self) -> bool:
        return self.name.endswith(".whl")


class _JsonFile(Struct, rename="kebab", omit_defaults=True, gc=False):
    filename: str
    url: str
    hashes: dict[str, str] = {}
    size: int | None = None
    upload_time: datetime | None = None
    requires_python: str | None = None
    yanked: bool | str | None = False
    core_metadata: bool | dict[str, str] | None = None
    dist_info_metadata: bool | dict[str, str] | None = None


class _JsonPage(Struct):
    files: list[_JsonFile]


# A version, and its packed files.
PackedRelease = tuple[str, bytes]
_NEWEST_RELEASES = 4
_unpack = msgspec.msgpack.Decoder(list[_JsonFile]).decode


class Page(Struct, frozen=True, array_like=True):
    url: str = ""
    newest: tuple[PackedRelease, ...] = ()
    # The other releases, compressed.
    older: bytes = b""

    @classmethod
    def of(cls, url: str, releases: Iterable[PackedRelease]) -> "Page":
        remaining = iter(releases)
        newest, older = tuple(islice(remaining, _NEWEST_RELEASES)), list(remaining)
        return cls(
            url, newest, zstandard.compress(msgspec.msgpack.encode(older), 1) if older else b""
        )

    @property
    def releases(self) -> Iterator[PackedRelease]:
        """Newest first."""
        yield from self.newest
        if self.older:
            yield from msgspec.msgpack.decode(
                zstandard.decompress(self.older), type=list[PackedRelease]
            )

    def unpack(self, packed: bytes) -> tuple[File, ...]:
        return tuple(filter(_is_safe, (_file(self.url, entry) for entry in _unpack(packed))))

    @property
    def files(self) -> tuple[File, ...]:
        return tuple(file for _, packed in self.releases for file in self.unpack(packed))

    def where(self, keep: Callable[[File], bool]) -> "Page":
        kept = (
            (version, [entry for entry in _unpack(packed) if keep(_file(self.url, entry))])
            for version, packed in self.releases
        )
        return Page.of(self.url, ((v, msgspec.msgpack.encode(e)) for v, e in kept if e))


class _CachedPage(Struct, array_like=True):
    page: Page
    etag: str = ""
    fresh_until: float = 0.0


def default_index() -> str:
    def ask() -> str:
        from pypi_simple import PYPI_SIMPLE_ENDPOINT

        return PYPI_SIMPLE_ENDPOINT

    # That import takes as long as a warm resolve.
    return Cache(cache_folder()).remember("defaults", "index", str, ask)


@cache
def parse_version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def _version_text(project: str, file_name: str) -> str:
    if file_name.endswith(".whl"):
        parts = file_name.split("-")
        return parts[1] if len(parts) in (5, 6) else ""
    for suffix in SDIST_SUFFIXES:
        if file_name.endswith(suffix):
            stem = file_name.removesuffix(suffix)
            last = stem.rpartition("-")[2]
            return last if parse_version(last) else stem[len(project) + 1 :]
    return ""


def name_version(project: str, file_name: str) -> Version | None:
    if not file_name.endswith(".whl"):
        return parse_version(_version_text(project, file_name))
    try:
        return parse_wheel_filename(file_name)[1]
    except InvalidWheelFilename:
        return None


def fetch_page(
    http: Http, cache: Cache, index: str, project: str, absent: tuple[int, ...] = (404,)
) -> Page:
    """It is empty if the index answers with a status in `absent`."""
    url = f"{index.rstrip('/')}/{project}/"
    cached = cache.get("pages", url, _CachedPage)
    if cached and (http.offline or time.time() < cached.fresh_until):
        return cached.page
    headers = {"Accept": _ACCEPT} | (
        {"If-None-Match": cached.etag} if cached and cached.etag else {}
    )
    try:
        reply = http.get(url, headers)
    except NetworkError as error:
        if error.status not in absent:
            raise
        cache.put("pages", url, _CachedPage(Page()))
        return Page()
    with _parsing:
        page = cached.page if cached and reply.status == 304 else _parse(project, reply)
    max_age = re.search(r"max-age=(\d+)", reply.headers.get("Cache-Control", ""))
    fresh_until = time.time() + int(max_age[1]) if max_age else 0.0
    cache.put("pages", url, _CachedPage(page, reply.headers.get("ETag", ""), fresh_until))
    return page


def _parse(project: str, reply: Reply) -> Page:
    try:
        if "json" in reply.headers.get("Content-Type", ""):
            entries = msgspec.json.decode(reply.body, type=_JsonPage).files
        else:
            entries = list(_html_entries(reply))
    except (msgspec.DecodeError, ValueError) as error:
        raise NetworkError(f"{reply.url} is not a package index page: {error}") from None
    return Page.of(reply.url, _by_version(project, entries))


def _by_version(project: str, entries: Iterable[_JsonFile]) -> Iterator[PackedRelease]:
    by_text = defaultdict(list)
    by_version: dict[Version, list[_JsonFile]] = defaultdict(list)
    for entry in entries:
        by_text[_version_text(project, entry.filename)].append(entry)
    # 1.0 and 1.0.0 are one version.
    for text, same in by_text.items():
        if (version := parse_version(text)) is not None:
            by_version[version] += same
    for version in sorted(by_version, reverse=True):
        yield str(version), msgspec.msgpack.encode(by_version[version])


def _is_safe(file: File) -> bool:
    has_sound_hash = not file.sha256 or _SHA256.fullmatch(file.sha256)
    return bool(
        _SAFE_FILE_NAME.fullmatch(file.name) and SAFE_URL.fullmatch(file.url) and has_sound_hash
    )


def _file(base: str, entry: _JsonFile) -> File:
    absolute, moment = entry.url.startswith(("https://", "http://")), entry.upload_time
    return File(
        entry.filename,
        (entry.url if absolute else urljoin(base, entry.url)).partition("#")[0],
        entry.hashes.get("sha256", "").lower(),
        entry.size,
        moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None,
        entry.requires_python or "",
        entry.yanked not in (False, None),
        (entry.core_metadata or entry.dist_info_metadata) not in (False, None),
    )


def _html_entries(reply: Reply) -> Iterator[_JsonFile]:
    from pypi_simple import RepositoryPage

    for link in RepositoryPage.from_html(reply.body, base_url=reply.url).links:
        url, fragment = urldefrag(link.url)
        algorithm, _, digest = fragment.partition("=")
        uploaded = link.get_str_attrib("data-upload-time")
        sidecar = link.attrs.get("data-core-metadata", link.attrs.get("data-dist-info-metadata"))
        yield _JsonFile(
            link.text.strip(),
            url,
            {algorithm: digest},
            upload_time=datetime.fromisoformat(uploaded) if uploaded else None,
            requires_python=link.get_str_attrib("data-requires-python"),
            yanked="data-yanked" in link.attrs,
            core_metadata=sidecar not in (None, "false"),
        )
