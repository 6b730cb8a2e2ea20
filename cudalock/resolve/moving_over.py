"""This module starts a project's first lock from the pins of the tool that it used before."""

import logging
from pathlib import Path
from typing import NamedTuple

from cudalock.errors import BadInput
from cudalock.manifests.catalog import Catalog
from cudalock.model import series_of
from cudalock.resolve.context import Preferences
from cudalock.spec import Spec

logger = logging.getLogger(__name__)

_LOCKS = ("uv.lock", "poetry.lock", "pixi.lock")


class ForeignLock(NamedTuple):
    name: str
    pins: Preferences


def foreign_lock(catalog: Catalog, spec: Spec) -> ForeignLock | None:
    """The pins are only preferences, so a lock that cannot be read is passed over."""
    path = next(filter(Path.is_file, (Path(spec.folder, name) for name in _LOCKS)), None)
    if path is None:
        return None
    from cudalock.inventory.files.environments import Machine, environments
    from cudalock.inventory.files.reading import read_all

    machine = Machine(series_of(spec.target.python), spec.target.platform)
    try:
        found = list(environments(read_all(catalog, [path]), machine))
    except BadInput as problem:
        logger.debug("not starting from %s: %s", path.name, problem)
        return None
    # Extras that exclude each other have pins of their own. Those of the spec's come last, and win.
    found.sort(key=lambda each: any(extra in each.variant.split() for extra in spec.extras))
    pypi, conda = {}, {}
    for entry in (entry for each in found for entry in each.entries if entry.version):
        if entry.ecosystem == "conda":
            conda[entry.name] = entry.version, entry.build
        elif entry.name not in spec.local:
            is_offered = (
                spec.variant_indexes or spec.find_links or entry.name in spec.package_indexes
            )
            pypi[entry.name] = entry.version if is_offered else entry.version.partition("+")[0]
    return ForeignLock(path.name, Preferences(pypi=pypi, conda=conda))
