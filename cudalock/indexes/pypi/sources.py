"""This module names the places that Python packages come from, and finds the user's own."""

from pathlib import Path
from typing import NamedTuple

from cudalock.indexes import settings
from cudalock.indexes.http import Http


class PackageSource(NamedTuple):
    """This is an index, or a flat list of files such as a find-links page or folder."""

    # It is the public form of the address.
    url: str
    is_flat: bool = False
    # The user's variable or settings file that gives it. It is empty for one that the spec names.
    setting: str = ""
    # uv searches such an index before the main one. pip's have no order.
    comes_first: bool = False
    # The spec gives it as a path from its own folder.
    is_by_path: bool = False


def user_extra_sources(http: Http, project: Path) -> list[PackageSource]:
    """List the extra indexes and the find-links of the user's settings."""
    found = {}
    for each in settings.extra_sources(project):
        url = http.register(each.address).rstrip("/")
        found[url, each.is_flat] = PackageSource(url, each.is_flat, each.setting, each.comes_first)
    return list(found.values())
