"""This module is the one HTTP client. Its callers see only the public form of an address."""

import hashlib
import io
import logging
import math
import os
import shutil
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING
from urllib.parse import unquote, urljoin, urlsplit

from cudalock.errors import BadInput, NetworkError, TooLarge
from cudalock.indexes.addresses import Addresses, Login
from cudalock.indexes.logins import Logins
from cudalock.indexes.redaction import without_credentials as without_credentials
from cudalock.indexes.waiting import Deadline

if TYPE_CHECKING:
    from requests import Response

    from cudalock.indexes.session import Session

CONNECTIONS = 16
PAGE_LIMIT = 128 << 20
DOWNLOAD_LIMIT = 8 << 30
_BODY_ATTEMPTS = 3
_LONGEST_TIMEOUT = 86400
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reply:
    # This is the public form of the address that answered, after any redirect.
    url: str
    status: int
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    _location: str = field(default="", repr=False)

    @property
    def is_public(self) -> bool:
        """Say whether links can be joined to `url` as it stands."""
        return self._location == self.url


def timeout_seconds() -> float:
    text = os.environ.get("CUDALOCK_HTTP_TIMEOUT") or "30"
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= _LONGEST_TIMEOUT:
        message = f"CUDALOCK_HTTP_TIMEOUT: {text!r} is not a number of seconds"
        raise BadInput(message, "Write it like 60, or unset it.")
    return seconds


class Http:
    """This client retries, limits sizes and time, and sends each login only where it belongs.

    It trusts `ca_bundles` besides the authorities that the user's settings name.
    """

    def __init__(self, *, offline: bool = False, ca_bundles: Sequence[str] = ()) -> None:
        self.offline = offline
        # If this is set, conda channels are fetched even where their cached copy is fresh.
        self.refreshes_channels = False
        self.addresses, self.deadline = Addresses(), Deadline()
        # These hosts have refused or misread a request for the end of a file.
        self.without_suffix_ranges: set[str] = set()
        self._timeout, self._logins = timeout_seconds(), Logins(self.addresses)
        self._ca_bundles, self._lock = ca_bundles, threading.Lock()
        self._session: Session | None = None

    def _connect(self) -> "Session":
        """Make the session on first use, so that a run with no request never imports requests."""
        with self._lock:
            if self._session is None:
                from cudalock.indexes.session import Session

                self._session = Session(
                    self._ca_bundles, 2 * CONNECTIONS, self._logins, self.deadline
                )
            return self._session

    def close(self) -> None:
        if self._session:
            self._session.close()

    def register(self, url: str) -> str:
        """Keep the address's secrets for later requests, and return its public form."""
        return self.addresses.register(url).public

    def link(self, reply: Reply, target: str) -> tuple[str, bool]:
        """Return the public form of a link in a reply, and whether a later run can follow it."""
        # urljoin cannot parse a password with a bracket in it.
        is_absolute = target.startswith(("https://", "http://"))
        return self.addresses.conceal(target if is_absolute else urljoin(reply._location, target))

    def local_path(self, url: str) -> Path | None:
        """Return the path that a file: URL names, or None for any other URL."""
        private = self.addresses.reveal(url)[0] if url.startswith("$") else url
        if not private.startswith("file:"):
            return None
        path = urlsplit(self.addresses.reveal(url)[0]).path
        if sys.platform != "win32":
            # urllib.request is slow to import, and does no more than this here.
            return Path(unquote(path))
        from urllib.request import url2pathname

        return Path(url2pathname(path))

    def get(
        self, url: str, headers: Mapping[str, str] | None = None, limit: int = PAGE_LIMIT
    ) -> Reply:
        body = io.BytesIO()
        reply = self.save(url, body, headers, limit)
        return Reply(reply.url, reply.status, reply.headers, body.getvalue(), reply._location)

    def download(self, url: str, into: IO[bytes], sha256: str = "") -> str:
        """Save a whole file, check it against `sha256` if that is known, and return its hash."""
        self.save(url, into, {"Accept-Encoding": "identity"})
        into.seek(0)
        digest = hashlib.sha256()
        while chunk := into.read(1 << 20):
            digest.update(chunk)
        into.seek(0)
        if sha256 and digest.hexdigest() != sha256:
            raise NetworkError(f"{url} does not have the sha256 hash that is stated for it")
        return digest.hexdigest()

    def save(
        self,
        url: str,
        into: IO[bytes],
        headers: Mapping[str, str] | None = None,
        limit: int = DOWNLOAD_LIMIT,
    ) -> Reply:
        """Replace the content of `into` with the body of the reply."""
        if path := self.local_path(url):
            return self._copy(url, path, into)
        self._require_network(url)
        return self.deadline.run(url, lambda: self._save(url, into, headers, limit))

    def _copy(self, url: str, path: Path, into: IO[bytes]) -> Reply:
        into.seek(0)
        into.truncate()
        try:
            with (path / "index.html" if path.is_dir() else path).open("rb") as file:
                shutil.copyfileobj(file, into)
        except OSError as error:
            status = 404 if isinstance(error, FileNotFoundError) else None
            raise NetworkError(f"{url} cannot be read: {error.strerror}", "", status) from None
        return Reply(url, 200, {}, b"", self.addresses.reveal(url)[0])

    def _save(
        self, url: str, into: IO[bytes], headers: Mapping[str, str] | None, limit: int
    ) -> Reply:
        from requests import RequestException

        # urllib3 retries only until the headers arrive; a body can still break off.
        for _ in range(_BODY_ATTEMPTS):
            into.seek(0)
            into.truncate()
            with self.stream(url, headers) as response:
                size = response.raw.length_remaining or 0
                try:
                    for chunk in response.iter_content(1 << 18) if size <= limit else ():
                        into.write(chunk)
                        self.deadline.check(url)
                        if (size := into.tell()) > limit:
                            break
                except RequestException:
                    continue
                if size > limit:
                    raise TooLarge(f"{url} is larger than the limit of {limit >> 20} MiB")
                final = self.addresses.conceal(response.url)[0] if response.history else url
                return Reply(final, response.status_code, response.headers, b"", response.url)
        raise NetworkError(f"{url} broke off {_BODY_ATTEMPTS} times", "Try again later.")

    def _require_network(self, url: str) -> None:
        if self.offline:
            raise NetworkError(f"{url} is not in the cache", "Run once without --offline.")

    @contextmanager
    def stream(self, url: str, headers: Mapping[str, str] | None = None) -> Iterator["Response"]:
        """Yield a response whose body is unread. Any status that was not asked for is an error."""
        self._require_network(url)
        headers = headers or {}
        with self._request(url, headers) as response:
            status = response.status_code
            _log.debug("GET %s %s: %d", url, headers.get("Range", "whole"), status)
            cause = {206: "Range", 304: "If-None-Match"}.get(status)
            # A proxy that rewrites headers may answer 203.
            if status not in (200, 203) and cause not in headers:
                raise self._refusal(url, response)
            yield response

    def _request(self, url: str, headers: Mapping[str, str]) -> "Response":
        from urllib3.exceptions import HTTPError

        private, own = self.addresses.reveal(url)
        if not private.lower().startswith(("http://", "https://")):
            fix = 'Correct the setting that names it, as in "https://mirror.example/simple".'
            raise BadInput(f"{url} is not an http(s) or file address", fix)
        tried: list[Login | None] = []
        try:
            for login in [own] if own else self._logins.candidates(private):
                if login in tried:
                    continue
                self.deadline.check(url)
                response = self._connect().fetch(private, headers, login, self._timeout)
                if response.status_code != 401 and not self._is_ambiguous(private, response):
                    if tried and login and response.ok:
                        self._logins.accept(private, login)
                    break
                tried.append(login)
                response.close()
        except (OSError, ValueError, HTTPError) as error:
            self.deadline.check(url)
            # The error's own text can quote a token or a proxy's password.
            message = f"could not fetch {url}: {type(error).__name__}"
            fix = "Check the address, your connection, and your proxy and CA settings."
            raise NetworkError(message, fix) from None
        return response

    def _is_ambiguous(self, private: str, response: "Response") -> bool:
        """Say whether a 403 may only mean that the file belongs to another index of its host."""
        if response.status_code != 403:
            return False
        nearest = self.addresses.nearest(private)
        return len(nearest) > 1 and not nearest[0][1]

    def _refusal(self, url: str, response: "Response") -> NetworkError:
        status, fix = response.status_code, ""
        if status in (401, 403):
            nearest = self.addresses.nearest(self.addresses.reveal(url)[0])
            unset = " and ".join(nearest[0][0].unset) if nearest else ""
            fix = f"Set {unset}." if unset else "Check your credentials for this address."
        error = NetworkError(f"{url} answered HTTP {status}", fix, status)
        if response.history:
            error.redirect = self.addresses.conceal(response.url)[0]
        return error
