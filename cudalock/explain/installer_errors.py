"""This module says why an installer found no release, from its own words and the manifests."""

import re
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from cudalock.explain.setting import Setting
from cudalock.findings import Code, Finding, note
from cudalock.model import numbers

_NOT_FOUND = re.compile(
    r"(?:satisfies the requirement|No matching distribution found for|there is no version of) "
    r"(?P<name>[A-Za-z][\w.-]{0,80})(?:\[[\w,-]{1,80}\])?(?:(?:==|>=)(?P<version>[\w.+]{1,80}))?"
)
_OFFERED = re.compile(r"\(from versions: ([^)]{0,20000})\)")


def unfound_releases(setting: Setting, text: str) -> Iterator[Finding]:
    """Yield a cause if the facts tell one. A row of errors.toml answers for the other cases."""
    match = _NOT_FOUND.search(text)
    if match is None or not match["version"]:
        return
    name, version = canonicalize_name(match["name"]), match["version"]
    about = {"package": name, "required": version}
    listed = _OFFERED.search(text, match.end())
    offered = [each for each in map(numbers, listed[1].split(", ")) if each] if listed else []
    build = setting.catalog.builds.get((name, version, setting.platform))
    if "+" in version:
        yield note(Code.NO_WHEEL, "local-version", **about)
    elif python := re.search(rf"\b{re.escape(version)} Requires-Python ([^\s;]+)", text):
        yield note(Code.NO_WHEEL, "python-in-log", python=python[1], **about)
    elif build and build.pythons:
        yield note(Code.NO_WHEEL, "other-pythons", pythons=build.pythons, **about)
    elif "dev" in version or (offered and min(offered) < numbers(version) < max(offered)):
        # Releases on both sides of it suit this Python.
        yield note(Code.NO_WHEEL, "not-published", **about)
