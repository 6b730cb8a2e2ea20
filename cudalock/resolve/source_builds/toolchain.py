"""This module locks nvcc, and a host compiler that it accepts, from the spec's conda channels."""

from collections.abc import Collection
from contextlib import suppress

from cudalock.indexes.conda.channels import NoCondaSolution
from cudalock.indexes.conda.records import Record
from cudalock.inventory import Package
from cudalock.manifests.schema import ToolkitRelease
from cudalock.model import numbers
from cudalock.resolve.conda.release_pins import Pins
from cudalock.resolve.context import Context

# torch's headers need GCC 11. A later one would need a later libstdc++ of the machine.
_HOST_COMPILERS = ("gxx 11.*", "gxx")


def toolchain(
    context: Context,
    release: ToolkitRelease,
    libraries: Collection[str],
    from_conda: Collection[Package],
) -> list[Record]:
    """Return nothing if the channels have no nvcc of the release's series, or of an earlier one.

    `libraries` are the components whose headers the environment itself does not have. The
    headers of its libraries `from_conda` are added too, where the channels have them.
    """
    catalog, channels, target = context.catalog, context.channels, context.spec.target
    nvcc, kept = catalog.components["nvcc"].conda[-1], context.preferences.toolchain
    # What an earlier series compiles runs on a later one of the same major.
    earlier = [
        other
        for other in catalog.releases_within(str(release.major))
        if numbers(other.series) <= numbers(release.series)
    ]
    carried = {numbers(record.version)[:2] for record in channels.records(nvcc)}
    nearest = next((r for r in (release, *earlier) if numbers(r.series) in carried), None)
    if nearest is None:
        return []
    headers = [f"{catalog.components[name].conda[-1]}-dev" for name in ("cudart", *libraries)]
    specs = [nvcc, f"cuda-version {nearest.series}.*", *sorted(set(headers))]
    if channels.records("cuda-driver-dev"):
        specs.append("cuda-driver-dev")
    sysroot = f"sysroot_{target.platform} <={target.glibc}"
    more = [f"{p.name}-dev =={p.version}" for p in from_conda if _has_headers(context, p)]
    for wanted in dict.fromkeys([(*specs, *more), tuple(specs)]):
        for pins in (Pins(catalog, nearest, target).constraints({}), []):
            for compiler in _HOST_COMPILERS:
                with suppress(NoCondaSolution):
                    limits = [*pins, sysroot]
                    return channels.solve([*wanted, compiler], limits, nearest.series, kept)
    return []


def _has_headers(context: Context, package: Package) -> bool:
    records = context.channels.records(f"{package.name}-dev")
    return any(record.version == package.version for record in records)
