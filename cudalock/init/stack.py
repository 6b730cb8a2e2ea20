"""This module tells what an environment file means by its frameworks, its CUDA and its Python."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from cudalock.classify import pins, tags
from cudalock.formats.read.listing import Entry
from cudalock.inventory import Inventory
from cudalock.inventory.files import indexes
from cudalock.inventory.files.builder import InventoryBuilder
from cudalock.inventory.files.environments import FileEnvironment
from cudalock.manifests import demands
from cudalock.manifests.catalog import Catalog, major_in_name
from cudalock.manifests.schema import Framework
from cudalock.model import CPU, numbers, series_of

# Those that the most releases have wheels for come first.
_PYTHONS = ("3.11", "3.12", "3.10", "3.13", "3.9", "3.8", "3.14", "3.15")


def is_cuda_related(catalog: Catalog, name: str) -> bool:
    return bool(catalog.framework_named(name) or catalog.wheel_major(name))


def gpu_frameworks(catalog: Catalog, entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Return the entries that belong under `framework`, by its name, companions last."""
    by_name: dict[str, list[Entry]] = {}
    for entry in entries:
        framework = catalog.framework_by_any_name(entry.ecosystem, entry.name)
        if framework and entry.name != framework.cpu_selector:
            by_name.setdefault(framework.name, []).append(entry)

    def asks_for_gpu(framework: Framework) -> bool:
        words = (f"{e.name} {e.extras} {e.build} {e.version}" for e in by_name[framework.name])
        return not framework.is_often_for_the_cpu or any(re.search("cuda|gpu", w) for w in words)

    rows = [catalog.frameworks[name] for name in by_name]
    # With no other to use the GPU, one that is optional is what the environment is for.
    chosen = [row for row in rows if asks_for_gpu(row)]
    chosen = chosen or [row for row in rows if row.optional and not row.any_cuda][:1]
    return {
        row.name: by_name[row.name] for row in sorted(chosen, key=lambda r: bool(r.companion_of))
    }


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


def _variant(builder: InventoryBuilder, entries: Sequence[Entry]) -> str:
    for entry in entries:
        if entry.ecosystem == "pypi" and builder.catalog.variant_index_of(entry.name):
            variants = tags.variants_in(indexes.sources_of(builder, entry).urls)
            if variant := tags.local_variant(entry.version) or next(iter(variants), ""):
                return variant
    return ""


def choose_cuda(
    builder: InventoryBuilder, inventory: Inventory, chosen: Sequence[Entry], source: str
) -> str:
    """Return a CUDA as exact as the file gives and the source can deliver, or else ""."""
    catalog, variant = builder.catalog, _variant(builder, chosen)
    selectors = {("conda", row.cpu_selector) for row in catalog.frameworks.values()}
    asks_for_cpu = variant == CPU or not selectors.isdisjoint(builder.entries)
    if builder.platform.startswith("osx") or (asks_for_cpu and not inventory.gpu_builds):
        return CPU
    names = (*(row.selector for row in catalog.indexes.channel), *catalog.naming.conda_toolkits)
    toolkits = (builder.entries.get(("conda", name)) for name in names)
    toolkit = next((entry.version for entry in toolkits if entry and entry.version), "")
    if source == "conda" and toolkit:
        return series_of(toolkit)
    named = {entry.name for entry in builder.environment.entries if entry.version}
    pinned = [build for package, build in inventory.builds if package.name in named and build.major]
    for build in sorted(pinned, key=lambda build: not build.requires):
        if demands.fixed_releases(catalog, build, is_exact=False):
            return series_of(build.cuda)
    if variant.startswith("cu"):
        return tags.cuda_from_tag(variant)
    majors = [build.major for build in pinned]
    majors += [major_in_name(f"-{word}") for e in chosen for word in (e.name, *sorted(e.extras))]
    majors += numbers(toolkit)[:1]
    majors += [catalog.wheel_major(entry.name) for entry in builder.environment.entries]
    return str(next(filter(None, majors), ""))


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


def choose_python(catalog: Catalog, found: Sequence[FileEnvironment]) -> str:
    """Choose a Python that the file allows and that its pinned frameworks have wheels for."""
    allowed = [python for environment in found for python in environment.pythons]
    fitting = [python for python in _PYTHONS if python in allowed] or allowed
    for entry in found[0].entries:
        framework = catalog.framework_by_any_name(entry.ecosystem, entry.name)
        if framework and entry.version:
            name = framework.binary_name(major_in_name(entry.name) or (*framework.majors, 0)[0])
            if build := pins.pypi_build(catalog, name, entry.version.partition("+")[0], "linux-64"):
                fitting = list(filter(build.has_wheel_for, fitting)) or fitting
    return fitting[0]
