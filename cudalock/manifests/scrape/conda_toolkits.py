"""Toolkit releases from conda's metapackages and its monolithic cudatoolkit."""

import re
from collections.abc import Iterator

from cudalock.indexes.conda.channels import Channels
from cudalock.indexes.conda.records import Record
from cudalock.manifests import toolkits
from cudalock.manifests.catalog import CONDA_MONOLITH, Catalog
from cudalock.manifests.schema import ProviderRow, ToolkitRow
from cudalock.model import numbers

OLDEST_RELEASE = (10, 2)
# The files of these are numbered apart from the component.
_OWN_FILE_NUMBERS = ("cupti", "nvtx")


def newest_builds(channels: Channels, name: str) -> dict[str, Record]:
    """One record a version; .conda files win, since their file lists are cheap to read."""
    records = channels.records(name)
    ordered = sorted(records, key=lambda record: (record.url.endswith(".conda"), record.url))
    return {r.version: r for r in ordered if numbers(r.version) >= OLDEST_RELEASE}


def metapackage_rows(catalog: Catalog, channels: Channels) -> Iterator[ToolkitRow]:
    pins: dict[str, dict[str, str]] = {}
    for name in catalog.naming.conda_release_packages:
        for version, record in newest_builds(channels, name).items():
            for dependency in record.dependencies:
                pin = re.fullmatch(r"=*(\d+(?:\.\d+){2,})(?:\.\*)?", dependency.version or "")
                if pin and dependency.name != CONDA_MONOLITH:
                    for component in catalog.conda_components(dependency.name):
                        pins.setdefault(version, {})[component.name] = pin[1]
    for version, components in pins.items():
        yield ToolkitRow(toolkits.release_label(version), toolkits.CONDA_METAPACKAGES, components)


def monolith_rows(
    catalog: Catalog, record: Record, paths: list[str]
) -> tuple[ToolkitRow, list[ProviderRow]]:
    """Read from file names: libcublas.so.11 is the soname, libcublas.so.11.5.1.109 the version."""
    versions, providers = {}, []
    for component in catalog.conda_components(CONDA_MONOLITH):
        prefix = f"lib/{component.library}.so."
        suffixes = sorted((p.removeprefix(prefix) for p in paths if p.startswith(prefix)), key=len)
        if suffixes and component.name not in _OWN_FILE_NUMBERS:
            versions[component.name] = suffixes[-1]
            soname = f"{component.library}.so.{suffixes[0]}"
            providers.append(
                ProviderRow(
                    CONDA_MONOLITH, record.version, component.name, suffixes[-1], "lib", (soname,)
                )
            )
    return ToolkitRow(record.version, toolkits.CONDA_MONOLITH, versions), providers
