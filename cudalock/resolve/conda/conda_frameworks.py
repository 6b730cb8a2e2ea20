"""Telling a framework's CUDA builds from its CPU builds on conda channels."""

import re
from functools import lru_cache

from packaging.utils import canonicalize_name

from cudalock.indexes.conda.records import Record
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import ANY_CUDA, Build, Framework, ToolkitRelease
from cudalock.model import CPU
from cudalock.resolve.context import Context


def in_gpu_use(context: Context) -> dict[str, Framework]:
    """By carrier: the frameworks that may only be installed as CUDA builds.

    conda has one name for a CPU and a GPU package where PyPI has two, as with onnxruntime, so
    a dependency on such a name is no request for the GPU.
    """
    return {
        framework.conda_carrier_name: framework
        for framework in context.catalog.frameworks.values()
        if context.listed(framework.name)
        or not (framework.optional or framework.cpu not in ("", framework.pip))
    }


@lru_cache(maxsize=4096)
def is_cuda_build(catalog: Catalog, record: Record) -> bool:
    """CuPy's and OpenMM's build strings do not say so; their dependencies do."""
    markers = ("__cuda", *catalog.naming.conda_series_packages)
    return bool(re.search(r"cuda|_cu\d", record.build)) or any(
        dependency.name in markers or catalog.conda_components(dependency.name)
        for dependency in record.dependencies
    )


def built_for(record: Record) -> tuple[int, ...]:
    """The CUDA series in a build string such as cuda126_py311 or py3.10_cuda11.8; () if none."""
    match = re.search(r"cu(?:da)?(1\d)\.?(\d)", record.build)
    return (int(match[1]), int(match[2])) if match else ()


def build_of(
    context: Context, framework: Framework, record: Record, release: ToolkitRelease | None
) -> Build:
    """A CUDA build counts as the release's: its dependencies were what let it in."""
    if framework.any_cuda:
        cuda = ANY_CUDA
    elif is_cuda_build(context.catalog, record):
        # With no release, it is in a CPU environment only because it has no other build.
        cuda = release.series if release else ANY_CUDA
    else:
        cuda = CPU
    package = framework.carrier_name(release.major if release else 0)
    return Build(package, record.version, context.spec.target.platform, "conda", cuda, record.build)


def wheel_name(catalog: Catalog, record: Record) -> str:
    """The best guess where a package's files cannot be read."""
    known = (row.name for row in catalog.frameworks.values() if row.conda == record.name)
    return next(known, canonicalize_name(record.name))
