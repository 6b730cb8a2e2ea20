"""This module makes packages of conda entries: it finds their builds and what they bring."""

import re
from collections.abc import Iterable
from dataclasses import replace

from cudalock.classify.conda import conda_build
from cudalock.formats.read.listing import Entry
from cudalock.inventory.files import channels
from cudalock.inventory.files.builder import InventoryBuilder
from cudalock.manifests.catalog import CONDA_MONOLITH
from cudalock.manifests.schema import Framework
from cudalock.model import CPU, numbers

_LABEL = re.compile(r"label/cuda-([\d.]+)")
# Any CUDA build needs these, where its framework's row names nothing.
_CORE = ("cudart", "cublas")


def add_conda_packages(builder: InventoryBuilder) -> None:
    catalog, naming = builder.catalog, builder.catalog.naming
    by_framework: dict[Framework, dict[str, Entry]] = {}
    for entry in builder.of("conda"):
        if entry.name in naming.conda_toolkits and not entry.version:
            labels = map(_LABEL.search, (entry.channel, *builder.environment.channels[:1]))
            version = next((label[1] for label in labels if label), "")
            entry = builder.require(replace(entry, version=version))
        builder.add(entry)
        if framework := catalog.framework_by_any_name("conda", entry.name):
            by_framework.setdefault(framework, {})[entry.name] = entry
    for entry in builder.of("conda"):
        _imply(builder, entry, naming.runtime_libraries * (entry.name in naming.conda_libraries))
        _imply(builder, entry, ["nvcc"] * (entry.name in naming.conda_compilers))
    for framework, entries in by_framework.items():
        # A metapackage that selects a build has its framework's version.
        names = (framework.conda_binary_name, framework.conda_cuda, framework.conda_cpu)
        own = next(filter(None, map(entries.get, names)), None)
        if own and not builder.add_from_lock(own):
            _add_framework(builder, framework, own, entries)


def _imply(builder: InventoryBuilder, entry: Entry, components: Iterable[str]) -> None:
    for component in components if entry.completeness == "open" else ():
        names = builder.catalog.components[component].conda
        if not any(("conda", name) in builder.packages for name in names):
            via = builder.packages["conda", entry.name]
            builder.add(Entry("conda", names[0], entry.place), via=via)


def _add_framework(
    builder: InventoryBuilder, framework: Framework, entry: Entry, beside: dict[str, Entry]
) -> None:
    # The packages beside it can say what a build string would.
    name = framework.conda_cuda if framework.conda_cuda in beside else entry.name
    pattern = entry.build or channels.implied_build(builder, framework, entry)
    if not entry.build and beside.keys() & {framework.conda_cpu, framework.cpu_selector}:
        pattern = "*cpu*"
    elif not pattern and name == framework.conda_cuda and channels.first_channel(builder, entry):
        pattern = "*cuda*"
    elif not pattern and framework.one_conda_build and channels.toolkit_entry(builder):
        # Its only builds are for CUDA, though their names do not say so.
        pattern = "*cuda*"
    toolkits = (builder.entries.get(("conda", n)) for n in builder.catalog.naming.conda_toolkits)
    major = next((n for other in toolkits if other for n in numbers(other.version)), None)
    build = conda_build(
        builder.catalog, builder.platform, name, entry.version, pattern, major=major
    )
    builder.add(entry, build)
    if framework.companion_of:
        return
    if build is None and entry.completeness == "open":
        builder.open_builds.append((framework, entry))
    elif build and build.cuda != CPU and ("conda", CONDA_MONOLITH) not in builder.packages:
        _imply(builder, entry, framework.needs or _CORE)
