"""This module asks conda for other packages where the binaries of its choices do not fit."""

from collections.abc import Iterator

from cudalock.classify.tags import conda_tag
from cudalock.inventory import Package
from cudalock.manifests.schema import ToolkitRelease
from cudalock.resolve.conda.prefix import Prefix
from cudalock.resolve.conda.release_pins import one_of
from cudalock.resolve.conda.solver import CondaRequest
from cudalock.resolve.context import Context
from cudalock.rules import extension_fit, hardware


def binary_requests(
    context: Context, release: ToolkitRelease | None, prefix: Prefix
) -> Iterator[CondaRequest]:
    yield from _other_framework_builds(context, release, prefix)
    for record in prefix.listed_cuda_records:
        facts = context.binaries.known(record.name, record)
        package = Package("conda", record.name, record.version, facts=facts)
        result = extension_fit.fit(
            package, release, context.machine, is_for_the_cpu=release is None
        )
        # The other builds of a version come from the same recipe.
        is_unfit = bool(context.policy.errors(result.findings))
        if is_unfit and not context.binaries.has_read_enough(record.name):
            yield CondaRequest(f"{record.name} !={record.version}")


def _other_framework_builds(
    context: Context, release: ToolkitRelease | None, prefix: Prefix
) -> Iterator[CondaRequest]:
    """The builds of one version for one CUDA come from one recipe, and so fail together."""
    for package in prefix.packages:
        if not (release and (build := package.build) and build.cubins):
            continue
        findings = hardware.fit(
            context.catalog, release, context.spec.target, build, package.listed
        )
        if context.policy.errors(findings):
            records, unfit = context.channels.records(package.name), conda_tag(build.source).cuda
            others = (
                r for r in records if (r.version, conda_tag(r.build).cuda) != (build.version, unfit)
            )
            yield CondaRequest(one_of(package.name, others))
