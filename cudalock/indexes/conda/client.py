"""py-rattler's HTTP client, set up with the user's credentials and CA bundle."""

import os
from base64 import b64encode
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import rattler
from rattler import networking

from cudalock.indexes.http import Http

_TIMEOUT_SECONDS = 300
_CA_VARIABLE = "SSL_CERT_FILE"


def make_client(http: Http, addresses: Collection[str], ca_bundle: str | None) -> rattler.Client:
    """py-rattler writes URLs to its cache, so it gets public ones, and credentials on the side."""

    def authorization(host: str, path: str) -> dict[str, str] | None:
        for address in addresses:
            parts, login = urlsplit(http.with_token(f"{address}/")), http.login(address)
            if login and host == parts.hostname and path.startswith(parts.path):
                return {"Authorization": f"Basic {b64encode(':'.join(login).encode()).decode()}"}
        return None

    private = {f"{address}/": http.with_token(f"{address}/") for address in addresses}
    with _trusting(ca_bundle):
        return rattler.Client(
            [
                networking.RetryMiddleware(),
                networking.MirrorMiddleware({a: [url] for a, url in private.items() if url != a}),
                networking.AddHeadersMiddleware(authorization),
                networking.AuthenticationMiddleware(),
            ],
            timeout=_TIMEOUT_SECONDS,
        )


@contextmanager
def _trusting(ca_bundle: str | None) -> Iterator[None]:
    """The variable is the only way to give py-rattler a bundle."""
    before = os.environ.get(_CA_VARIABLE)
    if ca_bundle:
        os.environ[_CA_VARIABLE] = ca_bundle
    try:
        yield
    finally:
        os.environ.pop(_CA_VARIABLE, None)
        os.environ.update({} if before is None else {_CA_VARIABLE: before})
