"""One HTTP client: retries, size limits, and credentials that stay with their host."""

import hashlib
import io
import logging
import os
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from cudalock.errors import NetworkError

if TYPE_CHECKING:
    from requests import Response

    from cudalock.indexes.session import Session

CONNECTIONS = 16
PAGE_LIMIT = 128 << 20
DOWNLOAD_LIMIT = 8 << 30
_BODY_ATTEMPTS = 3
_log = logging.getLogger(__name__)


def without_credentials(text: str) -> str:
    """Drop `user:password@` and conda's `/t/TOKEN` from every URL in the text."""
    text = re.sub(r"(https?://)[^/\s]*@", r"\1", text)
    return re.sub(r"(https?://[^/\s]+)/t/[^/\s]+", r"\1", text)


@dataclass(frozen=True)
class Reply:
    url: str
    status: int
    headers: Mapping[str, str]
    body: bytes


class Http:
    def __init__(self, *, offline: bool = False, ca_bundles: Sequence[str] = ()) -> None:
        self.offline = offline
        self._timeout = float(os.environ.get("CUDALOCK_HTTP_TIMEOUT", "30"))
        self._logins: dict[tuple[str, str], tuple[str, str]] = {}
        self._tokens: dict[str, str] = {}
        self._ca_bundles, self._lock = ca_bundles, threading.Lock()
        self._session: Session | None = None

    def _connect(self) -> "Session":
        """A run that needs no network never imports requests."""
        with self._lock:
            if self._session is None:
                from cudalock.indexes.session import Session

                self._session = Session(self._ca_bundles, 2 * CONNECTIONS)
            return self._session

    def close(self) -> None:
        if self._session:
            self._session.close()

    def register(self, url: str) -> str:
        """Keep the URL's credentials for requests to its host, and return it without them."""
        url = os.path.expandvars(url)
        public = without_credentials(url)
        parts, origin = urlsplit(url), urlsplit(public)
        if parts.username is not None:
            login = unquote(parts.username), unquote(parts.password or "")
            self._logins[origin.scheme, origin.netloc] = login
        if parts.path != origin.path:
            self._tokens[public.rstrip("/") + "/"] = origin._replace(path=parts.path).geturl()
        return public

    def get(
        self, url: str, headers: Mapping[str, str] | None = None, limit: int = PAGE_LIMIT
    ) -> Reply:
        body = io.BytesIO()
        reply = self.save(url, body, headers, limit)
        return Reply(reply.url, reply.status, reply.headers, body.getvalue())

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
        # urllib3 retries only until the headers arrive; a body can still break off.
        for _ in range(_BODY_ATTEMPTS):
            into.seek(0)
            into.truncate()
            with self.stream(url, headers) as response:
                from requests import RequestException

                too_large = NetworkError(f"{url} is larger than the limit of {limit >> 20} MiB")
                if int(response.headers.get("Content-Length", 0)) > limit:
                    raise too_large
                try:
                    for chunk in response.iter_content(1 << 18):
                        into.write(chunk)
                        if into.tell() > limit:
                            raise too_large
                except RequestException:
                    continue
                final_url = without_credentials(response.url)
                return Reply(final_url, response.status_code, response.headers, b"")
        raise NetworkError(f"{url} broke off {_BODY_ATTEMPTS} times", "Try again later.")

    @contextmanager
    def stream(self, url: str, headers: Mapping[str, str] | None = None) -> Iterator["Response"]:
        if self.offline:
            raise NetworkError(f"{url} is not in the cache", "Run once without --offline.")
        from requests import RequestException

        try:
            response = self._connect().get(
                self.with_token(url),
                headers=headers,
                auth=self.login(url),
                stream=True,
                timeout=self._timeout,
            )
        except RequestException as error:
            # The error's own text can quote a token or a proxy's password.
            message = f"could not fetch {url}: {type(error).__name__}"
            fix = "Check the address, your connection, and your proxy and CA settings."
            raise NetworkError(message, fix) from None
        with response:
            status = response.status_code
            _log.debug("GET %s: %d", url, status)
            if status >= 400:
                fix = "Check your credentials for this host." if status in (401, 403) else ""
                raise NetworkError(f"{url} answered HTTP {status}", fix, status)
            yield response

    def login(self, url: str) -> tuple[str, str] | None:
        parts = urlsplit(url)
        return self._logins.get((parts.scheme, parts.netloc))

    def with_token(self, url: str) -> str:
        for public, private in self._tokens.items():
            if url.startswith(public):
                return f"{private.rstrip('/')}/{url.removeprefix(public)}"
        return url
