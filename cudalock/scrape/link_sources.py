"""This module lists the artifacts whose binaries the link manifest describes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from cudalock.classify.tags import conda_tag
from cudalock.classify.toolkits import OLDEST_RELEASE
from cudalock.indexes.conda.channels import Channels
from cudalock.indexes.conda.records import Record
from cudalock.indexes.pypi.pages import File
from cudalock.indexes.pypi.repository import Repository
from cudalock.linking.library_rows import PackageRow
from cudalock.manifests import demands, link_names
from cudalock.manifests.catalog import CONDA_MONOLITH, Catalog
from cudalock.manifests.schema import HASH_DIGITS
from cudalock.model import LINUX, numbers
from cudalock.scrape.wheel_lists import wheels_by_release


@dataclass(frozen=True)
class DueRow:
    # Without its files.
    row: PackageRow
    url: str
    sha256: str
    size: int
    # Whether locks are likely to choose it.
    is_common: bool


def hashes_of(files: Iterable[File | Record]) -> str:
    return " ".join(sorted(file.sha256[:HASH_DIGITS] for file in files if file.sha256))


def wheel_names(catalog: Catalog) -> list[str]:
    shared = {row.component for row in link_names.conventions().libraries}
    components = [c for c in catalog.components.values() if c.name in shared]
    names = {component.wheel_name(major) for component in components for major in component.majors}
    return sorted(names | {build.package for build in catalog.builds.values() if build.major})


def pinned_versions(catalog: Catalog) -> set[tuple[str, str | None]]:
    """Return the (component, version) pairs of toolkit releases and of frameworks' exact pins."""
    pins: set[tuple[str, str | None]] = {
        pair for release in catalog.releases for pair in release.components.items()
    }
    for build in catalog.builds.values():
        ranges = demands.declared_ranges(catalog, build)
        pins |= {(name, demands.exact_pin(specifier)) for name, specifier in ranges.items()}
    return pins


def wheels(
    catalog: Catalog,
    repository: Repository,
    index: str,
    name: str,
    pins: set[tuple[str, str | None]],
) -> Iterator[DueRow]:
    """Yield one wheel a version and platform: those for other Pythons call CUDA alike."""
    component, found = catalog.wheel_component(name), wheels_by_release(repository, index, name)
    newest = max((version for version, _ in found), default=None)
    for (version, platform), files in found.items():
        file, build = files[-1], catalog.builds.get((name, str(version), platform))
        if platform not in LINUX or file.name.endswith("-any.whl"):
            continue
        if component:
            is_common = version == newest or (component.name, str(version)) in pins
        elif build and build.major:
            is_common = True
        else:
            continue
        row = PackageRow("pypi", name, str(version), platform, "", hashes_of(files), {})
        yield DueRow(row, file.url, file.sha256, file.size or 0, is_common)


def conda_packages(catalog: Catalog, channels: Channels, platform: str) -> Iterator[DueRow]:
    """Yield the newest build of each version and variant."""
    shared = {row.component for row in link_names.conventions().libraries}
    libraries = [n for c in catalog.components.values() if c.name in shared for n in c.conda]
    binary_packages = [f.conda_binary_name for f in catalog.frameworks.values()]
    builds: dict[tuple[str, str, str], list[Record]] = defaultdict(list)
    for owner in (CONDA_MONOLITH, *libraries, *binary_packages):
        for name in (owner, *link_names.conventions().conda_parts.get(owner, ())):
            for record in channels.records(name):
                variant = _variant(catalog, owner, record, is_framework=owner in binary_packages)
                if variant is not None and _is_for(platform, record):
                    builds[name, record.version, variant].append(record)
    for (name, version, variant), records in builds.items():
        record = max(records, key=recency)
        row = PackageRow("conda", name, version, platform, variant, hashes_of([record]), {})
        yield DueRow(row, record.url, record.sha256, record.size or 0, is_common=True)


def _is_for(platform: str, record: Record) -> bool:
    """A noarch package with binaries has the platform in its name."""
    return record.subdir == platform or record.name.endswith(platform)


def recency(record: Record) -> tuple[tuple[int, ...], bool, str]:
    return numbers(record.build.rpartition("_")[2]), record.url.endswith(".conda"), record.url


def _variant(catalog: Catalog, owner: str, record: Record, *, is_framework: bool) -> str | None:
    """Return None for a build that no inventory could be matched with."""
    if is_framework:
        return conda_tag(record.build).variant or None
    if owner == CONDA_MONOLITH:
        return "" if numbers(record.version) >= OLDEST_RELEASE else None
    if catalog.conda_components(owner)[0].kind != "independent":
        return ""
    bounds = (d.version for d in record.dependencies if d.name in ("cuda-version", CONDA_MONOLITH))
    majors = (numbers(bound.lstrip("<>=~"))[:1] for bound in bounds if bound)
    return next((str(major[0]) for major in majors if major >= OLDEST_RELEASE[:1]), None)
