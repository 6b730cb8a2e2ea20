"""This module recognises the secrets in the text of a URL, and takes them out.

A login and conda's `/t/TOKEN` are dropped, since installers can supply them from their own
settings. Any other secret gives way to a `${VARIABLE}`.
"""

import os
import re
from collections.abc import Callable
from itertools import pairwise
from urllib.parse import unquote

VARIABLE = re.compile(r"\$\{(\w+)\}", re.ASCII)
# This names a token in a path, where no variable of the user's holds it.
PATH_TOKEN = "INDEX_TOKEN"

_SCHEME = re.compile(r"(?i)(?<![a-z0-9+])([a-z][a-z0-9+]*://)")
_PORT = r"(?::(?:\d+|\$\{?\w+\}?))"
# A name of one label could as well be a part of a password.
_SURE_HOST = re.compile(
    r"(?i)(?:(?:[\w-]+\.)+[a-z][a-z-]+|\d+(?:\.\d+){3}|localhost|\[[\da-f:]+\]|\$\{\w+\})"
    rf"{_PORT}?(?=[/?#\s]|[^\w@]*(?:\s|$))"
)
_ANY_HOST = re.compile(rf"(?:[^:@\[\]]*|\[[\da-fA-F:]+\]){_PORT}?(?:\W*|['\",)].*)")
_CONDA_TOKEN = re.compile(
    # PyPI files some projects under their initial, as in /source/t/tqdm/tqdm-4.0.tar.gz.
    r"^([^/]*)/t/(?!\$)[^/?#]+|/t/(?!\$|[tT][^/]*/[tT][^/]*\d[^/]*\.\w+(?:[?#]|$))[^/?#]{6,}"
)
_PARAMETER = re.compile(r"(?<=[?&])(?:([^=&]*)=)?([^&]+)")
_SECRET_KEY = re.compile(
    r"(?i)token|secret|passw|pwd|credential|signature|auth(?!or$)|api.?key|access|session|jwt"
    r"|(?:^|[_-])(?:key|sig|pass|pat|code|sas|t)$"
)
_PLAIN_KEY = re.compile(r"(?i)(?:sha\d*|md5|hash|ref|rev|commit|at|(?:version)?id|file\w*|path)$")
_SECRET_VARIABLE = re.compile(
    r"(?i)(?:TOKEN|SECRET|PASSW|CREDENTIAL)(?!.*(?:NAME|ID|USER)$)|(?:^|_|API)(?:KEY|PAT|PASS)$"
)
_FILE = re.compile(r"\.(?:whl|zip|gz|tgz|bz2|conda|metadata)$")


def is_file_address(url: str) -> bool:
    return url.startswith("git+") or bool(_FILE.search(re.split(r"[?#]", url)[0]))


def split_login(rest: str) -> tuple[str | None, str]:
    """Split what follows `scheme://` into its login, if it has one, and the remainder.

    People paste passwords without quoting them, so a login may hold `/`, `#`, `[` or `@`.
    """
    authority = re.split(r"[/?#\s]", rest, maxsplit=1)[0]
    if "@" not in rest or not authority:
        return None, rest
    is_host = "@" not in authority and bool(_ANY_HOST.fullmatch(authority))
    word = rest.split()[0]
    if "@" in word and re.search(r":\W*$", authority):
        is_host = False
    if is_host and _SURE_HOST.match(authority):
        return None, rest
    reach = word if is_host or "@" in word else rest
    signs = [position for position, letter in enumerate(reach) if letter == "@"]
    for position in signs:
        host = _SURE_HOST.match(rest, position + 1)
        if host and (not is_host or ":" in authority or rest.startswith("/", host.end())):
            return rest[:position], rest[position + 1 :]
    if is_host or not signs:
        return None, rest
    position = authority.rindex("@") if "@" in authority else signs[-1]
    return rest[:position], rest[position + 1 :]


def kept_user(scheme: str, login: str | None) -> str:
    """Return the `user@` of an ssh address, which is no secret and which ssh needs."""
    return f"{login.partition(':')[0]}@" if login and "ssh" in scheme else ""


def without_conda_token(location: str) -> str:
    """Drop a literal `/t/TOKEN` from a host and path."""
    return _CONDA_TOKEN.sub(lambda match: match[1] or "", location, count=1)


def _looks_random(text: str) -> bool:
    """Tell a generated token from words, a UUID and a git commit."""
    if re.fullmatch(r"[\da-f]{40}", text) or "." in text:
        return False
    for run in re.findall(r"[A-Za-z\d]{14,}", text):
        kinds = [(letter.isdigit(), letter.isupper()) for letter in run]
        if not run.isalpha() and 3 * sum(a != b for a, b in pairwise(kinds)) >= len(run):
            return True
    return False


def secret_variables() -> dict[str, str]:
    """Map values to names, for the variables whose names say that they hold a secret."""
    names = sorted(filter(_SECRET_VARIABLE.search, os.environ), reverse=True)
    return {os.environ[n]: n for n in names if len(os.environ[n]) >= 8 and n.isidentifier()}


def replace_literals(url: str, replacement: Callable[[str, str], str]) -> str:
    """Replace each secret of the path and query, given a name for it and its text."""
    known = secret_variables()
    address, sharp, fragment = url.partition("#")
    location, mark, query = address.partition("?")
    # The folders of files are often hashes, which look as random as any token.
    may_guess = not is_file_address(url) and not url.startswith("file:")

    def segment(text: str) -> str:
        name = known.get(unquote(text))
        is_secret = name or (may_guess and "$" not in text and _looks_random(text))
        return replacement(name or PATH_TOKEN, text) if is_secret else text

    def parameter(match: re.Match[str]) -> str:
        key, value = match[1] or "", match[2]
        is_random = not _PLAIN_KEY.match(key) and _looks_random(value)
        name = known.get(unquote(value))
        if "$" in value or not (name or is_random or _SECRET_KEY.search(key)):
            return match[0]
        name = name or re.sub(r"[^A-Z\d]", "_", f"INDEX_{key.upper() or 'TOKEN'}")
        return match[0].removesuffix(value) + replacement(name, value)

    parts = location.split("/")
    location = "/".join([*parts[:3], *map(segment, parts[3:])])
    return location + _PARAMETER.sub(parameter, mark + query) + sharp + fragment


def without_logins(text: str) -> str:
    """Drop the login and conda's token from every URL in the text."""
    return _each_url(text, lambda url: url)


def without_credentials(text: str) -> str:
    """Take every secret that can be recognised out of every URL in the text."""
    return _each_url(text, lambda url: replace_literals(url, lambda name, _: f"${{{name}}}"))


def _each_url(text: str, finish: Callable[[str], str]) -> str:
    if "://" not in text:
        return text
    before, *parts = _SCHEME.split(text)
    for scheme, following in zip(parts[::2], parts[1::2], strict=True):
        line, end, others = following.partition("\n")
        login, rest = split_login(line)
        location = re.split(r"\s|::(?![\da-f:]*\])|['\"),.:;]*(?:\s|$)", rest, maxsplit=1)[0]
        authority = re.split(r"[/?#]", location)[0]
        if login is None and ":" in authority and not _ANY_HOST.fullmatch(authority):
            # The line was cut off within its password.
            url = f"{scheme}***"
        else:
            url = finish(scheme + kept_user(scheme, login) + without_conda_token(location))
        before += url + rest[len(location) :] + end + others
    return before
