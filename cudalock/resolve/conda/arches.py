"""This module tells which GPUs a framework's conda package has code for."""

from collections.abc import Sequence

from cudalock.classify.conda_arches import paths_stating_arches, stream_arches
from cudalock.classify.wheels import Arches
from cudalock.indexes.conda.records import Record
from cudalock.manifests.conda_contents import known_contents
from cudalock.manifests.schema import Framework
from cudalock.resolve.context import Context

# A larger package has the kernels in it too, and may state its GPUs only behind them.
_LARGEST_READ = 100 << 20
_NOT_KNOWN: Arches = (), ()


def arches_of(
    context: Context, framework: Framework, record: Record, paths: Sequence[str]
) -> Arches:
    if shipped := known_contents(context.catalog, record.sha256):
        return shipped.cubins, shipped.ptx
    repository, cache = context.repository, context.repository.cache
    key = repr((record.sha256 or record.url, framework.read_arches))

    def read() -> Arches:
        if known := cache.get("conda-arches", key, tuple[tuple[str, ...], tuple[str, ...]]):
            return known
        stating = paths_stating_arches(framework, paths)
        may_read = context.reads_binaries and not repository.http.offline
        if not (stating and may_read and (record.size or 0) <= _LARGEST_READ):
            return _NOT_KNOWN
        context.progress(f"Reading which GPUs {record.name} {record.version} has code for")
        found = stream_arches(context.catalog, repository, framework, record, stating)
        cache.put("conda-arches", key, found)
        return found

    return repository.once(key, read)
