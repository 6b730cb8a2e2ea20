"""This module keeps what is known of a prefix's libraries, so that `run` need not read them."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

import msgspec

from cudalock.files import write_atomically
from cudalock.findings import Finding
from cudalock.prefixes.state import OWN_FOLDER

_SAVED = OWN_FOLDER / "libraries.json"


class Library(msgspec.Struct, frozen=True):
    soname: str
    path: str
    needed: tuple[str, ...]


class Survey(msgspec.Struct, frozen=True):
    # The survey holds for as long as `listing_of` gives this.
    listing: str
    # These can be preloaded. Each comes after all that it needs.
    ordered: list[Library]
    # The path of every CUDA library, under each of its names.
    paths: list[str]
    # The folders outside the prefix that an RPATH inside it names.
    rpath_folders: list[str]
    findings: list[Finding]


def listing_of(prefix: Path) -> str:
    """Return a value that changes when a package is added to the prefix or removed."""
    records = [*prefix.glob("conda-meta/*.json"), *prefix.glob("lib/*/site-packages/*.dist-info")]
    return hashlib.sha256(os.fsencode("\0".join(sorted(map(str, records))))).hexdigest()


def survey_of(prefix: Path, variables: Mapping[str, str]) -> Survey:
    """Return the survey that `install` saved if it still holds, and otherwise make one."""
    saved = _saved(prefix)
    if saved is not None:
        return saved
    from cudalock.run.libraries import survey

    return survey(prefix, variables)


def save_survey(prefix: Path, *, has_changed: bool) -> None:
    if has_changed or _saved(prefix) is None:
        from cudalock.run.libraries import survey

        write_atomically({prefix / _SAVED: msgspec.json.encode(survey(prefix, {}))}, durable=False)


def _saved(prefix: Path) -> Survey | None:
    try:
        saved = msgspec.json.decode((prefix / _SAVED).read_bytes(), type=Survey)
    except (OSError, msgspec.DecodeError):
        return None
    return saved if saved.listing == listing_of(prefix) else None
