"""This module reads toolkit releases from NVIDIA's metapackages and from conda's cudatoolkit."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name
from packaging.version import Version

from cudalock.indexes.pypi.interpreter import parse_requirement
from cudalock.indexes.pypi.pages import File
from cudalock.indexes.pypi.repository import Repository
from cudalock.indexes.pypi.versions import file_version
from cudalock.manifests import toolkits
from cudalock.manifests.catalog import CONDA_MONOLITH, TOOLKIT_WHEEL, Catalog
from cudalock.manifests.demands import exact_pin
from cudalock.manifests.schema import ProviderRow, ToolkitRow
from cudalock.model import numbers

# A lock of wheels alone should not pay for importing conda's libraries.
if TYPE_CHECKING:
    from cudalock.indexes.conda.channels import Channels
    from cudalock.indexes.conda.records import Record

OLDEST_RELEASE = (10, 2)
# The files of these are numbered apart from the component.
_OWN_FILE_NUMBERS = ("cupti", "nvtx")


def metapackage_wheels(repository: Repository, index: str) -> dict[str, File]:
    """Return the cuda-toolkit wheel of each final release."""
    return {
        toolkits.release_label(str(version)): file
        for file in sorted(repository.files(index, TOOLKIT_WHEEL), key=lambda file: file.name)
        if file.is_wheel
        and (version := file_version(TOOLKIT_WHEEL, file))
        and not version.is_prerelease
    }


def wheel_row(catalog: Catalog, repository: Repository, release: str, file: File) -> ToolkitRow:
    exact, lowest = {}, {}
    for requirement in map(parse_requirement, repository.metadata(TOOLKIT_WHEEL, file).requires):
        if component := catalog.wheel_component(canonicalize_name(requirement.name)):
            if pin := exact_pin(requirement.specifier):
                exact[component.name] = pin
            # nvJitLink may be newer, so its release's version appears as a lower bound.
            for clause in requirement.specifier:
                if clause.operator == ">=":
                    lowest[component.name] = str(Version(clause.version))
    open_ended = tuple(sorted(lowest.keys() - exact.keys()))
    return ToolkitRow(release, toolkits.WHEEL_METAPACKAGE, lowest | exact, open_ended)


def newest_builds(channels: "Channels", name: str) -> dict[str, "Record"]:
    """Return one record a version. .conda files win, since their file lists are cheap to read."""
    records = channels.records(name)
    ordered = sorted(records, key=lambda record: (record.url.endswith(".conda"), record.url))
    return {r.version: r for r in ordered if numbers(r.version) >= OLDEST_RELEASE}


def metapackage_rows(catalog: Catalog, channels: "Channels") -> Iterator[ToolkitRow]:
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
    catalog: Catalog, record: "Record", paths: list[str]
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
