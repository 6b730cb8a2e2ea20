"""Project pages of the Simple API, in JSON or HTML, digested and cached."""

import re
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from urllib.parse import urldefrag, urljoin

import msgspec
from msgspec import Struct

from cudalock.errors import NetworkError
from cudalock.net.cache import Cache
from cudalock.net.http import Http, Reply

_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"  # noqa: E501
# These end up in requirements files and Dockerfiles, so nothing else is let in.
_SAFE_FILE_NAME = re.compile(r"[A-Za-z0-9][\w.+!-]*", re.ASCII)
SAFE_URL = re.compile(r"https?://[\w.~:/?@!&()*+,;=%\[\]-]+", re.ASCII)
_SHA256 = re.compile(r"[0-9a-f]{64}")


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


class _CachedPage(Struct, array_like=True):
    files: tuple[File, ...]
    etag: str = ""
    fresh_until: float = 0.0


class _JsonFile(Struct, rename="kebab"):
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


def default_index() -> str:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    return PYPI_SIMPLE_ENDPOINT


def fetch_page(
    http: Http, cache: Cache, index: str, project: str, absent: tuple[int, ...] = (404,)
) -> tuple[File, ...]:
    """The project's files; none if the index answers with a status in `absent`."""
    url = f"{index.rstrip('/')}/{project}/"
    cached = cache.get("pages", url, _CachedPage)
    if cached and (http.offline or time.time() < cached.fresh_until):
        return cached.files
    headers = {"Accept": _ACCEPT} | (
        {"If-None-Match": cached.etag} if cached and cached.etag else {}
    )
    try:
        reply = http.get(url, headers)
    except NetworkError as error:
        if error.status not in absent:
            raise
        cache.put("pages", url, _CachedPage(()))
        return ()
    files = cached.files if cached and reply.status == 304 else _parse(reply)
    max_age = re.search(r"max-age=(\d+)", reply.headers.get("Cache-Control", ""))
    fresh_until = time.time() + int(max_age[1]) if max_age else 0.0
    cache.put("pages", url, _CachedPage(files, reply.headers.get("ETag", ""), fresh_until))
    return files


def _parse(reply: Reply) -> tuple[File, ...]:
    is_json = "json" in reply.headers.get("Content-Type", "")
    try:
        files = list(_json_files(reply) if is_json else _html_files(reply))
    except (msgspec.DecodeError, ValueError) as error:
        raise NetworkError(f"{reply.url} is not a package index page: {error}") from None
    return tuple(
        file
        for file in files
        if _SAFE_FILE_NAME.fullmatch(file.name)
        and SAFE_URL.fullmatch(file.url)
        and (not file.sha256 or _SHA256.fullmatch(file.sha256))
    )


def _json_files(reply: Reply) -> Iterator[File]:
    for entry in msgspec.json.decode(reply.body, type=_JsonPage).files:
        absolute = entry.url.startswith(("https://", "http://"))
        yield File(
            entry.filename,
            (entry.url if absolute else urljoin(reply.url, entry.url)).partition("#")[0],
            entry.hashes.get("sha256", "").lower(),
            entry.size,
            _timestamp(entry.upload_time),
            entry.requires_python or "",
            entry.yanked not in (False, None),
            (entry.core_metadata or entry.dist_info_metadata) not in (False, None),
        )


def _html_files(reply: Reply) -> Iterator[File]:
    from pypi_simple import RepositoryPage

    for link in RepositoryPage.from_html(reply.body, base_url=reply.url).links:
        url, fragment = urldefrag(link.url)
        uploaded = link.get_str_attrib("data-upload-time")
        sidecar = link.attrs.get("data-core-metadata", link.attrs.get("data-dist-info-metadata"))
        yield File(
            link.text.strip(),
            url,
            fragment.removeprefix("sha256=").lower() if fragment.startswith("sha256=") else "",
            None,
            _timestamp(datetime.fromisoformat(uploaded) if uploaded else None),
            link.get_str_attrib("data-requires-python") or "",
            "data-yanked" in link.attrs,
            sidecar not in (None, "false"),
        )


def _timestamp(moment: datetime | None) -> float | None:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None
