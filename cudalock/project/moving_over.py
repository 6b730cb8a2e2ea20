"""This module starts a project's first lock from the pins of the tool that it used before."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from packaging.utils import canonicalize_name

from cudalock.errors import BadInput
from cudalock.indexes.pypi.git import split_revision
from cudalock.manifests import demands
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import ToolkitRelease
from cudalock.model import numbers, series_of
from cudalock.resolve.context import Preferences
from cudalock.spec import Spec
from cudalock.spec.location import FOREIGN_LOCKS, PYPROJECT
from cudalock.spec.pyproject import ProjectFile

if TYPE_CHECKING:
    from cudalock.inventory.files.environments import FileEnvironment

logger = logging.getLogger(__name__)


class ForeignLock(NamedTuple):
    name: str
    pins: Preferences


def foreign_lock(catalog: Catalog, spec: Spec) -> ForeignLock | None:
    """The pins are only preferences, so a lock that cannot be read is passed over."""
    try:
        path = next(filter(Path.is_file, _places(Path(spec.folder))), None)
        return ForeignLock(path.name, _pins(catalog, spec, path)) if path else None
    except BadInput as problem:
        logger.debug("not starting from another tool's lock: %s", problem)
        return None


def _places(folder: Path) -> Iterator[Path]:
    yield from (folder / name for name in FOREIGN_LOCKS)
    yield ProjectFile(folder / PYPROJECT).workspace.root.folder / "uv.lock"


def _pins(catalog: Catalog, spec: Spec, path: Path) -> Preferences:
    from cudalock.inventory.files.environments import StatedMachine, environments
    from cudalock.inventory.files.reading import read_all

    machine = StatedMachine(series_of(spec.target.python), spec.target.platform)
    found = list(environments(read_all(catalog, [path]), machine))
    # Variants that exclude each other have pins of their own. The nearest come last, and win.
    found.sort(key=lambda each: _nearness(each.variant, spec))
    pypi, conda = {}, {}
    for entry in (entry for each in found for entry in each.entries if entry.version):
        if entry.ecosystem == "conda":
            conda[entry.name] = entry.version, entry.build
        elif entry.name not in spec.local:
            is_offered = (
                spec.variant_indexes or spec.find_links or entry.name in spec.package_indexes
            )
            pypi[entry.name] = entry.version if is_offered else entry.version.partition("+")[0]
    return Preferences(_release(catalog, spec, pypi, conda), pypi, conda, dict(_commits(found)))


def _nearness(variant: str, spec: Spec) -> int:
    kind, _, name = " ".join(variant.split()[-2:]).partition(" ")
    name = canonicalize_name(name)
    if name in {"extra": spec.extras, "environment": [spec.name]}.get(kind, ()):
        return 3
    if name in {"group": spec.groups, "environment": ["default"]}.get(kind, ()):
        return 2
    return int(not name)


def _commits(found: Sequence["FileEnvironment"]) -> Iterator[tuple[str, str]]:
    """A commit holds only for the URL and the revision that the other tool was asked for."""
    for each in found:
        locked = {entry.name: entry.url for entry in each.entries if entry.url.startswith("git+")}
        for asked in (entry for listing in each.listings for entry in listing.requested or ()):
            if asked.name in locked and asked.url.startswith("git+"):
                yield asked.url, split_revision(locked[asked.name])[1]


def _release(
    catalog: Catalog, spec: Spec, pypi: Mapping[str, str], conda: Mapping[str, tuple[str, str]]
) -> str:
    """Return the toolkit release that keeps the frameworks' pins, and then the most libraries'."""
    builds = (catalog.builds.get((*pin, spec.target.platform)) for pin in pypi.items())
    fixed = [r for build in builds if build for r in demands.fixed_releases(catalog, build) or ()]
    pinned = [(catalog.wheel_component(name), version) for name, version in pypi.items()]
    pinned += [(c, pin[0]) for name, pin in conda.items() for c in catalog.conda_components(name)]

    def pins_kept(release: ToolkitRelease) -> int:
        return sum(
            numbers(release.components.get(component.name, "")) == numbers(version)
            for component, version in pinned
            if component and component.kind != "independent"
        )

    releases = [each for each in catalog.releases if each in fixed or not fixed]
    best = max(releases, key=lambda release: (fixed.count(release), pins_kept(release)))
    return best.version if fixed or pins_kept(best) else ""
