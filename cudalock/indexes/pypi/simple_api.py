"""This module fetches project pages, tells them from what a sick index sends, and caches them."""

import hashlib
import logging
import re
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urljoin

import msgspec
from msgspec import Struct
from packaging.utils import canonicalize_name

from cudalock.errors import NetworkError
from cudalock.indexes import settings
from cudalock.indexes.addresses import child
from cudalock.indexes.cache import Cache
from cudalock.indexes.http import Http, Reply
from cudalock.indexes.pypi.pages import SDIST_SUFFIXES, Link, Page, by_version, project_of

_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"  # noqa: E501
# A link made of these alone needs no quoting, and holds no login or query.
_PLAIN = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.~:/!&()*+,;=%#-"
# Threads cannot parse in parallel anyway, and taking turns holds one decoded page at a time.
_parsing = threading.Lock()
_log = logging.getLogger(__name__)


class _JsonPage(Struct):
    files: list[Link]


class _CachedPage(Struct, array_like=True):
    page: Page
    etag: str = ""
    fresh_until: float = 0.0
    # This changes with the value of a variable in the address.
    fingerprint: str = ""
    # Many mirrors send no ETag. This spares the parsing of a reply that has not changed.
    digest: bytes = b""


class Fetched(NamedTuple):
    page: Page
    # The index was not asked.
    is_from_cache: bool


def page_url(index: str, project: str) -> str:
    return child(index, f"{project}/")


def fetch_page(
    http: Http,
    cache: Cache,
    index: str,
    project: str,
    absent: tuple[int, ...] = (404,),
    *,
    refresh: bool = False,
) -> Fetched:
    """Return the project's page, which is empty if the index's status is one of `absent`."""
    if index == settings.NO_INDEX:
        raise settings.no_index_error(project)
    url = page_url(index, project)
    folder = http.local_path(url)
    if folder and folder.is_dir() and not (folder / "index.html").exists():
        pages = _by_project(url, _folder_links(http, url, folder))
        return Fetched(pages.get(project, Page()), False)
    cached, fingerprint = cache.get("pages", url, _CachedPage), http.addresses.fingerprint(url)
    if cached and not http.offline and cached.fingerprint != fingerprint:
        cached = None
    if cached and (http.offline or (time.time() < cached.fresh_until and not refresh)):
        return Fetched(cached.page, True)
    headers = {"Accept": _ACCEPT}
    if cached and cached.etag:
        headers |= {"If-None-Match": cached.etag}
    # This also makes a caching proxy ask again.
    if refresh:
        headers |= {"Cache-Control": "max-age=0"}
    try:
        reply = http.get(url, headers)
    except NetworkError as error:
        root = http.local_path(index)
        # A login page's own 404 says nothing of the project.
        answered = error.redirect.partition("?")[0].rstrip("/").rpartition("/")[2]
        is_elsewhere = error.redirect and canonicalize_name(answered) != project
        if error.status not in absent or is_elsewhere or (root and not root.is_dir()):
            raise
        return Fetched(remember_absence(cache, url), False)
    digest, etag = hashlib.sha256(reply.body).digest(), ""
    if cached and reply.status == 304:
        page, lasts, digest, etag = cached.page, True, cached.digest, cached.etag
    elif cached and reply.is_public and (cached.digest, cached.page.url) == (digest, reply.url):
        page, lasts = cached.page, True
    else:
        with _parsing:
            page, lasts = _parse(http, project, reply)
    etag = reply.headers.get("ETag", etag)
    max_age = re.search(r"max-age=(\d{1,9})", reply.headers.get("Cache-Control", ""))
    fresh_until = time.time() + int(max_age[1]) if max_age else 0.0
    # Where links had secrets of their own, only a new copy of the page can give them again.
    if not lasts:
        etag, fresh_until, digest = "", 0.0, b""
    entry = _CachedPage(page, etag, fresh_until, fingerprint, digest)
    if entry != cached:
        cache.put("pages", url, entry)
    return Fetched(page, False)


def fetch_linked(http: Http, cache: Cache, url: str) -> dict[str, Page]:
    """Return the files that a find-links page or folder lists, as a page for each project."""
    path = http.local_path(url)
    if path and path.is_dir():
        return _by_project(f"{url}/", _folder_links(http, f"{url}/", path))
    if http.offline and not path:
        cached = cache.get("find-links", url, dict[str, Page])
        if cached is not None:
            return cached
    reply = http.get(url, {"Accept": "text/html"})
    links = [link for link in _html_links(reply) if project_of(link.filename)]
    if not links:
        fix = "Check the address. The server may be down for maintenance, or want you to log in."
        raise NetworkError(f"{url} lists no wheel or sdist", fix)
    _make_public(http, reply, links)
    pages = _by_project(reply.url, links)
    cache.put("find-links", url, pages)
    return pages


def _folder_links(http: Http, url: str, folder: Path) -> list[Link]:
    """List a folder's files, and as pip does, the links of its index.html."""
    links = {}
    if (folder / "index.html").is_file():
        reply = http.get(url)
        links = {link.filename: link for link in _html_links(reply)}
        _make_public(http, reply, list(links.values()))
    try:
        names = sorted(path.name for path in folder.iterdir())
    except OSError as error:
        raise NetworkError(f"{url} cannot be read: {error.strerror}") from None
    for name in names:
        links.setdefault(name, Link(name, url + quote(name)))
    return [link for link in links.values() if project_of(link.filename)]


def _by_project(url: str, links: list[Link]) -> dict[str, Page]:
    grouped: dict[str, list[Link]] = {}
    for link in links:
        grouped.setdefault(project_of(link.filename), []).append(link)
    return {name: Page.of(url, by_version(name, own)) for name, own in grouped.items()}


def remember_absence(cache: Cache, url: str) -> Page:
    cache.put("pages", url, _CachedPage(Page()))
    return Page()


def _parse(http: Http, project: str, reply: Reply) -> tuple[Page, bool]:
    """Return the page, and whether a later run can follow its links."""
    try:
        if "json" in reply.headers.get("Content-Type", ""):
            links = msgspec.json.decode(reply.body, type=_JsonPage).files
        else:
            links = list(_html_links(reply))
            _require_project_page(project, reply, links)
    except (msgspec.DecodeError, ValueError, AssertionError, RecursionError) as error:
        message = f"{reply.url} is not a package index page: {error}"
        fix = "The index may be down for maintenance, or want you to log in."
        raise NetworkError(http.addresses.redact(message), fix) from None
    lasts = _make_public(http, reply, links)
    _log.debug("%s lists %d files", reply.url, len(links))
    return Page.of(reply.url, by_version(project, links)), lasts


def _require_project_page(project: str, reply: Reply, links: list[Link]) -> None:
    """Tell a project with no files from a maintenance or login page, which has none either."""
    is_own = re.compile(rf"{re.escape(project)}-v?\d").match
    if not any(is_own(canonicalize_name(link.filename)) for link in links) and not re.search(
        rb"(?i)name=.(pypi:repository|api)-version|<(title|h1)>\s*links for\b|: links</", reply.body
    ):
        raise ValueError(f"it lists no file of {project}")


def _make_public(http: Http, reply: Reply, links: list[Link]) -> bool:
    """Quote the links and take their secrets out. Return whether a later run can follow them."""
    # One look at all the links spares most pages any work for each file.
    text = "#".join([link.url for link in links])
    is_plain = not text.encode().translate(None, _PLAIN) and "/t/" not in text
    if is_plain and reply.is_public and not http.addresses.mentions_secret(text):
        return True
    lasts = True
    for link in links:
        target, link.url = link.url.strip(), ""
        if "$" in target:
            link.flaw = "its link holds a $, which installers take for a variable"
        elif not target.isprintable():
            link.flaw = "its link holds a control character"
        else:
            with suppress(ValueError):
                link.url, is_whole = http.link(reply, target)
                lasts &= is_whole
    return lasts


def _html_links(reply: Reply) -> Iterator[Link]:
    from cudalock.indexes.pypi.html_pages import Anchors

    parser = Anchors()
    parser.feed(reply.body.decode(errors="replace"))
    for anchor in parser.anchors:
        url, _, fragment = anchor["href"].partition("#")
        uploaded = None
        if parser.base or "data-upload-time" in anchor:
            with suppress(ValueError):
                url = urljoin(parser.base, url)
                uploaded = datetime.fromisoformat(anchor.get("data-upload-time", ""))
        # A web server's own listing shortens long names in the text.
        name = anchor["text"].strip()
        if not name.endswith((".whl", *SDIST_SUFFIXES)):
            name = unquote(url.partition("?")[0].rpartition("/")[2])
        sidecar = anchor.get("data-core-metadata", anchor.get("data-dist-info-metadata", "false"))
        yield Link(
            name,
            url,
            _hashes(fragment),
            upload_time=uploaded,
            requires_python=anchor.get("data-requires-python"),
            yanked="data-yanked" in anchor,
            core_metadata=_hashes(sidecar) or sidecar != "false",
        )


def _hashes(text: str) -> dict[str, str]:
    return {"sha256": text[7:].partition("&")[0]} if text.startswith("sha256=") else {}
