"""This module scrapes the link facts of the frameworks and of NVIDIA's libraries."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache, partial

from msgspec.structs import replace
from packaging.version import Version

from cudalock.classify.tags import conda_tag
from cudalock.classify.toolkits import OLDEST_RELEASE
from cudalock.indexes.conda.records import Record
from cudalock.indexes.pypi.pages import File
from cudalock.linking.facts import LinkFacts
from cudalock.linking.library_rows import LINKS, FileRow, PackageRow
from cudalock.manifests import demands, link_names
from cudalock.manifests.catalog import CONDA_MONOLITH, Catalog
from cudalock.manifests.link_names import stem
from cudalock.manifests.schema import Component
from cudalock.manifests.symbol_lists import NewPieces
from cudalock.model import LINUX, numbers
from cudalock.scrape.refresh import Reading, Refresh, hashes_of
from cudalock.scrape.stack import binary_packages

# NVIDIA's earlier wheels that nothing pins come to over 100 GB, and are read only when named.
_ALL_SINCE = datetime(2026, 12, 1, tzinfo=UTC).timestamp()


def link_readings(refresh: Refresh) -> Iterator[Reading]:
    shared = {row.component for row in link_names.conventions().libraries}
    components = [each for each in refresh.catalog.components.values() if each.name in shared]
    oldest = {each.wheel_name(major): "0" for each in components for major in each.majors}
    for name, framework in binary_packages(refresh):
        if not framework.any_cuda:
            oldest[name] = framework.since
    for name in filter(refresh.wants, sorted(oldest)):
        yield from refresh.listed(f"PyPI {name}", _wheels(refresh, name, Version(oldest[name])))
    for platform in LINUX:
        readings = _conda_packages(refresh, components, platform)
        yield from refresh.listed(f"conda {platform}", readings)


def _wheels(refresh: Refresh, name: str, oldest: Version) -> Iterator[Reading]:
    """Yield one wheel for each version and platform. Those for other Pythons call CUDA alike."""
    for (version, platform), files in refresh.wheels(name).items():
        file = files[-1]
        if platform not in LINUX or file.name.endswith("-any.whl") or version < oldest:
            continue
        if not refresh.only and _is_old_and_rare(refresh.catalog, name, str(version), file):
            continue
        row = PackageRow("pypi", name, str(version), platform, "", hashes_of(files), {})
        if not _is_without_cuda(refresh.catalog, row) and refresh.is_due(LINKS, row):
            yield _reading(refresh, row, file)


def _is_old_and_rare(catalog: Catalog, name: str, version: str, file: File) -> bool:
    """Tell whether it is an old library that no toolkit release and no framework pins."""
    component = catalog.wheel_component(name)
    if component is None or (file.uploaded or _ALL_SINCE) >= _ALL_SINCE:
        return False
    return (component.name, version) not in _pinned_versions(catalog)


@lru_cache(maxsize=1)
def _pinned_versions(catalog: Catalog) -> set[tuple[str, str | None]]:
    pins: set[tuple[str, str | None]] = set()
    for release in catalog.releases:
        pins.update(release.components.items())
    for build in catalog.builds.values():
        ranges = demands.declared_ranges(catalog, build)
        pins.update((name, demands.exact_pin(specifier)) for name, specifier in ranges.items())
    return pins


def _is_without_cuda(catalog: Catalog, row: PackageRow) -> bool:
    build = catalog.builds.get((row.package, row.version, row.platform))
    return row.ecosystem == "pypi" and build is not None and not build.major


def _conda_packages(
    refresh: Refresh, components: list[Component], platform: str
) -> Iterator[Reading]:
    """Yield the newest build of each version and variant."""
    catalog = refresh.catalog
    libraries = [name for component in components for name in component.conda]
    frameworks = [framework.conda_binary_name for framework in catalog.frameworks.values()]
    builds: dict[tuple[str, str, str], list[Record]] = defaultdict(list)
    for owner in filter(None, (CONDA_MONOLITH, *libraries, *frameworks)):
        names = owner, *link_names.conventions().conda_parts.get(owner, ())
        for name in filter(refresh.wants, names):
            for record in refresh.records(name, platform):
                variant = _variant(catalog, owner, record, is_framework=owner in frameworks)
                # A noarch package with binaries has the platform in its name.
                is_for_platform = record.subdir == platform or name.endswith(platform)
                if variant is not None and is_for_platform:
                    builds[name, record.version, variant].append(record)
    for (name, version, variant), records in builds.items():
        record = max(records, key=recency)
        row = PackageRow("conda", name, version, platform, variant, hashes_of([record]), {})
        if refresh.is_due(LINKS, row):
            yield _reading(refresh, row, record)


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


def _reading(refresh: Refresh, row: PackageRow, file: File | Record) -> Reading:
    label = f"{row.package} {row.version} for {row.platform}"
    return Reading(label, file.size, partial(_read, refresh, row, file))


def _read(refresh: Refresh, row: PackageRow, file: File | Record) -> int:
    # A new release's build is known only now.
    if _is_without_cuda(refresh.catalog, row):
        return 0
    facts = refresh.link_facts(row.package, row.version, row.platform, file)
    if facts is None:
        return 0
    symbols = NewPieces()
    files = dict(_cuda_files(facts, symbols))
    return refresh.save(LINKS, [replace(row, files=files)], symbols)


def _cuda_files(facts: LinkFacts, symbols: NewPieces) -> Iterator[tuple[str, FileRow]]:
    """Yield the binaries that are or link a CUDA library, with only their CUDA symbols."""
    for needs in facts.all_needs():
        name = needs.path.rpartition("/")[2]
        soname = next((each for each in facts.exports if stem(each) == stem(name)), "")
        needed = tuple(needs.cuda_sonames)
        if not (soname or needed):
            continue
        imports = {
            library: symbols.ids(stem(library), needs.imports[library].split())
            for library in needed
            if library in needs.imports
        }
        exports = symbols.ids(stem(soname), facts.exports.get(soname, "").split())
        yield needs.path, FileRow(soname, needed, imports, exports)
