"""This module keeps the public form of each address apart from its secrets.

Locks, caches and messages get only the public form. It has no login, and whatever came from a
variable is still `${VARIABLE}` in it. The private form is made for each request, and every
address that a server sends back is made public again.
"""

import hashlib
import os
import posixpath
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from cudalock.errors import BadInput
from cudalock.indexes import redaction
from cudalock.indexes.redaction import VARIABLE

Login = tuple[str, str]

# Shorter values would turn up in links by chance.
_SHORTEST_VALUE, _SHORTEST_PASSWORD, _UNMISTAKABLE = 6, 8, 12


def child(url: str, name: str) -> str:
    """Return the address of something inside a folder, and keep the folder's query."""
    folder, mark, query = url.partition("?")
    return f"{folder.rstrip('/')}/{name}{mark}{query}"


def quoted(url: str) -> str:
    """Quote whatever a shell, YAML or a requirements file could take for its own syntax."""
    return quote(url, safe="~:/?@!&()*+,;=%[]")


def _folder(url: str) -> str:
    return re.split(r"[?#]", url, maxsplit=1)[0].rstrip("/")


def _is_within(url: str, folder: str) -> bool:
    return url.startswith(folder) and url[len(folder) :][:1] in ("", "/", "?", "#")


def _split(url: str) -> tuple[str | None, str]:
    """Return the URL's login, and the URL without it."""
    scheme, separator, rest = url.partition("://")
    login, rest = redaction.split_login(rest)
    return login, scheme + separator + redaction.kept_user(scheme, login) + rest


def _without_token(url: str) -> str:
    scheme, separator, rest = url.partition("://")
    return scheme + separator + redaction.without_conda_token(rest)


def _from_environment(text: str) -> str:
    return VARIABLE.sub(lambda match: os.environ.get(match[1]) or match[0], text)


@dataclass(frozen=True)
class Address:
    """This is an index, a channel or a file that the user named. It prints as its public form."""

    public: str
    # This has no login, and keeps any variable that is not set.
    private: str = field(repr=False)
    login: Login | None = field(repr=False)
    # These are the variables of the login that are not set.
    unset: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.public


class Addresses:
    """This holds the addresses of one run, and converts any URL between its two forms."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._by_text: dict[str, Address] = {}
        # Threads read these without the lock, so they are replaced and never changed.
        self._all: tuple[Address, ...] = ()
        self._prefixes: tuple[tuple[str, str], ...] = ()
        self._values: dict[str, str] = {}
        self._patterns: tuple[tuple[re.Pattern[str], str], ...] = ()
        # A link that carried a secret of its own is kept here, under its public form.
        self._links: dict[str, tuple[str, Login | None]] = {}

    def register(self, text: str) -> Address:
        with self._lock:
            if text not in self._by_text:
                address = self._by_text[text] = self._parse(text)
                self._all += (address,)
                pair = _folder(address.public), _folder(address.private)
                if pair[0] != pair[1] and pair[0] not in dict(self._prefixes):
                    self._prefixes = tuple(
                        sorted((*self._prefixes, pair), key=lambda pair: -len(pair[0]))
                    )
            return self._by_text[text]

    def _parse(self, text: str) -> Address:
        # A bare $NAME is a variable only if it is set: it may be a part of a password.
        text = re.sub(r"\$(\w+)", lambda m: f"${{{m[1]}}}" if m[1] in os.environ else m[0], text)
        typed_login, template = _split(text.strip())
        # A variable may hold a whole URL, with a login and tokens of its own.
        inner_login, private = _split(self._expanded(template))
        for name in VARIABLE.findall(template):
            value = _split(self._expanded(f"${{{name}}}"))[1]
            if len(value) >= _SHORTEST_VALUE and not VARIABLE.search(value):
                self._record(name, value)
        redaction.replace_literals(private, self._hide)
        public = redaction.replace_literals(_without_token(template), self._hide)
        typed = typed_login if typed_login is not None else inner_login
        if typed is None or "ssh" in private.partition("://")[0]:
            return Address(public, private, None)
        if unset := VARIABLE.findall(_from_environment(typed)):
            return Address(public, private, None, tuple(unset))
        user, _, password = _from_environment(typed).partition(":")
        # Some indexes repeat the password in their links.
        if len(secret := password or user) >= (_SHORTEST_PASSWORD if password else _UNMISTAKABLE):
            names = redaction.secret_variables()
            names |= {os.environ[name]: name for name in VARIABLE.findall(typed)}
            self._hide(names.get(secret, redaction.PATH_TOKEN), secret)
        return Address(public, private, (unquote(user), unquote(password)))

    def _hide(self, name: str, value: str) -> str:
        """Find a variable for a literal secret, named `name` if that is free, and return it."""
        for known, held in self._values.items():
            if held == value:
                return f"${{{known}}}"
        while name in self._values or os.environ.get(name, value) not in (value, unquote(value)):
            name += "_"
        self._record(name, value)
        return f"${{{name}}}"

    def _record(self, name: str, value: str) -> None:
        """Have the value written as the variable from now on."""
        if name in self._values:
            return
        self._values = self._values | {name: value}
        if len(value) >= _SHORTEST_VALUE:
            # A server may quote any character of it, in either case.
            pattern = "".join(
                f"(?:{re.escape(c)}|(?i:{''.join(f'%{byte:02x}' for byte in os.fsencode(c))}))"
                for c in unquote(value)
            )
            if len(value) < _UNMISTAKABLE or "://" in value:
                pattern = rf"(?<![\w.+-]){pattern}" + ("" if value[-1] == "/" else r"(?![\w.+-])")
            patterns = (*self._patterns, (re.compile(pattern), f"${{{name}}}"))
            self._patterns = tuple(sorted(patterns, key=lambda pair: -len(pair[0].pattern)))

    def _expanded(self, text: str) -> str:
        return VARIABLE.sub(lambda m: os.environ.get(m[1]) or self._values.get(m[1], m[0]), text)

    def _private(self, url: str) -> tuple[str | None, str]:
        for public, private in self._prefixes:
            if _is_within(url, public):
                url = private + url[len(public) :]
                break
        return _split(self._expanded(url)) if "$" in url or "@" in url else (None, url)

    def reveal(self, url: str) -> tuple[str, Login | None]:
        """Return the URL to request, and the login if this very URL came with one."""
        if url in self._links:
            return self._links[url]
        login, private = self._private(url)
        if unset := VARIABLE.search(private):
            message = f"{url} needs the variable {unset[1]}, which is not set"
            raise BadInput(message, f"Set {unset[1]} and run the command again.")
        user, _, password = (login or "").partition(":")
        return private, (unquote(user), unquote(password)) if login else None

    def fingerprint(self, url: str) -> str:
        """Tell whether a variable has changed, in too few bits to give its value away."""
        if "$" not in url:
            return ""
        return hashlib.sha256(os.fsencode(self._private(url)[1])).hexdigest()[:4]

    def mentions_secret(self, text: str) -> bool:
        return any(pattern.search(text) for pattern, _ in self._patterns)

    def conceal(self, url: str) -> tuple[str, bool]:
        """Make public a URL that a server sent, and say if that alone leads back to it."""
        login, private = _split(url.partition("#")[0])
        # Quoting comes first, so that a server cannot name one of the user's variables.
        public = _without_token(self._hidden(self._with_public_prefix(quoted(private))))
        location, _, query = public.partition("?")
        if query and redaction.replace_literals(f"?{query}", lambda *_: "") != f"?{query}":
            # The other parameters of a signed link are of no use without the signature.
            public = location
        is_whole = login is None and (public.partition("?")[2] == query)
        if is_whole and "/t/" in private:
            is_whole = unquote(self._private(public)[1]) == unquote(private)
        if not is_whole:
            user, _, password = (login or "").partition(":")
            pair = (unquote(user), unquote(password)) if login else None
            self._links[public] = private, pair
            self._links[sidecar_of(public)] = sidecar_of(private), pair
        return public, is_whole

    def _with_public_prefix(self, url: str) -> str:
        for public, private in self._prefixes:
            if _is_within(url, quoted(private)):
                return public + url[len(quoted(private)) :]
        # A link often leaves the index's folder, and keeps the folders above it.
        for public, private in self._prefixes:
            for variable in reversed(list(VARIABLE.finditer(public))):
                head = public[: variable.end()]
                value = quoted(_folder(_split(self._expanded(head))[1]))
                if not _is_within(quoted(private), value):
                    continue
                if _is_within(url, value):
                    return head + url[len(value) :]
                # It may even share only the first folders of what one variable holds.
                start = self._expanded(public[: variable.start()]).count("/")
                shared = len(posixpath.commonprefix([url.split("/"), value.split("/")]))
                if shared > max(start, 3):
                    up = [".."] * (value.count("/") + 1 - shared)
                    return "/".join([head, *up, *url.split("/")[shared:]])
        return url

    def _hidden(self, text: str) -> str:
        for pattern, variable in self._patterns:
            text = pattern.sub(variable, text)
        return text

    def redact(self, text: str) -> str:
        """Take this run's secrets out of a message from a library or a server."""
        for public, private in self._prefixes:
            text = text.replace(private, public)
        return redaction.without_credentials(self._hidden(text))

    def nearest(self, private: str) -> list[tuple[Address, bool]]:
        """List the addresses of the URL's origin, and whether the URL lies within each.

        Those that share more of its path come first.
        """
        parts, ranked = _folder(private).split("/"), []
        for address in self._all:
            own = _folder(address.private).split("/")
            with suppress(IndexError):
                own[2], parts[2] = _host(own[0], own[2]), _host(parts[0], parts[2])
            shared = len(posixpath.commonprefix([parts, own]))
            is_file = redaction.is_file_address(address.private)
            if shared >= 3 and (address.login or address.unset or not is_file):
                is_within = shared == len(own)
                ranked.append(((is_within, shared, bool(address.login)), address, is_within))
        ranked.sort(key=lambda row: row[0], reverse=True)
        return [(address, is_within) for _, address, is_within in ranked]


def _host(scheme: str, authority: str) -> str:
    return authority.lower().removesuffix(":443" if scheme == "https:" else ":80")


def sidecar_of(url: str) -> str:
    """Return the address of a wheel's core metadata (PEP 658)."""
    location, mark, query = url.partition("?")
    return f"{location}.metadata{mark}{query}"
