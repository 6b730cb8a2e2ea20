"""This module asks conda for other packages where the binaries of its choices do not fit."""

from collections.abc import Iterator

from cudalock.classify.tags import conda_tag
from cudalock.inventory import Package
from cudalock.manifests.schema import ToolkitRelease
from cudalock.resolve.conda.pins import one_of
from cudalock.resolve.conda.prefix import Prefix
from cudalock.resolve.conda.solver import CondaRequest
from cudalock.resolve.context import Context
from cudalock.rules import extensions, machine


def binary_requests(
    context: Context, release: ToolkitRelease | None, prefix: Prefix
) -> Iterator[CondaRequest]:
    yield from _other_framework_builds(context, release, prefix)
    for record in prefix.listed_cuda_records:
        if (extension := context.binaries.known(record.name, record)) is None:
            continue
        package = Package("conda", record.name, record.version, extension=extension)
        about = context.catalog, package, release, context.binary_target
        result = extensions.fit(*about, has_own_libstdcxx=True)
        if context.policy.errors(result.findings):
            # The other builds of a version come from the same recipe.
            if not context.binaries.has_read_enough(record.name):
                yield CondaRequest(f"{record.name} !={record.version}")
            continue
        sonames = {
            s for part in result.parts if not part.is_optional for s in part.alternatives[0].sonames
        }
        for _, owner, is_newer in prefix.misnumbered(record, sorted(sonames)):
            yield CondaRequest(f"{owner.name} {'<' if is_newer else '>'}{owner.version}")


def _other_framework_builds(
    context: Context, release: ToolkitRelease | None, prefix: Prefix
) -> Iterator[CondaRequest]:
    """The builds of one version for one CUDA come from one recipe, and so fail together."""
    for package in prefix.packages:
        if not (release and (build := package.build) and build.cubins):
            continue
        findings = machine.fit(context.catalog, release, context.spec.target, build, package.listed)
        if context.policy.errors(findings):
            records, unfit = context.channels.records(package.name), conda_tag(build.source).cuda
            others = (
                r for r in records if (r.version, conda_tag(r.build).cuda) != (build.version, unfit)
            )
            yield CondaRequest(one_of(package.name, others))
