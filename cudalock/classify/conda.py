"""This module tells which build a framework's conda package is."""

import logging
import re
from collections.abc import Iterable

from msgspec.structs import replace

from cudalock.classify.tags import conda_tag
from cudalock.classify.wheels import Arches, bundled_components
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import ANY_CUDA, Build, Framework
from cudalock.model import CPU, numbers, starts_with

logger = logging.getLogger(__name__)


def conda_build(
    catalog: Catalog,
    platform: str,
    name: str,
    version: str,
    build: str,
    depends: Iterable[str] | None = None,
    paths: Iterable[str] = (),
    major: int | None = None,
    arches: Arches = ((), ()),
) -> Build | None:
    """Return None if the package holds no framework's code, or if nothing tells CUDA from CPU.

    `depends` holds names or match specs, and is None where they are not known. `major` is the CUDA
    major of the other packages, and counts only if the build string names none. `arches` are
    given where the package's own files have been read.
    """
    framework, tag = catalog.framework_by_any_name("conda", name), conda_tag(build)
    if framework is None or name not in (
        framework.conda_binary_name,
        framework.conda_cpu,
        framework.conda_cuda,
    ):
        return None
    is_cuda = _is_cuda(catalog, framework, name, build, depends)
    if is_cuda is None:
        return None
    major = next(iter(numbers(tag.cuda)), major)
    major = major if major and catalog.releases_within(str(major)) else None
    if not is_cuda:
        cuda = CPU
    elif major and not framework.any_cuda:
        cuda = str(major)
    else:
        cuda = ANY_CUDA
    logger.debug("conda's %s %s %s has CUDA %s", name, version, build, cuda)
    package = framework.binary_name(major or catalog.releases[0].major)
    bundles = bundled_components(catalog, paths)
    # It runs on any series that its dependencies let in, so only the major counts.
    found = Build(
        package, version, platform, "conda", cuda, build, any_series=True, bundles=bundles
    )
    found = replace(found, cubins=arches[0], ptx=arches[1])
    if not (
        is_cuda and catalog.is_like_a_wheel(found) and catalog.releases_within(tag.cuda or "0")
    ):
        return found
    agreed = {
        row.cubins for row in channel_builds(catalog, framework, version) if row.cuda == tag.cuda
    }
    cubins = agreed.pop() if len(agreed) == 1 and platform == "linux-64" else ()
    return replace(found, cuda=tag.cuda, any_series=False, cubins=found.cubins or cubins)


def channel_builds(catalog: Catalog, framework: Framework, version: str) -> list[Build]:
    """Return the builds of the framework's own channel that a perhaps partial version admits."""
    channel = catalog.channel_of(framework.name)
    rows = catalog.builds_named(framework.pip, channel.index) if channel else []
    return [row for row in rows if starts_with(row.version, version)]


def _is_cuda(
    catalog: Catalog, framework: Framework, name: str, build: str, depends: Iterable[str] | None
) -> bool | None:
    tag = conda_tag(build)
    if tag.is_cpu or name == framework.conda_cpu:
        return False
    if tag.is_cuda or name == framework.conda_cuda:
        return True
    if depends is None:
        return None if framework.cpu or framework.companion_of else True
    # CuPy's and OpenMM's build strings do not say so, but their dependencies do.
    markers = ("__cuda", *catalog.naming.conda_series_packages)
    names = (re.split(r"[^\w.-]", text)[0] for text in depends)
    return framework.any_cuda or any(n in markers or catalog.conda_components(n) for n in names)
