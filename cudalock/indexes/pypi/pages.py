"""This module holds a project's page on an index, and the files that it lists.

A page can list thousands of files, of which a resolve reads a few, so each version's files stay
packed until they are asked for.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import cache, lru_cache, partial
from itertools import islice
from typing import NamedTuple
from urllib.parse import urljoin

import msgspec
import zstandard
from msgspec import Struct
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

# These end up in requirements files and Dockerfiles, so nothing else is let in.
SAFE_FILE_NAME = re.compile(r"[A-Za-z0-9][\w.+!-]*", re.ASCII)
_URL_TEXT = r"[\w.~:/?@!&()*+,;=%\[\]-]*+"
SAFE_URL = re.compile(
    rf"(?:https?://(?=\[[\da-fA-F:]+\]|[^/\[\]]+(?:/|$))|file://|(?=\$))"
    rf"{_URL_TEXT}(?:\$\{{\w+\}}{_URL_TEXT})*",
    re.ASCII,
)
SDIST_SUFFIXES = (".tar.gz", ".zip", ".tar.bz2", ".tgz")
SHA256 = re.compile(r"[0-9a-f]{64}")


class File(Struct, frozen=True, array_like=True):
    name: str
    url: str
    sha256: str = ""
    size: int | None = None
    uploaded: float | None = None
    requires_python: str = ""
    yanked: bool = False
    has_sidecar: bool = False
    sidecar_sha256: str = ""

    @property
    def is_wheel(self) -> bool:
        return self.name.endswith(".whl")


class LeftOut(NamedTuple):
    """This is a file that a page lists and that no lock can name. Both texts are safe to print."""

    name: str
    reason: str


class Unpacked(NamedTuple):
    files: list[File]
    left_out: list[LeftOut]


class Link(Struct, rename="kebab", omit_defaults=True, gc=False):
    """This is a file as the JSON form of a page describes it (PEP 691)."""

    filename: str
    url: str
    hashes: dict[str, str] = {}
    size: int | None = None
    upload_time: datetime | None = None
    requires_python: str | None = None
    yanked: bool | str | None = False
    core_metadata: bool | dict[str, str] | None = None
    dist_info_metadata: bool | dict[str, str] | None = None

    # This says why `url` was emptied.
    flaw: str = msgspec.field(default="", name="_cudalock-flaw")


# A version, and its packed files.
PackedRelease = tuple[str, bytes]
_NEWEST_RELEASES = 4
_RELEASES_IN_A_BATCH = 32
_unpack = msgspec.msgpack.Decoder(list[Link]).decode


class _Batch(Struct, frozen=True, array_like=True):
    """These releases are compressed together. Their versions can be listed without the files."""

    versions: tuple[str, ...]
    compressed: bytes

    def packed(self, position: int) -> bytes:
        return _decompressed(self.compressed)[position]


@lru_cache(maxsize=16)
def _decompressed(compressed: bytes) -> list[bytes]:
    return msgspec.msgpack.decode(zstandard.decompress(compressed), type=list[bytes])


class Page(Struct, frozen=True, array_like=True):
    url: str = ""
    newest: tuple[PackedRelease, ...] = ()
    older: tuple[_Batch, ...] = ()

    @classmethod
    def of(cls, url: str, releases: Iterable[PackedRelease]) -> "Page":
        remaining, older = iter(releases), []
        newest = tuple(islice(remaining, _NEWEST_RELEASES))
        while batch := dict(islice(remaining, _RELEASES_IN_A_BATCH)):
            compressed = zstandard.compress(msgspec.msgpack.encode(list(batch.values())), 1)
            older.append(_Batch(tuple(batch), compressed))
        return cls(url, newest, tuple(older))

    @property
    def versions(self) -> Iterator[tuple[str, Callable[[], bytes]]]:
        """Yield the versions, newest first, each with a function that gives its packed files."""
        for version, packed in self.newest:
            yield version, partial(bytes, packed)
        for batch in self.older:
            for position, version in enumerate(batch.versions):
                yield version, partial(batch.packed, position)

    @property
    def releases(self) -> Iterator[PackedRelease]:
        """Yield the releases, newest first."""
        return ((version, packed()) for version, packed in self.versions)

    def unpack(self, packed: bytes, wanted: Callable[[str], bool] = bool) -> Unpacked:
        """Return those of a release's files whose names are `wanted`."""
        found = Unpacked([], [])
        for link in _unpack(packed):
            if wanted(link.filename):
                if flaw := _flaw(self.url, file := _file(self.url, link)):
                    texts = (ascii(text)[1:-1] for text in (link.filename, link.flaw or flaw))
                    found.left_out.append(LeftOut(*texts))
                else:
                    found.files.append(file)
        return found

    @property
    def files(self) -> tuple[File, ...]:
        return tuple(file for _, packed in self.releases for file in self.unpack(packed).files)

    def files_of(self, version: Version | None) -> list[File]:
        for text, packed in self.versions:
            if parse_version(text) == version:
                return self.unpack(packed()).files
        return []

    def where(self, keep: Callable[[File], bool], *, dated: bool = True) -> "Page":
        """Return the page with only some files, and with no upload times unless `dated`."""

        def links(packed: bytes) -> list[Link]:
            kept = [link for link in _unpack(packed) if keep(_file(self.url, link))]
            if not dated:
                for link in kept:
                    link.upload_time = None
            return kept

        releases = ((version, links(packed)) for version, packed in self.releases)
        return Page.of(self.url, ((v, msgspec.msgpack.encode(e)) for v, e in releases if e))


def default_index() -> str:
    """Return the address of the index that pip uses when nothing names another."""
    # The import is slow, and many commands need no index.
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    return PYPI_SIMPLE_ENDPOINT


@cache
def parse_version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def _version_text(project: str, file_name: str) -> str:
    if file_name.endswith(".whl"):
        # packaging's parser would also expand the tags of each of a page's thousands of files.
        parts = file_name.split("-")
        return parts[1] if len(parts) in (5, 6) else ""
    for suffix in SDIST_SUFFIXES:
        if file_name.endswith(suffix):
            stem = file_name.removesuffix(suffix)
            # A version can hold a dash too, as in cffi-1.0.2-2.
            rest = stem[len(project) + 1 :]
            is_named = stem[len(project) :].startswith("-") and parse_version(rest)
            return rest if is_named else stem.rpartition("-")[2]
    return ""


def project_of(file_name: str) -> str:
    """Return the project that a wheel's or an sdist's name gives, or "" for any other file."""
    if file_name.endswith(".whl"):
        return canonicalize_name(file_name.partition("-")[0])
    # The name of an older sdist has the project's own dashes.
    parts = re.fullmatch(r"(.+?)-v?\d[^-]*(?:-\d+)?", file_name)
    if parts and file_name.endswith(SDIST_SUFFIXES):
        return canonicalize_name(parts[1])
    return ""


def name_version(project: str, file_name: str) -> Version | None:
    if not file_name.endswith(".whl"):
        return parse_version(_version_text(project, file_name))
    try:
        return parse_wheel_filename(file_name)[1]
    except InvalidWheelFilename:
        return None


def by_version(project: str, entries: Iterable[Link]) -> Iterator[PackedRelease]:
    by_text = defaultdict(list)
    grouped: dict[Version, list[Link]] = defaultdict(list)
    for entry in entries:
        by_text[_version_text(project, entry.filename)].append(entry)
    # 1.0 and 1.0.0 are one version.
    for text, same in by_text.items():
        if (version := parse_version(text)) is not None:
            grouped[version] += same
    for version in sorted(grouped, reverse=True):
        yield str(version), msgspec.msgpack.encode(grouped[version])


def _flaw(base: str, file: File) -> str:
    if not SAFE_FILE_NAME.fullmatch(file.name):
        return "its name holds characters that no package's file has"
    if not SAFE_URL.fullmatch(file.url):
        return "its link is not an http(s) URL"
    if file.url.startswith("file:") and base.startswith("http"):
        return "its link leads from a remote index to a local file"
    if file.sha256 and not SHA256.fullmatch(file.sha256):
        return "its sha256 hash is malformed"
    return ""


def _file(base: str, link: Link) -> File:
    url, moment = link.url, link.upload_time
    if url and not url.startswith(("https://", "http://", "${")):
        try:
            url = urljoin(base, url)
        except ValueError:
            url = ""
    sidecar = link.dist_info_metadata if link.core_metadata is None else link.core_metadata
    return File(
        link.filename,
        url.partition("#")[0],
        link.hashes.get("sha256", "").lower(),
        link.size,
        moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None,
        link.requires_python or "",
        link.yanked not in (False, None),
        sidecar not in (False, None),
        sidecar.get("sha256", "").lower() if isinstance(sidecar, dict) else "",
    )
