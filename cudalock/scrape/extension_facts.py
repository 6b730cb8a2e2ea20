"""This module scrapes the link facts of the packages around the frameworks."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

from msgspec.structs import replace
from packaging.utils import is_normalized_name

from cudalock.classify.tags import is_cuda_variant
from cudalock.indexes.conda.records import Record
from cudalock.indexes.pypi.pages import File
from cudalock.linking.extension_rows import CONDA_EXTENSIONS, EXTENSIONS, ExtensionRow
from cudalock.linking.facts import OTHER_LIBRARIES, LinkFacts, Needs
from cudalock.linking.sources import is_of_the_stack
from cudalock.manifests import link_names
from cudalock.manifests.extensions import conventions
from cudalock.manifests.store import RowTable
from cudalock.manifests.symbol_lists import NewPieces
from cudalock.model import numbers
from cudalock.scrape.links import recency
from cudalock.scrape.refresh import Reading, Refresh, hashes_of
from cudalock.scrape.wheel_lists import compiled_releases

# `manifests extensions` names a conda package so.
CONDA_PREFIX = "conda "
# Of earlier releases, only a package's newest two are read.
_SINCE = datetime(2023, 12, 30, tzinfo=UTC).timestamp()


def extension_readings(refresh: Refresh) -> Iterator[Reading]:
    """List the curated packages and those that have rows, or else the ones that are named."""
    known, rows = conventions(), refresh.catalog.store
    wheels = {*known.packages, *known.every_release, *known.plain, *rows.parts(EXTENSIONS)}
    records = {*known.conda_packages, *rows.parts(CONDA_EXTENSIONS)}
    if refresh.only:
        marked = {name for name in refresh.only if name.startswith(CONDA_PREFIX)}
        others = set(refresh.only) - marked - (records - wheels)
        wheels = set(filter(is_normalized_name, others))
        records = (records & set(refresh.only)) | {n.removeprefix(CONDA_PREFIX) for n in marked}
    for name in sorted(wheels):
        if not is_of_the_stack(refresh.catalog, "pypi", name):
            yield from refresh.listed(f"PyPI {name}", _wheels(refresh, name))
    for name in sorted(records):
        yield from refresh.listed(f"conda {name}", _records(refresh, name))


def _wheels(refresh: Refresh, name: str) -> Iterator[Reading]:
    found, known = refresh.wheels(name), conventions()
    newest = sorted({version for version, _ in found})[-2:]
    for release in compiled_releases(found):
        is_recent = name not in known.plain and (release.file.uploaded or _SINCE) >= _SINCE
        if release.version in newest or is_recent or name in known.every_release:
            hashes = hashes_of(release.files)
            row = ExtensionRow(name, str(release.version), release.platform, hashes, LinkFacts())
            yield from _if_due(refresh, EXTENSIONS, row, release.file)


def _records(refresh: Refresh, name: str) -> Iterator[Reading]:
    """Yield the last build of each version and CUDA. Earlier ones may link other libraries."""
    builds = defaultdict(list)
    for record in refresh.records(name, "linux-64"):
        if is_cuda_variant(record.build, record.depends) and record.url.endswith(".conda"):
            cuda = [text for text in record.depends if text.startswith("cuda-version")]
            variant = re.sub(r"_?h[0-9a-f]{7}.*", "", record.build)
            builds[record.version, *cuda, variant].append(record)
    newest = sorted({key[0] for key in builds}, key=numbers)[-3:]
    for (version, *_), records in builds.items():
        if version in newest:
            record = max(records, key=recency)
            hashes = hashes_of([record])
            row = ExtensionRow(name, version, "linux-64", hashes, LinkFacts(), record.build)
            yield from _if_due(refresh, CONDA_EXTENSIONS, row, record)


def _if_due(
    refresh: Refresh, table: RowTable[ExtensionRow], row: ExtensionRow, file: File | Record
) -> Iterator[Reading]:
    if refresh.is_due(table, row):
        label = f"{row.package} {row.version} for {row.platform}"
        yield Reading(label, file.size, partial(_read, refresh, table, row, file))


def _read(
    refresh: Refresh, table: RowTable[ExtensionRow], row: ExtensionRow, file: File | Record
) -> int:
    facts = refresh.link_facts(row.package, row.version, row.platform, file)
    if facts is None:
        return 0
    symbols = NewPieces()
    return refresh.save(table, [replace(row, extension=_stored(facts, symbols))], symbols)


def _stored(facts: LinkFacts, symbols: NewPieces) -> LinkFacts:
    """Name symbols by their lists, and leave out what is large and matters only between files."""

    def compact(needs: Needs) -> Needs:
        imports = {
            library: symbols.ids(link_names.stem(library), names.split())
            for library, names in needs.imports.items()
            if library != OTHER_LIBRARIES
        }
        return replace(needs, imports=imports, files=())

    parts = tuple(
        replace(part, alternatives=tuple(map(compact, part.alternatives))) for part in facts.parts
    )
    return replace(facts, parts=parts, exports={}, symbols=None, foreign_files=())
