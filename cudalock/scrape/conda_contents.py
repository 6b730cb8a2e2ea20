"""This module scrapes what a solver needs to know of the frameworks' conda packages."""

import re
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from cudalock.classify.conda_arches import paths_stating_arches, stream_arches
from cudalock.classify.tags import conda_tag, is_cuda_variant
from cudalock.indexes.conda import contents
from cudalock.indexes.conda.records import Record
from cudalock.manifests.conda_contents import CONDA_CONTENTS, CondaContents
from cudalock.manifests.schema import Framework
from cudalock.model import LINUX
from cudalock.scrape.refresh import Reading, Refresh

_LIBRARY = re.compile(r"(?:^|/)lib[^/]*\.so[.\d]*$")
_SOLVER_FIELD = re.compile(r"(?mi)^(?:Version|Requires-Dist|Requires-Python|Provides-Extra):.*$")


def content_readings(refresh: Refresh) -> Iterator[Reading]:
    for platform in LINUX:
        yield from refresh.listed(f"the channel's {platform}", _cuda_builds(refresh, platform))


def _cuda_builds(refresh: Refresh, platform: str) -> Iterator[Reading]:
    frameworks = {
        row.conda_binary_name: row
        for row in refresh.catalog.frameworks.values()
        if row.conda and refresh.wants(row.name, row.conda, row.conda_binary_name)
    }
    for name, framework in frameworks.items():
        for record in _with_parts(refresh, name, platform):
            refresh.found_names.add(framework.conda)
            if record.subdir != platform or not record.sha256:
                continue
            row = CondaContents(record.name, record.version, record.build, platform, record.sha256)
            if refresh.is_due(CONDA_CONTENTS, row):
                label = f"{record.name} {record.version} {record.build}"
                yield Reading(label, record.size, partial(_read, refresh, framework, row, record))


def _read(refresh: Refresh, framework: Framework, row: CondaContents, record: Record) -> int:
    repository = refresh.repository
    paths = contents.paths(repository.http, repository.cache, record)
    if stating := paths_stating_arches(framework, paths):
        cubins, ptx = stream_arches(refresh.catalog, repository, framework, record, stating)
        row = replace(row, cubins=cubins, ptx=ptx)
    metadata = {}
    for _, _, path in contents.distributions(paths):
        text = contents.payload_file(repository.http, repository.cache, record, path)
        header = text.partition(b"\n\n")[0].decode(errors="replace")
        metadata[path] = "\n".join(_SOLVER_FIELD.findall(header))
    libraries = tuple(filter(_LIBRARY.search, paths))
    return refresh.save(CONDA_CONTENTS, [replace(row, libraries=libraries, metadata=metadata)])


def _with_parts(refresh: Refresh, name: str, platform: str) -> list[Record]:
    """Return a package's CUDA builds and their parts, such as cupy-core and tensorflow-base."""
    builds = [r for r in refresh.records(name, platform) if is_cuda_variant(r.build, r.depends)]
    parts = {d.name for r in builds for d in r.dependencies if d.name.startswith(f"{name}-")}
    versions = {record.version for record in builds}
    return builds + [
        record
        for part in sorted(parts)
        for record in refresh.records(part, platform)
        if record.version in versions and not conda_tag(record.build).is_cpu
    ]
