"""What an environment file means by its frameworks, its CUDA and its Python."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from cudalock.formats.read.listing import Entry
from cudalock.inventory import Inventory
from cudalock.inventory.files import indexes
from cudalock.inventory.files.conda_side import framework_of, toolkit_names
from cudalock.inventory.files.environments import Environment
from cudalock.inventory.files.survey import Survey
from cudalock.manifests import demands
from cudalock.manifests.catalog import Catalog, major_in_name
from cudalock.manifests.dependencies import dependencies
from cudalock.manifests.schema import Framework
from cudalock.model import CPU, numbers, series_of

# Those that the most releases have wheels for come first.
_PYTHONS = ("3.11", "3.12", "3.10", "3.13", "3.9", "3.8", "3.14", "3.15")


def is_cuda_related(catalog: Catalog, name: str) -> bool:
    return bool(catalog.framework_named(name) or catalog.wheel_major(name))


def gpu_frameworks(catalog: Catalog, entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """The entries that belong under `framework`, by its name, companions last."""
    by_name: dict[str, list[Entry]] = {}
    for entry in entries:
        if (framework := framework_of(catalog, entry)) and entry.name != "cpuonly":
            by_name.setdefault(framework.name, []).append(entry)

    def asks_for_gpu(framework: Framework) -> bool:
        if not framework.optional and framework.cpu in ("", framework.pip):
            return True
        words = (
            f"{e.name} {' '.join(e.extras)} {e.build} {e.version}" for e in by_name[framework.name]
        )
        return any(re.search(r"cuda|gpu", text) for text in words)

    rows = [catalog.frameworks[name] for name in by_name]
    # With no other to use the GPU, one that is optional is what the environment is for.
    chosen = [row for row in rows if asks_for_gpu(row)]
    chosen = chosen or [row for row in rows if row.optional and not row.any_cuda][:1]
    return {
        row.name: by_name[row.name] for row in sorted(chosen, key=lambda r: bool(r.companion_of))
    }


def is_part_of(catalog: Catalog, entry: Entry, frameworks: Mapping[str, object]) -> bool:
    """Such as jaxlib, jax-cuda12-pjrt and pytorch-mutex, whose versions follow the framework's."""
    rows = [catalog.frameworks[name] for name in frameworks]
    names = {
        name for row in rows for name in (row.conda_carrier, f"{row.conda}-mutex", f"lib{row.name}")
    }
    plugin = catalog.framework_of(f"{entry.name.rpartition('-')[0]}-plugin")
    return entry.name in names or plugin in rows


def spelled(name: str, entries: Sequence[Entry]) -> str:
    """With the range of the entry that pins most. A local version is `cuda`'s business."""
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


def _variant(survey: Survey, entries: Sequence[Entry]) -> str:
    for entry in entries:
        if entry.ecosystem == "pypi" and entry.name in survey.catalog.pytorch_index.packages:
            variants = indexes.variants_in(indexes.sources_of(survey, entry).urls)
            if variant := indexes.local_variant(entry.version) or next(iter(variants), ""):
                return variant
    return ""


def choose_cuda(survey: Survey, inventory: Inventory, chosen: Sequence[Entry], source: str) -> str:
    """As exact as the file is, but no more than the source can deliver; empty if it is silent."""
    catalog, variant = survey.catalog, _variant(survey, chosen)
    asks_for_cpu = variant == CPU or ("conda", "cpuonly") in survey.entries
    if survey.platform.startswith("osx") or (asks_for_cpu and not inventory.builds):
        return CPU
    toolkits = (
        survey.entries.get(("conda", name))
        for name in (dependencies().channel.selector, *toolkit_names(catalog))
    )
    toolkit = next((entry.version for entry in toolkits if entry and entry.version), "")
    if source == "conda" and toolkit:
        return series_of(toolkit)
    named = {entry.name for entry in survey.environment.entries if entry.version}
    pinned = [build for package, build in inventory.builds if package.name in named and build.major]
    for build in sorted(pinned, key=lambda build: not build.requires):
        if demands.fixed_releases(catalog, build):
            return series_of(build.cuda)
    if variant.startswith("cu"):
        return f"{variant[2:-1]}.{variant[-1]}"
    majors = [build.major for build in pinned]
    majors += [major_in_name(f"-{word}") for e in chosen for word in (e.name, *sorted(e.extras))]
    majors += [
        *numbers(toolkit)[:1],
        *(catalog.wheel_major(e.name) for e in survey.environment.entries),
    ]
    return str(next(filter(None, majors), ""))


def pytorch_index(survey: Survey, chosen: Sequence[Entry], cuda: str) -> str | bool:
    """True, or a mirror's address, if the file's build is not the one that PyPI has."""
    catalog, variant = survey.catalog, _variant(survey, chosen)
    on_index = [entry for entry in chosen if entry.name in catalog.pytorch_index.packages]
    public = ((e.name, e.version.partition("+")[0]) for e in on_index[:1])
    on_pypi = next((indexes.pypi_build(catalog, *pin, survey.platform) for pin in public), None)
    if not variant.startswith(("cu", CPU)) or (on_pypi and on_pypi.cuda == cuda):
        return False
    for url in indexes.sources_of(survey, on_index[0]).urls:
        base, found, _ = url.partition(f"/{variant}")
        if found and base != catalog.pytorch_index.url:
            return base
    return True


def supplied(inventory: Inventory, frameworks: Mapping[str, object]) -> set[str]:
    """The components that a lock of these frameworks holds without being asked."""
    catalog = inventory.catalog
    names = {name for name, row in catalog.components.items() if row.kind == "tool"}
    for framework in (catalog.frameworks[name] for name in frameworks):
        builds = [b for _, b in inventory.builds if catalog.framework_of(b.package) == framework]
        known = [b for b in builds if b.index == "pypi"] or catalog.builds_of(framework, "linux-64")
        names.update(framework.needs)
        for build in known:
            names.update(build.needs, build.bundles, demands.declared_ranges(catalog, build))
    return names


def choose_python(catalog: Catalog, found: Sequence[Environment]) -> str:
    """Of those that the file allows, one that its pinned frameworks have wheels for."""
    allowed = [python for environment in found for python in environment.pythons]
    fitting = [python for python in _PYTHONS if python in allowed] or allowed
    for entry in found[0].entries:
        framework = framework_of(catalog, entry)
        if framework and entry.version:
            name = framework.carrier_name(major_in_name(entry.name) or (*framework.majors, 0)[0])
            known = [p for p in fitting if dependencies().has_wheel(name, entry.version, p)]
            fitting = known or fitting
    return fitting[0]
