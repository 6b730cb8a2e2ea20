"""This module fetches NVIDIA's stubs of the driver's libraries, so that what links them loads."""

from collections.abc import Sequence
from pathlib import Path

from cudalock.errors import NetworkError
from cudalock.files import write_atomically
from cudalock.indexes.cache import cache_folder
from cudalock.indexes.pypi.repository import Repository
from cudalock.manifests.catalog import Catalog
from cudalock.model import Target, numbers, series_of

# These conda packages hold the stubs.
_PACKAGES = {"libcuda.so": "cuda-driver-dev_{platform}", "libnvidia-ml.so": "cuda-nvml-dev"}


def stub_driver(
    catalog: Catalog, repository: Repository, target: Target, channels: Sequence[str]
) -> Path:
    """Return a folder of stubs with the symbols of the target's driver, or of the newest one."""
    from cudalock.indexes.conda import contents
    from cudalock.indexes.conda.channels import Channels

    series = _series_of_driver(catalog, target)
    folder = cache_folder() / "stub-drivers" / f"{target.platform}-{series}"
    http, cache = repository.http, repository.cache
    for library, package in _PACKAGES.items():
        stub = folder / f"{library}.1"
        if stub.exists():
            continue
        name = package.format(platform=target.platform)
        records = Channels(channels, target, None, http, cache).records(name)
        records.sort(key=lambda record: numbers(record.version))
        fitting = [r for r in records if numbers(series_of(r.version)) <= numbers(series)]
        # No channel has stubs as old as some drivers.
        for record in fitting[-1:] or records[:1]:
            paths = [p for p in contents.paths(http, cache, record) if p.endswith(f"/{library}")]
            for content in contents.one_payload_file(http, cache, record, paths).values():
                write_atomically({stub: content})
        if not stub.exists():
            raise NetworkError(f"{', '.join(channels)} has no {name} with a stub of {library}")
    return folder


def _series_of_driver(catalog: Catalog, target: Target) -> str:
    """Return the newest CUDA series whose functions the driver has."""
    rows = sorted(catalog.hardware.paired, key=lambda row: numbers(row.cuda))
    if target.driver is None:
        return rows[-1].cuda
    branch = numbers(target.driver)[:1]
    served = [row for row in rows if numbers(row.linux)[:1] <= branch]
    return (served or rows[:1])[-1].cuda
