"""The requests session, tuned for hundreds of small requests to a few hosts."""

import ssl
import threading
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.utils import DEFAULT_CA_BUNDLE_PATH, get_environ_proxies
from urllib3.util import Retry, create_urllib3_context

from cudalock.errors import BadInput

_RETRY = Retry(
    total=4,
    backoff_factor=0.25,
    status_forcelist=(429, 500, 502, 503, 504),
    raise_on_status=False,
    retry_after_max=60,
)


class Session(requests.Session):
    def __init__(self, ca_bundles: Sequence[str], connections: int) -> None:
        super().__init__()
        self.headers["User-Agent"] = "cudalock"
        adapter = _Adapter(ca_bundles, connections)
        self.mount("https://", adapter)
        self.mount("http://", adapter)
        self._proxies_for = cache(get_environ_proxies)

    def merge_environment_settings(
        self, url: Any, proxies: Any, stream: Any, verify: Any, cert: Any
    ) -> Any:
        """By itself, requests searches all variables for proxies on every request."""
        parts = urlsplit(url)
        proxies = self._proxies_for(f"{parts.scheme}://{parts.netloc}")
        return {"proxies": proxies, "stream": stream, "verify": True, "cert": cert}


class _Adapter(HTTPAdapter):
    """Shares one TLS context: by itself, requests reads the CA bundle for every connection."""

    def __init__(self, ca_bundles: Sequence[str], connections: int) -> None:
        super().__init__(max_retries=_RETRY, pool_maxsize=connections)
        self._ca_bundles, self._lock = ca_bundles, threading.Lock()

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = create_urllib3_context()
        for path in (DEFAULT_CA_BUNDLE_PATH, *self._ca_bundles):
            try:
                context.load_verify_locations(*((None, path) if Path(path).is_dir() else (path,)))
            except OSError as error:
                message = f"the CA bundle {path} cannot be read: {error.strerror}"
                raise BadInput(message, "Correct the setting that names it.") from None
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
        """The shared context verifies; the inherited method would load a bundle into it again."""
