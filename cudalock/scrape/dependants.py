"""This module refreshes dependants.json, from metadata alone."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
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

_SECONDS_READ = 6 * 365 * 24 * 3600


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
    for (version, file), metadata in zip(files.items(), read, strict=True):
        requires = set()
        for each in [] if metadata.malformed else metadata.requirements([]):
            if applies(each) and _is_followed(catalog, name, each):
                requires.add(canonicalize_name(each.name) + _on_every_python(each))
        oldest = re.search(r">= ?(3\.\d+)", file.requires_python)
        alike[tuple(sorted(requires)), oldest[1] if oldest else ""].append(version)
    for (texts, python), versions in alike.items():
        yield Dependant(name, " ".join(versions), texts, python)


def _is_followed(catalog: Catalog, asker: str, requirement: Requirement) -> bool:
    name = canonicalize_name(requirement.name)
    if catalog.framework_of(name):
        # The builds' rows say how the parts of a framework go together.
        return not catalog.framework_of(asker)
    if name in (*conventions().dependants, *conventions().much_bounded):
        return True
    # An extension counts where its version is fixed, as a front end fixes that of its kernels.
    return name in conventions().packages and bool(demands.exact_pin(requirement.specifier))


def _on_every_python(requirement: Requirement) -> str:
    """Return its range. A floor that depends on the Python would be too high for an older one."""
    if "python" not in str(requirement.marker):
        return str(requirement.specifier)
    return ",".join(sorted(str(each) for each in requirement.specifier if each.operator[0] in "<="))
