"""This module tunes a requests session for hundreds of small requests to a few hosts."""

import ssl
import threading
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth
from requests.utils import DEFAULT_CA_BUNDLE_PATH, get_environ_proxies
from urllib3.util import Retry, create_urllib3_context

from cudalock.errors import BadInput
from cudalock.indexes import settings
from cudalock.indexes.addresses import Login
from cudalock.indexes.logins import Logins
from cudalock.indexes.waiting import Deadline


def _retries(deadline: Deadline) -> Retry:
    class UntilDeadline(Retry):
        def is_exhausted(self) -> bool:
            return deadline.left <= 0 or super().is_exhausted()

    return UntilDeadline(
        total=4,
        backoff_factor=0.25,
        status_forcelist=(429, 500, 502, 503, 504),
        raise_on_status=False,
        retry_after_max=60,
    )


def _sign(request: requests.PreparedRequest, login: Login | None) -> None:
    if login:
        # By itself, requests encodes a login as Latin-1 and fails on any other letter.
        HTTPBasicAuth(*(part.encode(errors="surrogateescape") for part in login))(request)


class Session(requests.Session):
    def __init__(
        self, ca_bundles: Sequence[str], connections: int, logins: Logins, deadline: Deadline
    ) -> None:
        super().__init__()
        self.headers["User-Agent"] = "cudalock"
        adapter = _Adapter(ca_bundles, connections, _retries(deadline))
        self.mount("https://", adapter)
        self.mount("http://", adapter)
        self._logins, self._proxies_for = logins, cache(get_environ_proxies)

    def fetch(
        self, url: str, headers: Mapping[str, str], login: Login | None, timeout: float
    ) -> requests.Response:
        """Send a GET. `get` would read netrc and search all variables for proxies each time."""
        request = requests.PreparedRequest()
        request.prepare("GET", url, {**self.headers, **headers}, cookies=self.cookies.copy())
        _sign(request, login)
        parts = urlsplit(url)
        proxies = self._proxies_for(f"{parts.scheme}://{parts.netloc}")
        return self.send(request, stream=True, timeout=timeout, proxies=proxies)

    def rebuild_auth(self, prepared_request: Any, response: Any) -> None:
        """Give a redirected request the login of the address that it goes to."""
        before, after = response.request.url, prepared_request.url
        login = self._logins.first(after)
        if self.should_strip_auth(before, after):  # type: ignore[no-untyped-call]
            prepared_request.headers.pop("Authorization", None)
            _sign(prepared_request, login)
        elif login != self._logins.first(before):
            if urlsplit(before).scheme == urlsplit(after).scheme:
                prepared_request.headers.pop("Authorization", None)
            _sign(prepared_request, login)


class _Adapter(HTTPAdapter):
    """This adapter shares one TLS context. requests would read the CA bundle per connection."""

    def __init__(self, ca_bundles: Sequence[str], connections: int, retries: Retry) -> None:
        super().__init__(max_retries=retries, pool_maxsize=connections)
        self._ca_bundles, self._lock = ca_bundles, threading.Lock()

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context, fix = create_urllib3_context(), "Correct the setting that names it."
        bundles = (DEFAULT_CA_BUNDLE_PATH, *self._ca_bundles, *settings.ca_bundles())
        for path in dict.fromkeys(bundles):
            try:
                context.load_verify_locations(*((None, path) if Path(path).is_dir() else (path,)))
            except OSError as error:
                message = f"the CA bundle {path} cannot be read: {error.strerror}"
                raise BadInput(message, fix) from None
        if found := settings.client_certificate():
            try:
                # With no password given, OpenSSL would ask the terminal for one.
                context.load_cert_chain(*found, password="")
            except OSError as error:
                message = f"the client certificate {found[0]} cannot be read: {error.strerror}"
                raise BadInput(message, fix) from None
        return context

    def build_connection_pool_key_attributes(
        self, request: requests.PreparedRequest, verify: Any, cert: Any = None
    ) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, True, cert)
        if host["scheme"] == "https":
            with self._lock:
                pool["ssl_context"] = self._tls
        return host, pool

    def cert_verify(self, *_: object, **__: object) -> None:
        """Do nothing. The inherited method would load a bundle into the shared context again."""
