"""This module reads the files and options that `check` and `init` are given."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import msgspec

from cudalock.errors import BadInput
from cudalock.findings import Code, Finding, Place, warning
from cudalock.formats import read
from cudalock.formats.read.listing import Listing
from cudalock.indexes.redaction import without_credentials
from cudalock.manifests.catalog import Catalog
from cudalock.model import PLATFORMS, numbers
from cudalock.spec import values
from cudalock.spec.table import Invalid

T = TypeVar("T")


def option(name: str, convert: Callable[[str], T], value: str | None) -> T | str:
    try:
        return "" if value is None else convert(value)
    except Invalid as problem:
        raise BadInput(f"--{name}: {problem}", problem.fix, Code.USAGE) from None


def public(finding: Finding) -> Finding:
    """Return the finding without the passwords and terminal controls that a file may hold."""

    def clean(text: str) -> str:
        return "".join(c if c.isprintable() else repr(c)[1:-1] for c in without_credentials(text))

    texts = {name: clean(getattr(finding, name)) for name in ("message", "required", "found")}
    return msgspec.structs.replace(finding, **texts)


def read_all(catalog: Catalog, paths: Iterable[Path]) -> list[list[Listing]]:
    try:
        given = [read.read(path) for path in dict.fromkeys(paths)]
    except BadInput as error:
        error.findings = tuple(map(public, error.findings))
        raise
    if not given:
        raise BadInput("there is no file to check", "Give at least one.", Code.USAGE)
    # The files themselves come first, so that findings point into them.
    files = [own for own, *_ in given]
    for _, *locks in given:
        files += [lock for lock in locks if lock not in files]
    return [[_completed(catalog, listing) for listing in file] for file in files]


def _completed(catalog: Catalog, listing: Listing) -> Listing:
    gpus: set[str] = set()
    for name in listing.gpus:
        try:
            gpus.update(values.gpus(catalog, name))
        except Invalid as why:
            listing.skip(
                Place(listing.file),
                warning(Code.UNCHECKED, "unknown-gpu", component="gpu", found=name, why=why),
            )
    # A file that admits only one platform's wheel of a framework is for that platform.
    platforms = {
        platform
        for entry in listing.entries
        for platform in (PLATFORMS if entry.hashes else ())
        if (build := catalog.builds.get((entry.name, entry.version, platform)))
        if any(map(build.describes, entry.hashes))
    }
    platform = listing.platform or (platforms.pop() if len(platforms) == 1 else "")
    return replace(listing, gpus=tuple(sorted(gpus, key=numbers)), platform=platform)
