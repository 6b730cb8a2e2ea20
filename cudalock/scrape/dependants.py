"""This module refreshes dependants.json, from metadata alone."""

import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from cudalock.files import write_atomically
from cudalock.indexes.pypi.interpreter import Interpreter
from cudalock.indexes.pypi.pages import File
from cudalock.indexes.pypi.repository import Repository
from cudalock.manifests import demands, store
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.dependants import NAME, Dependant
from cudalock.manifests.extensions import conventions
from cudalock.manifests.schema import SCHEMA, Manifest
from cudalock.model import DEFAULT_GLIBC, Target
from cudalock.scrape.wheel_lists import wheels_by_release

_SECONDS_READ = 3 * 365 * 24 * 3600


def update_dependants(folder: Path, repository: Repository, index: str) -> None:
    catalog = Catalog(folder)
    rows = [
        row for name in conventions().dependants for row in _rows(catalog, repository, index, name)
    ]
    today = datetime.now(UTC).date().isoformat()
    manifest = Manifest(SCHEMA, today, ("Requires-Dist of each wheel on PyPI",), tuple(rows))
    write_atomically({folder / f"{NAME}.json": store.encode(manifest)})


def _rows(catalog: Catalog, repository: Repository, index: str, name: str) -> Iterator[Dependant]:
    applies = Interpreter(Target("3.11", "linux-64", DEFAULT_GLIBC)).applies
    files: dict[str, File] = {
        str(version): found[-1]
        for (version, platform), found in sorted(wheels_by_release(repository, index, name).items())
        if platform == "linux-64" and (found[-1].uploaded or 0) > time.time() - _SECONDS_READ
    }
    alike = defaultdict(list)
    read = repository.map(partial(repository.metadata, name), files.values())
    for version, metadata in zip(files, read, strict=True):
        requires = (
            f"{canonicalize_name(each.name)}{each.specifier}"
            for each in ([] if metadata.malformed else metadata.requirements([]))
            if applies(each) and _is_followed(catalog, canonicalize_name(each.name), each.specifier)
        )
        alike[tuple(sorted(requires))].append(version)
    yield from (Dependant(name, " ".join(own), requires) for requires, own in alike.items())


def _is_followed(catalog: Catalog, name: str, specifier: SpecifierSet) -> bool:
    """An extension counts where its version is fixed, as a front end fixes that of its kernels."""
    is_extension = name in conventions().packages
    return bool(catalog.framework_of(name) or (is_extension and demands.exact_pin(specifier)))
