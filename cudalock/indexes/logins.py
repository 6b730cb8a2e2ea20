"""This module chooses the logins to try for a URL: from an address, netrc or keyring."""

import logging
import subprocess
from collections.abc import Iterator
from functools import cache
from urllib.parse import urlsplit

from cudalock.indexes import settings
from cudalock.indexes.addresses import Addresses, Login

_KEYRING_SECONDS = 60
_log = logging.getLogger(__name__)


class Logins:
    def __init__(self, addresses: Addresses) -> None:
        self._addresses = addresses
        self._netrc, self._keyring = cache(_from_netrc), cache(_from_keyring)
        # This holds what worked after a refusal, by origin and nearest address.
        self._accepted: dict[tuple[str, str], Login] = {}

    def first(self, url: str) -> Login | None:
        """Return the login to send unasked, which is that of the nearest address."""
        return next(self.candidates(url))

    def candidates(self, url: str) -> Iterator[Login | None]:
        """Yield the logins to try, each after the server has refused the one before it."""
        parts, nearest = urlsplit(url), self._addresses.nearest(url)
        origin = f"{parts.scheme}://{parts.netloc}"
        own, is_within = nearest[0] if nearest else (None, False)
        if accepted := self._accepted.get(self._key(url) if self._accepted else ("", "")):
            yield accepted
        login = own.login if own else None
        yield login or self._netrc(origin)
        if not (login and is_within):
            # Indexes on one host often keep their files in a folder that they share.
            yield from (address.login for address, _ in nearest if address.login)
        if login and login[1]:
            return
        if found := self._netrc(origin):
            yield found
        services = [f"{own.private.rstrip('/')}/"] if own and own.public == own.private else []
        for service in (*services, parts.netloc):
            if found := self._keyring(service, login[0] if login else ""):
                yield found

    def accept(self, url: str, login: Login) -> None:
        self._accepted[self._key(url)] = login

    def _key(self, url: str) -> tuple[str, str]:
        parts, nearest = urlsplit(url), self._addresses.nearest(url)
        within = next((address.public for address, is_within in nearest if is_within), "")
        return f"{parts.scheme}://{parts.netloc}", within


def _from_netrc(origin: str) -> Login | None:
    from requests.utils import get_netrc_auth

    return get_netrc_auth(origin)


def _from_keyring(service: str, user: str) -> Login | None:
    command = settings.keyring_command()
    if not command:
        return None
    _log.debug("asking keyring for %s", service)
    try:
        lines = subprocess.run(
            [*command, "get", service, *([user] if user else ["--mode", "creds"])],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=True,
            timeout=_KEYRING_SECONDS,
        ).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return None
    lines = [user, *lines] if user else lines
    return (lines[0], lines[1]) if len(lines) > 1 else None
