"""This module asks conda for other packages where the binaries of its choices do not fit."""

from collections.abc import Iterator

from cudalock.inventory import Package
from cudalock.manifests.schema import ToolkitRelease
from cudalock.resolve.conda.prefix import Prefix
from cudalock.resolve.conda.solver import CondaRequest
from cudalock.resolve.context import Context
from cudalock.rules import extensions


def binary_requests(
    context: Context, release: ToolkitRelease | None, prefix: Prefix
) -> Iterator[CondaRequest]:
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
