"""This module says what address a lock records for a file, and finds the file again from that.

A lock holds nothing of an address that came from one person's settings. It holds the file's name
and hash, and each machine looks for that file wherever its own settings lead.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol, runtime_checkable
from urllib.parse import urljoin

from cudalock.errors import CudalockError
from cudalock.findings import Code, error
from cudalock.indexes import settings
from cudalock.indexes.pypi.pages import File, default_index, name_version
from cudalock.indexes.pypi.repository import Repository, user_index
from cudalock.indexes.pypi.sources import PackageSource, user_extra_sources

# PyPI files each upload under its BLAKE2 hash, and a mirror of it keeps those folders.
_PYPI_PATH = re.compile(r"/(packages/[\da-f]{2}/[\da-f]{2}/[\da-f]{60}/[^/?$]+)(?:\?|$)")


class LockedFile(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def file_name(self) -> str: ...
    @property
    def url(self) -> str: ...
    @property
    def sha256(self) -> str: ...
    @property
    def follows_settings(self) -> bool: ...


@runtime_checkable
class _OfChannel(Protocol):
    channel: str
    subdir: str


def public_url(index: str, file: File) -> str:
    """Return PyPI's address of a file on the user's main index, or "" if it is not PyPI's file."""
    path = _PYPI_PATH.search(file.url)
    if path is None:
        return ""
    if index == default_index().rstrip("/"):
        return file.url
    return urljoin(default_index(), f"/{path[1]}")


def address_of(repository: Repository, package: LockedFile, project: Path) -> str:
    """Return the address to fetch a locked pip or conda package from, on this machine.

    `project` is the spec's folder, where uv's settings are looked for. The address is in public
    form, for `repository.http`, which then has its login. It may take a request to the user's
    index, and is an error with the code `file-gone` if no source of theirs has the file.
    """
    if not package.follows_settings:
        return package.url
    if isinstance(package, _OfChannel):
        channel = settings.configured_channel(package.channel, settings.conda_settings())
        if channel is None:
            return package.url
        return f"{repository.http.register(channel)}/{package.subdir}/{package.file_name}"
    return _on_own_sources(repository, package, project)


def _on_own_sources(repository: Repository, package: LockedFile, project: Path) -> str:
    has_own_index = repository.once(("own index", project), lambda: settings.index_url(project))
    if package.url and not has_own_index:
        return package.url
    listed = []
    for file in _files_of_that_name(repository, package, project):
        if file.sha256 == package.sha256:
            return file.url
        listed.append(file)
    # Whoever downloads it checks the hash, and so reports a file whose bytes differ.
    unhashed = [file.url for file in listed if not file.sha256]
    for url in (*unhashed, package.url, *(file.url for file in listed)):
        if url:
            return url
    about = {"package": package, "found": package.file_name}
    raise CudalockError([error(Code.FILE_GONE, "not-on-own-sources", **about)])


def _files_of_that_name(
    repository: Repository, package: LockedFile, project: Path
) -> Iterator[File]:
    def own_sources() -> list[PackageSource]:
        main = PackageSource(repository.http.register(user_index(project)).rstrip("/"))
        # A private name goes to the main index only if no other source has the file.
        sources = [*user_extra_sources(repository.http, project), main]
        return [each for each in sources if each.url != settings.NO_INDEX]

    version = name_version(package.name, package.file_name)

    def listed() -> Iterator[File]:
        for source in repository.once(("own sources", project), own_sources):
            for file in repository.probe(source, package.name).files_of(version):
                if file.name == package.file_name:
                    yield file

    yield from listed()
    if repository.ask_again(package.name):
        yield from listed()
