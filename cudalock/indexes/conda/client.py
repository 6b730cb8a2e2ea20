"""This module connects py-rattler to the user's channels, and keeps their secrets from it.

py-rattler writes a channel's URL into its cache and its errors. A channel whose address holds a
secret is therefore given under a stand-in URL, which its client replaces in each request.
"""

import asyncio
import atexit
import hashlib
import os
import re
import time
from base64 import b64encode
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import rattler
from rattler import networking
from rattler.exceptions import FetchRepoDataError, GatewayError, IoError

from cudalock.errors import BadInput, NetworkError
from cudalock.indexes.addresses import quoted
from cudalock.indexes.http import Http

T = TypeVar("T")

_TIMEOUT_SECONDS = 300
_CA_VARIABLE = "SSL_CERT_FILE"
_SETTLING_SECONDS = 0.1


class Connection:
    """This is py-rattler's way to some channels, which are given by their public addresses."""

    # This is when a call into py-rattler last ended, in any connection.
    last_call = 0.0

    def __init__(self, http: Http, addresses: Iterable[str]) -> None:
        self._http = http
        self._private = {address: http.addresses.reveal(address)[0] for address in addresses}
        self.urls = {address: self._url_for(address) for address in self._private}

    def _url_for(self, address: str) -> str:
        private = self._private[address]
        if "?" in private:
            raise BadInput(f"the channel {address} has a query, which conda cannot send")
        if not re.match(r"(?i)(https?|file)://", private):
            fix = 'Correct the setting that names it, as in "https://mirror.example/conda".'
            raise BadInput(f"the channel {address} is not an http(s) or file address", fix)
        if private == address or private.startswith("file:"):
            return private
        key = f"{address} {self._http.addresses.fingerprint(address)}"
        origin = "/".join(private.split("/")[:3])
        return f"{origin}/cudalock-{hashlib.sha256(key.encode()).hexdigest()[:16]}"

    def public(self, url: str) -> str:
        """Return the public form of the URL of a package."""
        for address, given in self.urls.items():
            if url.startswith(f"{given}/"):
                return address + quoted(url.removeprefix(given))
        return self._http.addresses.conceal(url)[0]

    def redact(self, text: str) -> str:
        for address, given in self.urls.items():
            text = text.replace(given, address)
        return self._http.addresses.redact(text)

    def client(self, ca_bundle: str | None) -> rattler.Client:
        mirrors = {
            f"{given}/": [f"{self._private[address]}/"]
            for address, given in self.urls.items()
            if given != self._private[address]
        }
        middlewares: list[Any] = [
            networking.RetryMiddleware(),
            networking.MirrorMiddleware(mirrors),
        ]
        # py-rattler's threads call into Python for this, so it is left out where it can be.
        if authorization := self._authorization():
            middlewares.append(networking.AddHeadersMiddleware(authorization))
        middlewares.append(networking.AuthenticationMiddleware())
        with _trusting(ca_bundle):
            return rattler.Client(middlewares, timeout=_TIMEOUT_SECONDS)

    def _authorization(self) -> Callable[[str, str], dict[str, str] | None] | None:
        routes = []
        for private in sorted(self._private.values(), key=len, reverse=True):
            nearest = self._http.addresses.nearest(private)
            login, parts = nearest[0][0].login if nearest else None, urlsplit(private)
            secret = b64encode(os.fsencode(":".join(login))).decode() if login else ""
            headers = {"Authorization": f"Basic {secret}"} if login else None
            routes.append((parts.hostname, f"{unquote(parts.path)}/", headers))

        def authorization(host: str, path: str) -> dict[str, str] | None:
            host, path = host.strip("[]"), unquote(path)
            return next(
                (h for name, top, h in routes if host == name and path.startswith(top)), None
            )

        return authorization if any(headers for _, _, headers in routes) else None

    def run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Await a call into py-rattler, until the deadline."""
        deadline, names = self._http.deadline, ", ".join(self.urls)

        async def bounded() -> T:
            task = asyncio.ensure_future(work())
            while not (await asyncio.wait([task], timeout=0.2))[0]:
                deadline.check(names)
            return task.result()

        try:
            # Offline there is nothing to wait for but the solver, which has its own limit.
            if self._http.offline:
                return asyncio.run(work())
            return deadline.run(names, lambda: asyncio.run(bounded()))
        except Exception as error:
            # A 304 that nothing asked for makes it panic, with a class that cannot be imported.
            is_panic = type(error).__name__ == "RustPanic"
            if not (is_panic or isinstance(error, GatewayError | FetchRepoDataError | IoError)):
                raise
            cause = f"{names} sent an unusable reply" if is_panic else self.redact(str(error))
            fix = "Check the channel's address and your connection; --offline needs a full cache."
            message = f"a conda channel could not be read: {' '.join(cause.split())}"
            raise NetworkError(message, fix, 403 if "403 Forbidden" in cause else None) from None
        finally:
            Connection.last_call = time.monotonic()


@atexit.register
def _let_threads_leave() -> None:
    """Wait a moment. A thread of py-rattler aborts the process if it is in Python at the end."""
    time.sleep(max(0.0, Connection.last_call + _SETTLING_SECONDS - time.monotonic()))


@contextmanager
def _trusting(ca_bundle: str | None) -> Iterator[None]:
    """Set the variable that is the only way to give py-rattler a bundle."""
    before = os.environ.get(_CA_VARIABLE)
    if ca_bundle:
        os.environ[_CA_VARIABLE] = ca_bundle
    try:
        yield
    finally:
        os.environ.pop(_CA_VARIABLE, None)
        os.environ.update({} if before is None else {_CA_VARIABLE: before})
