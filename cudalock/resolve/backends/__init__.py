"""A back end supplies the frameworks and CUDA's libraries, from pip or from conda."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Protocol

from packaging.version import Version

from cudalock.findings import Code, Finding
from cudalock.implied import ImpliedRequirement
from cudalock.manifests.schema import ToolkitRelease, ToolkitRow
from cudalock.model import Ecosystem
from cudalock.resolve.backends.from_indexes import PipBackend
from cudalock.resolve.context import Context
from cudalock.resolve.solved import Solved, SpecChange
from cudalock.spec.model import Listed


class Backend(Protocol):
    """In each method, a release of None stands for an environment without CUDA."""

    # Where the listed frameworks come from.
    ecosystem: Ecosystem

    def prepare(self) -> None:
        """Begin to read what the search will need, anew if the cache lacks one of the pins."""

    def newer_toolkits(self) -> Iterable[ToolkitRow]:
        """Describe the toolkit releases that the indexes have and the manifests lack."""

    def open_releases(self, releases: list[ToolkitRelease]) -> list[ToolkitRelease]:
        """Keep the releases that the spec's other entries, and the indexes, leave open."""

    def package_name(self, entry: Listed, release: ToolkitRelease | None) -> str:
        """Name the package whose version is the framework's."""

    def versions(self, entry: Listed, release: ToolkitRelease | None) -> Iterator[Version]:
        """Yield, newest first, the versions of a framework that may work with the release."""

    def rejections(
        self, entry: Listed, releases: Sequence[ToolkitRelease | None]
    ) -> list[tuple[Version | None, Finding]]:
        """Say, newest first, why builds of a framework do not fit, or why it has no build."""

    def solve(self, release: ToolkitRelease | None, found: Sequence[ImpliedRequirement]) -> Solved:
        """Choose every package for the release, or raise `Unsatisfiable`.

        `found` holds the requirements that earlier solutions on this release have shown.
        """

    def check_without_cuda(self) -> None:
        """Raise `Unsatisfiable` if the listed packages clash whatever the release is."""

    def changes(self, blamed: Collection[str], codes: Collection[Code]) -> Iterator[SpecChange]:
        """Suggest other sources for what a refusal blames. The caller checks them."""


def backend_for(context: Context) -> Backend:
    if not context.spec.uses_conda:
        return PipBackend(context)
    # py-rattler is slow to import.
    from cudalock.resolve.backends.from_channels import CondaBackend, PipOnCondaBackend

    return CondaBackend(context) if context.spec.source == "conda" else PipOnCondaBackend(context)
