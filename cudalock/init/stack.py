"""This module tells what an environment file means by its frameworks and its CUDA."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from cudalock.classify import pins, tags
from cudalock.formats.read.listing import Entry
from cudalock.inventory import Inventory
from cudalock.inventory.files import indexes
from cudalock.inventory.files.builder import InventoryBuilder
from cudalock.manifests import demands
from cudalock.manifests.catalog import Catalog, major_in_name
from cudalock.manifests.schema import Framework
from cudalock.model import CPU, numbers, series_of
from cudalock.spec.overrides import name_in
from cudalock.spec.project_indexes import is_copy_of

# This is the first series that has every library as a wheel.
_FIRST_IN_WHEELS = (11, 8)


def is_cuda_related(catalog: Catalog, name: str) -> bool:
    return bool(catalog.framework_named(name) or catalog.wheel_major(name))


def _has_toolkit(catalog: Catalog, entries: Sequence[Entry]) -> bool:
    """NVIDIA's wheels do not count: they may be there only because one framework needs them."""
    return any(
        entry.name in catalog.naming.conda_toolkits
        or (entry.ecosystem == "conda" and catalog.conda_components(entry.name))
        for entry in entries
    )


def gpu_frameworks(
    catalog: Catalog, entries: Sequence[Entry], *, has_image: bool = False
) -> dict[str, list[Entry]]:
    """Return the entries that belong under `framework`, by its name, companions last."""
    by_name: dict[str, list[Entry]] = {}
    for entry in entries:
        framework = catalog.framework_by_any_name(entry.ecosystem, entry.name)
        if framework and entry.name != framework.cpu_selector:
            by_name.setdefault(framework.name, []).append(entry)

    has_toolkit = has_image or _has_toolkit(catalog, entries)

    def asks_for_gpu(framework: Framework) -> bool:
        own = by_name[framework.name]
        words = " ".join(f"{e.name} {sorted(e.extras)} {e.build} {e.version}" for e in own)
        if not framework.is_often_for_the_cpu or re.search("cuda|gpu", words):
            return True
        # Numba is mostly for the CPU even then, and the wheel called onnxruntime has no CUDA code.
        is_cpu_wheel = not framework.optional and all(e.ecosystem == "pypi" for e in own)
        is_cpu_build = any(tags.conda_tag(e.build).is_cpu or CPU in e.name for e in own)
        return has_toolkit and not (framework.any_cuda or is_cpu_wheel or is_cpu_build)

    rows = [catalog.frameworks[name] for name in by_name]
    # With no other to use the GPU, one that is optional is what the environment is for.
    chosen = [row for row in rows if asks_for_gpu(row)]
    chosen = chosen or [row for row in rows if row.optional and not row.any_cuda][:1]
    return {
        row.name: by_name[row.name] for row in sorted(chosen, key=lambda r: bool(r.companion_of))
    }


def left_on_the_cpu(catalog: Catalog, wheels: Sequence[str], conda: Sequence[str]) -> set[str]:
    """Name the frameworks that a draft lists as ordinary packages."""
    rows = [catalog.framework_named(name_in(text)) for text in wheels if "@" not in text]
    rows += [catalog.conda_framework_of(name_in(text)) for text in conda]
    return {row.name for row in rows if row and row.is_often_for_the_cpu}


def is_part_of(catalog: Catalog, entry: Entry, frameworks: Mapping[str, object]) -> bool:
    """Tell whether its version follows a framework's, as those of jaxlib and pytorch-mutex do."""
    rows = [catalog.frameworks[name] for name in frameworks]
    names = {
        name
        for row in rows
        for name in (row.conda_binary_package, f"{row.conda}-mutex", f"lib{row.name}")
    }
    is_part = (
        not catalog.framework_of(entry.name) and catalog.framework_with_part(entry.name) in rows
    )
    return entry.name in names or is_part


def spelled(name: str, entries: Sequence[Entry]) -> str:
    """Spell a framework with the range of the entry that pins most, less any local version."""
    own = [e for e in entries if not e.name.endswith("-cuda")]
    entry = max(
        own, key=lambda e: (bool(e.version), bool(e.specifier), e.name == name), default=None
    )
    if entry is None:
        return name
    specifier = entry.specifier.partition("+")[0]
    if entry.ecosystem == "conda" and entry.version:
        is_partial = len(numbers(entry.version)) < 3 and specifier.endswith("*")
        specifier = f"=={entry.version}{'.*' * is_partial}"
    extras = ",".join(sorted(extra for extra in entry.extras if "cuda" not in extra))
    with suppress(InvalidSpecifier):
        return f"{name}{f'[{extras}]' if extras else ''}{SpecifierSet(specifier)}"
    return name


def cuda_pattern(build: str) -> str:
    """Return a pattern that keeps, of an exact conda build string, only that it is for CUDA."""
    word = re.search(r"cuda|gpu|_cu(?=\d)", build) if tags.conda_tag(build).is_cuda else None
    return f"*{word[0]}*" if word else ""


def _series_in_range(catalog: Catalog, entry: Entry, source: str) -> str:
    """Return the nearest that `cuda` can say to a conda range such as >=12.1,<12.5."""
    try:
        allowed = SpecifierSet(entry.specifier)
    except InvalidSpecifier:
        return ""
    fitting = [r for r in catalog.releases if allowed.contains(r.series) or r.version in allowed]
    if not fitting or fitting[0].series == catalog.releases[0].series:
        return ""
    is_newest_of_major = (
        fitting[0].series == catalog.releases_within(str(fitting[0].major))[0].series
    )
    # With conda, the range itself is carried over too.
    is_major_enough = is_newest_of_major or (source, entry.name) == ("conda", "cuda-version")
    return str(fitting[0].major) if is_major_enough else fitting[0].series


def _variant(builder: InventoryBuilder, entries: Sequence[Entry]) -> str:
    for entry in entries:
        if entry.ecosystem == "pypi" and (row := builder.catalog.variant_index_of(entry.name)):
            sources = indexes.sources_of(builder, entry)
            # An extra index may be another vendor's, with folders of the same names.
            others = [url for url in sources.extra_indexes if not is_copy_of(row, url)]
            variants = tags.variants_in(url for url in sources.urls if url not in others)
            if variant := tags.local_variant(entry.version) or next(iter(variants), ""):
                return variant
    return ""


class Cuda(NamedTuple):
    version: str
    # The file asks for it. Otherwise it is only what PyPI's build of a pinned framework has.
    is_stated: bool = True
    # NVIDIA has no wheels of this series, so the file's conda toolkit has to stay.
    keeps_conda_toolkit: bool = False


def choose_cuda(
    builder: InventoryBuilder, inventory: Inventory, chosen: Sequence[Entry], source: str
) -> Cuda:
    """Return a CUDA as exact as the file gives and the source can deliver, which may be none."""
    catalog, variant = builder.catalog, _variant(builder, chosen)
    selectors = {("conda", row.cpu_selector) for row in catalog.frameworks.values()}
    asks_for_cpu = variant == CPU or not selectors.isdisjoint(builder.entries)
    if builder.platform.startswith("osx") or (asks_for_cpu and not inventory.gpu_builds):
        return Cuda(CPU)
    names = (*(row.selector for row in catalog.indexes.channel), *catalog.naming.conda_toolkits)
    toolkits = [entry for name in names if (entry := builder.entries.get(("conda", name)))]
    toolkit = next((entry.version for entry in toolkits if entry.version), "")
    ranges = (_series_in_range(catalog, entry, source) for entry in toolkits)
    in_range = next(filter(None, ranges), "")
    in_build = next(filter(None, (tags.conda_tag(entry.build).cuda for entry in chosen)), "")
    if source == "conda" and (stated := toolkit or in_build or in_range):
        return Cuda(series_of(stated))
    named = {entry.name for entry in builder.environment.entries if entry.version}
    pinned = [build for package, build in inventory.builds if package.name in named and build.major]
    tagged = _series_in_tags(builder, variant)
    for build in sorted(pinned, key=lambda build: not build.requires):
        if demands.fixed_releases(catalog, build, is_exact=False):
            series = series_of(build.cuda)
            return Cuda(series, is_stated=series in (tagged, series_of(toolkit)))
    if tagged:
        return Cuda(tagged)
    if in_range and not pinned:
        return Cuda(in_range)
    majors = [major_in_name(re.sub(r"\W", "-", entry.version)) for entry in builder.written]
    majors += [major_in_name(f"-{word}") for e in chosen for word in (e.name, *sorted(e.extras))]
    of_builds = [build.major for build in pinned]
    own = next(filter(None, (*of_builds, *majors)), None)
    if toolkit and own in (None, numbers(toolkit)[0]):
        return _of_toolkit(builder, chosen, toolkit)
    if own:
        return Cuda(str(own), is_stated=own in majors)
    majors = [inventory.system.release.major] if inventory.system.release else []
    majors += [catalog.wheel_major(entry.name) for entry in builder.environment.entries]
    majors += numbers(builder.environment.listings[0].cuda)[:1]
    return Cuda(str(next(filter(None, majors), "")))


def _series_in_tags(builder: InventoryBuilder, variant: str) -> str:
    if variant.startswith("cu"):
        return tags.cuda_from_tag(variant)
    # An extension's local version, as in 2.1.2+pt25cu124, ties it to one CUDA series.
    for entry in builder.written:
        if tag := re.search(r"\+.*?cu(1\d\d)(?!\d)", entry.version):
            return tags.cuda_from_tag(tag[1])
    return ""


def _of_toolkit(builder: InventoryBuilder, chosen: Sequence[Entry], toolkit: str) -> Cuda:
    """Keep a conda toolkit's series, unless a wheel in the file never ran on that toolkit."""
    catalog, series = builder.catalog, series_of(toolkit)
    if not (chosen and catalog.releases_within(series)):
        return Cuda(str(numbers(toolkit)[0]))
    for entry in chosen:
        # Such a wheel brings its own CUDA, and PyPI has it for only some series.
        if index := catalog.variant_index_of(entry.name):
            builds = catalog.builds_named(index.packages[0])
            if not any(build.major and series_of(build.cuda) == series for build in builds):
                return Cuda(str(numbers(toolkit)[0]))
            return Cuda(series)
    return Cuda(series, keeps_conda_toolkit=numbers(series) < _FIRST_IN_WHEELS)


def variant_indexes(
    builder: InventoryBuilder, chosen: Sequence[Entry], cuda: str
) -> dict[str, str]:
    """Name the index of a build that PyPI lacks, with its mirror's address if the file uses one."""
    catalog, variant = builder.catalog, _variant(builder, chosen)
    for entry in chosen if variant.startswith(("cu", CPU)) else ():
        if index := catalog.variant_index_of(entry.name):
            on_pypi = pins.pypi_build(
                catalog, entry.name, entry.version.partition("+")[0], builder.platform
            )
            parts = (
                url.partition(f"/{variant}") for url in indexes.sources_of(builder, entry).urls
            )
            mirror = next((base for base, found, _ in parts if found and base != index.url), "")
            return {} if on_pypi and on_pypi.cuda == cuda else {index.name: mirror}
    return {}


def supplied(inventory: Inventory, frameworks: Mapping[str, object]) -> set[str]:
    """Return the components that a lock of these frameworks holds without being asked."""
    catalog = inventory.catalog
    names = {name for name, row in catalog.components.items() if row.kind == "tool"}
    for framework in (catalog.frameworks[name] for name in frameworks):
        builds = [
            b for _, b in inventory.gpu_builds if catalog.framework_of(b.package) == framework
        ]
        known = [b for b in builds if b.index == "pypi"] or catalog.builds_of(framework, "linux-64")
        names.update(framework.needs)
        for build in known:
            names.update(build.needs, build.bundles, demands.declared_ranges(catalog, build))
    return names
