"""This module scrapes toolkit releases, the files of NVIDIA's wheels, and frameworks' builds."""

import re
from collections.abc import Iterator
from functools import partial

from packaging.version import Version

from cudalock.classify import toolkits as toolkit_readers
from cudalock.classify import wheels
from cudalock.errors import NetworkError
from cudalock.indexes.conda import contents
from cudalock.indexes.conda.records import Record
from cudalock.indexes.pypi.interpreter import Interpreter
from cudalock.indexes.pypi.metadata import archive_metadata
from cudalock.indexes.pypi.pages import File
from cudalock.indexes.remote_zip import remote_zip
from cudalock.manifests import toolkits
from cudalock.manifests.catalog import BUILDS, CONDA_MONOLITH, PROVIDERS, TOOLKIT_WHEEL, TOOLKITS
from cudalock.manifests.schema import Component, Framework, ProviderRow, ToolkitRow
from cudalock.model import DEFAULT_GLIBC, Target
from cudalock.scrape.device_code import with_device_code
from cudalock.scrape.redist import redist_rows
from cudalock.scrape.refresh import Reading, Refresh, hashes_of


def toolkit_readings(refresh: Refresh) -> Iterator[Reading]:
    if refresh.wants(TOOLKIT_WHEEL, CONDA_MONOLITH):
        yield from refresh.listed(toolkits.WHEEL_METAPACKAGE, _metapackage_wheels(refresh))
        yield from refresh.listed(refresh.channel.rpartition("/")[2], _conda_toolkits(refresh))
    if refresh.redist:
        rows = redist_rows(refresh.catalog, refresh.repository.http, refresh.redist)
        yield from refresh.listed(toolkits.REDIST, _already_read(refresh, rows))


def _metapackage_wheels(refresh: Refresh) -> Iterator[Reading]:
    def read(release: str, file: File) -> int:
        row = toolkit_readers.wheel_row(refresh.catalog, refresh.repository, release, file)
        return refresh.save(TOOLKITS, [row])

    found = toolkit_readers.metapackage_wheels(refresh.repository, refresh.index)
    if not found:
        raise NetworkError("the index does not list it")
    refresh.found_names.add(TOOLKIT_WHEEL)
    for release, file in found.items():
        if refresh.is_due(TOOLKITS, ToolkitRow(release, toolkits.WHEEL_METAPACKAGE, {})):
            yield Reading(f"{TOOLKIT_WHEEL} {release}", file.size, partial(read, release, file))


def _conda_toolkits(refresh: Refresh) -> Iterator[Reading]:
    def read(record: Record) -> int:
        paths = contents.paths(refresh.repository.http, refresh.repository.cache, record)
        row, providers = toolkit_readers.monolith_rows(refresh.catalog, record, paths)
        refresh.save(PROVIDERS, providers)
        return refresh.save(TOOLKITS, [row])

    channels = refresh.channels("linux-64")
    yield from _already_read(refresh, toolkit_readers.metapackage_rows(refresh.catalog, channels))
    for version, record in toolkit_readers.newest_builds(channels, CONDA_MONOLITH).items():
        refresh.found_names.add(CONDA_MONOLITH)
        if refresh.is_due(TOOLKITS, ToolkitRow(version, toolkits.CONDA_MONOLITH, {})):
            yield Reading(f"{CONDA_MONOLITH} {version}", record.size, partial(read, record))


def _already_read(refresh: Refresh, rows: Iterator[ToolkitRow]) -> Iterator[Reading]:
    for row in rows:
        if refresh.is_due(TOOLKITS, row):
            label = f"CUDA {row.release} from {row.source}"
            yield Reading(label, 0, partial(refresh.save, TOOLKITS, [row]))


def provider_readings(refresh: Refresh) -> Iterator[Reading]:
    for component in refresh.catalog.components.values():
        for name in sorted({component.wheel_name(major) for major in component.majors}):
            if component.library and refresh.wants(name):
                yield from refresh.listed(f"PyPI {name}", _providers(refresh, component, name))


def _providers(refresh: Refresh, component: Component, name: str) -> Iterator[Reading]:
    pattern = re.compile(rf"(.*)/({component.library}\.so(?:\.\d+)+)")

    def read(version: str, file: File) -> int:
        with remote_zip(refresh.repository.http, file.url) as archive:
            found = list(filter(None, map(pattern.fullmatch, sorted(archive.namelist()))))
        folder = found[0][1] if found else ""
        sonames = tuple(match[2] for match in found)
        row = ProviderRow(name, version, component.name, version, folder, sonames)
        return refresh.save(PROVIDERS, [row])

    for (version, platform), (*_, file) in refresh.wheels(name).items():
        if platform != "linux-64" or file.name.endswith("-any.whl"):
            continue
        if refresh.is_due(PROVIDERS, ProviderRow(name, str(version), component.name, "", "", ())):
            # Only the list of its files is read.
            yield Reading(f"{name} {version}", 0, partial(read, str(version), file))


def binary_packages(refresh: Refresh) -> Iterator[tuple[str, Framework]]:
    """Yield the names on PyPI that hold the frameworks' compiled code."""
    for framework in refresh.catalog.frameworks.values():
        for name in sorted({framework.binary_name(major) for major in framework.majors or (0,)}):
            yield name, framework


def build_readings(refresh: Refresh) -> Iterator[Reading]:
    for name, framework in binary_packages(refresh):
        if refresh.wants(name):
            yield from refresh.listed(f"PyPI {name}", _builds(refresh, name, framework))


def _builds(refresh: Refresh, name: str, framework: Framework) -> Iterator[Reading]:
    def read(version: str, platform: str, files: list[File]) -> int:
        file, interpreter = files[-1], Interpreter(Target("3.11", platform, DEFAULT_GLIBC))
        with remote_zip(refresh.repository.http, file.url) as archive:
            metadata = archive_metadata(archive)
            build = wheels.describe(
                refresh.catalog, name, version, file.name, metadata, interpreter, archive
            )
            build = with_device_code(build, framework, archive)
        return refresh.save(BUILDS, [wheels.as_row(build, files)])

    for (version, platform), files in refresh.wheels(name).items():
        subject, hashes = (name, version, platform), frozenset(hashes_of(files).split())
        if version >= Version(framework.since) and refresh.lacks(BUILDS, subject, hashes):
            label = f"{name} {version} for {platform}"
            yield Reading(label, files[-1].size, partial(read, str(version), platform, files))
