"""This module streams a framework's conda package to find which GPUs it has code for."""

import io
import re
from collections.abc import Sequence
from typing import IO

from cudalock.classify.wheels import Arches, read_arches
from cudalock.indexes.conda import contents
from cudalock.indexes.conda.records import Record
from cudalock.indexes.pypi.repository import Repository
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import Framework


class _Files(dict[str, bytes]):
    def namelist(self) -> list[str]:
        return list(self)

    def open(self, name: str, /) -> IO[bytes]:
        return io.BytesIO(self[name])


def paths_stating_arches(framework: Framework, paths: Sequence[str]) -> list[str]:
    patterns = [re.compile(probe.file) for probe in framework.read_arches]
    return [path for pattern in patterns for path in filter(pattern.fullmatch, paths)]


def stream_arches(
    catalog: Catalog, repository: Repository, framework: Framework, record: Record, paths: list[str]
) -> Arches:
    """Read the first of `paths` that is no link."""
    files = contents.one_payload_file(repository.http, repository.cache, record, paths)
    return read_arches(catalog, framework, _Files(files))
