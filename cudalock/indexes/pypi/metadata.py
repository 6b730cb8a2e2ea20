"""This module reads a wheel's core metadata, from its sidecar or else by Range request."""

import hashlib
import logging
import re
import zipfile
from collections.abc import Collection, Iterator

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cudalock.errors import NetworkError
from cudalock.indexes.addresses import sidecar_of
from cudalock.indexes.http import Http
from cudalock.indexes.pypi.interpreter import parse_requirement
from cudalock.indexes.pypi.pages import File, name_version, parse_version
from cudalock.indexes.remote_zip import MEMBER_LIMIT, read_member, remote_zip

_log = logging.getLogger(__name__)
_FOR_AN_EXTRA = re.compile(r"""(?:;|\band)\s*extra\s*==\s*['"]([^'"]+)['"]\s*$""")


class Metadata(Struct, frozen=True, array_like=True):
    version: str = ""
    requires: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    requires_python: str = ""
    # False where a file does not state its dependencies, which differs from having none.
    known: bool = True
    # A requirement that does not parse.
    malformed: str = ""
    # These are its summary, its keywords and the classifiers that name its environment.
    topics: str = ""
    # Only a source release has these. The first is from its [build-system] table.
    build_requires: tuple[str, ...] = ()
    # These are "cuda" if it has CUDA source, and each framework that its setup.py imports.
    builds_against: tuple[str, ...] = ()
    # Its build compiles C, C++, Rust or the like.
    has_native_source: bool = False

    @property
    def required_names(self) -> list[str]:
        """These are the packages that it needs without any extra, on some platform."""
        names = (re.split(r"[^\w.-]", text)[0] for text in self.requires if "extra" not in text)
        return list(map(canonicalize_name, names))

    def requirements(self, extras: Collection[str]) -> Iterator[Requirement]:
        """Yield the requirements, without parsing those that are plainly for other extras."""
        for text in self.requires:
            extra = _FOR_AN_EXTRA.search(text)
            if not extra or " or " in text or canonicalize_name(extra[1]) in extras:
                yield parse_requirement(text)


UNKNOWN = Metadata(known=False)


def checked(metadata: Metadata) -> Metadata:
    for text in metadata.requires:
        # Only the user may have a variable's value sent to an address.
        if "$" in text and re.search(r"\$[{\w]", text):
            return replace(metadata, malformed=text)
        try:
            parse_requirement(text)
        except InvalidRequirement:
            return replace(metadata, malformed=text)
    return metadata


def parse_metadata(text: bytes) -> Metadata:
    from packaging.metadata import parse_email

    fields, _ = parse_email(text.partition(b"\n\n")[0].decode(errors="replace"))
    if "version" not in fields:
        return UNKNOWN
    requires = tuple(fields.get("requires_dist", ()))
    # Old tools left out Provides-Extra; the markers still name the extras.
    named = re.findall(r"""extra\s*==\s*['"]([^'"]+)""", " ".join(requires))
    extras = sorted(
        {canonicalize_name(name) for name in (*fields.get("provides_extra", ()), *named)}
    )
    environments = (each for each in fields.get("classifiers", ()) if "Environment" in each)
    topics = " ".join([fields.get("summary", ""), *fields.get("keywords", ()), *environments])
    python = fields.get("requires_python", "")
    return Metadata(fields["version"], requires, tuple(extras), python, topics=topics)


def archive_metadata(archive: zipfile.ZipFile) -> Metadata:
    for name in archive.namelist():
        if name.endswith(".dist-info/METADATA") and name.count("/") == 1:
            return parse_metadata(read_member(archive, name))
    return UNKNOWN


def _is_sidecar_of(file: File, text: bytes, metadata: Metadata) -> bool:
    if file.sidecar_sha256 and hashlib.sha256(text).hexdigest() != file.sidecar_sha256:
        return False
    named = re.search(rb"(?mi)^Name:[ \t]*(\S+)", text)
    name = canonicalize_name(named[1].decode(errors="replace")) if named else ""
    stated, listed = parse_version(metadata.version), name_version(name, file.name)
    if name != canonicalize_name(file.name.partition("-")[0]) or not (stated and listed):
        return False
    # Some builds have their local version only in the name of the file.
    return stated == listed or stated == parse_version(listed.public)


def wheel_metadata(http: Http, file: File) -> Metadata:
    """Read the sidecar if it is sound, and the wheel itself otherwise."""
    if file.has_sidecar:
        try:
            text = http.get(sidecar_of(file.url), limit=MEMBER_LIMIT).body
        except NetworkError as error:
            # Mirrors copy the page's flag without always copying the sidecar.
            if error.status not in (403, 404):
                raise
        else:
            if _is_sidecar_of(file, text, metadata := parse_metadata(text)):
                return metadata
            _log.debug("the sidecar of %s fails its hash, name or version", file.name)
    with remote_zip(http, file.url) as archive:
        return archive_metadata(archive)
