"""This module reads which GPUs a framework's conda package has code for."""

import io
import re
from collections.abc import Sequence
from typing import IO

from cudalock.classify.wheels import Arches, read_arches
from cudalock.indexes.conda import contents
from cudalock.indexes.conda.records import Record
from cudalock.manifests.schema import Framework
from cudalock.resolve.context import Context

# A larger package has the kernels in it too, and may state its GPUs only behind them.
_LARGEST_READ = 100 << 20
_NOT_KNOWN: Arches = (), ()


class _Files(dict[str, bytes]):
    def namelist(self) -> list[str]:
        return list(self)

    def open(self, name: str, /) -> IO[bytes]:
        return io.BytesIO(self[name])


def arches_of(
    context: Context, framework: Framework, record: Record, paths: Sequence[str]
) -> Arches:
    repository, probes = context.repository, framework.read_arches
    http, cache = repository.http, repository.cache
    key = repr((record.sha256 or record.url, probes))

    def read() -> Arches:
        if known := cache.get("conda-arches", key, tuple[tuple[str, ...], tuple[str, ...]]):
            return known
        patterns = [re.compile(probe.file) for probe in probes]
        stating = [path for pattern in patterns for path in filter(pattern.fullmatch, paths)]
        may_read = context.reads_binaries and not http.offline
        if not (stating and may_read and (record.size or 0) <= _LARGEST_READ):
            return _NOT_KNOWN
        context.progress(f"Reading which GPUs {record.name} {record.version} has code for")
        files = _Files(contents.one_payload_file(http, cache, record, stating))
        found = read_arches(context.catalog, framework, files)
        cache.put("conda-arches", key, found)
        return found

    return repository.once(key, read)
