"""The finder lists the releases that a spec can draw on, and tells what each of them is."""

import re

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.classify.wheels import cuda_from_tag, describe
from cudalock.indexes.pypi.interpreter import Interpreter
from cudalock.indexes.pypi.lazy import Lazy
from cudalock.indexes.pypi.metadata import Metadata
from cudalock.indexes.pypi.pages import File, Page
from cudalock.indexes.pypi.versions import ProjectRelease, releases_on
from cudalock.indexes.remote_zip import remote_zip
from cudalock.manifests.schema import HASH_DIGITS, Build, ToolkitRelease
from cudalock.model import CPU, Target, numbers
from cudalock.resolve.context import Context


def variant_of(release: ToolkitRelease | None) -> str:
    """The name of the release's folder on PyTorch's index."""
    return f"cu{release.series.replace('.', '')}" if release else CPU


class PackageFinder:
    def __init__(self, context: Context, target: Target) -> None:
        self._context, self._repository = context, context.repository
        self.catalog, self.target = context.catalog, target
        self.interpreter = self._repository.once(target, lambda: Interpreter(target))
        self.applies = self.interpreter.applies
        spec = context.spec
        self.is_glibc_assumed = spec.is_glibc_assumed
        self.cutoff = spec.exclude_newer.timestamp() if spec.exclude_newer else None
        self._pytorch = None
        if spec.pytorch_index:
            # People paste the address of one variant.
            self._pytorch = re.sub(r"/(cu\d+|cpu)$", "", context.address(spec.pytorch_index))
        self._variants: dict[str, str] = {}

    def index_of(self, name: str) -> str:
        own = self._context.spec.package_indexes.get(name)
        return self._context.address(own) if own else self._context.default_index

    def is_off_default_index(self, name: str, file: File) -> bool:
        return file.url in self._variants or self.index_of(name) != self._context.default_index

    def files(self, name: str) -> tuple[File, ...]:
        return self._repository.files(self.index_of(name), name)

    def page(self, name: str) -> Page:
        return self._repository.page(self.index_of(name), name)

    def takes_nightlies(self, name: str) -> bool:
        return (self._pytorch or "").endswith(
            "/nightly"
        ) and name in self.catalog.pytorch_index.packages

    def expect(
        self, name: str, toolkit: ToolkitRelease | None, wanted: SpecifierSet, kept: str | None
    ) -> None:
        """Ask the index again if its cached page lacks a version that something is pinned to."""
        releases = self.releases(name, toolkit)
        if self._repository.is_from_cache(name) and not (
            any(wanted.contains(each.version, True) for each in releases)
            and (not kept or any(str(each.version) == kept for each in releases))
        ):
            self._repository.ask_again(name)

    def release_of(self, version: Version, file: File) -> ProjectRelease:
        return ProjectRelease(version, lambda: [file], self.interpreter)

    def releases(self, name: str, release: ToolkitRelease | None) -> Lazy[ProjectRelease]:
        """List them newest first, with the toolkit's variant if the spec enables its index."""
        context, index = self._context, self.index_of(name)
        usual = self._repository.once(
            (index, name, self.interpreter, self.cutoff, self._repository.edition(name)),
            lambda: releases_on(self._repository.page(index, name), self.interpreter, self.cutoff),
        )
        if not self._pytorch or name in context.spec.package_indexes:
            return usual
        if name not in context.catalog.pytorch_index.packages:
            return usual
        variant = variant_of(release)
        page = self._repository.variant_page(self._pytorch, variant, name)
        self._variants.update({file.url: variant for file in page.files})
        own = [each for each in releases_on(page, self.interpreter, self.cutoff) if each.file]
        # Of equal versions, only a framework's differs by index.
        usable = [each for each in usual if each.has_wheel]
        ranked = [*usual, *own] if context.catalog.framework_of(name) else [*usual, *own, *usable]
        by_version = {each.version: each for each in ranked}
        return Lazy(by_version[version] for version in sorted(by_version, reverse=True))

    def metadata(self, name: str, version: Version, file: File) -> Metadata:
        spec = self._context.spec
        declared = spec.metadata.get(name)
        if declared and (not declared.version or Version(declared.version) == version):
            extras = re.findall(r'extra == "([^"]+)"', " ".join(declared.requires))
            return Metadata(str(version), declared.requires, tuple(extras))
        return self._repository.metadata(name, file, spec.allow_build)

    def build(self, name: str, version: Version, file: File) -> Build:
        """From the manifests if they know this very file, else from the file itself."""
        platform = self.interpreter.target.platform
        row = self._context.catalog.builds.get((name, str(version), platform))
        if row and file.sha256 and file.sha256[:HASH_DIGITS] in row.hashes:
            return row
        variant = self._variants.get(file.url)
        key = "build", file.url, platform, variant
        return self._repository.once(key, lambda: self._read(name, version, file, row, variant))

    def _read(
        self, name: str, version: Version, file: File, row: Build | None, variant: str | None
    ) -> Build:
        catalog = self._context.catalog
        tag = variant or version.local or ""
        cuda = cuda_from_tag(tag.partition(".")[0]) if re.match(r"cu\d|cpu", tag) else None
        facts = catalog, name, str(version), file.name, self.metadata(name, version, file)
        # What the manifests know of a release does not hold for another file of that version.
        index = "pytorch" if variant else "other" if row else "pypi"
        build = describe(*facts, self.interpreter, None, index, cuda)
        declared = build.requires, build.extra_requires
        if row and not variant and any(declared) and declared == (row.requires, row.extra_requires):
            return row
        framework = catalog.framework_of(name)
        assert framework is not None
        # A tagged wheel that declares its libraries bundles none, so there is nothing to look for.
        if not (cuda and (cuda == CPU or build.requires or framework.companion_of)):

            def look_inside() -> Build:
                with remote_zip(self._repository.http, file.url) as archive:
                    return describe(*facts, self.interpreter, archive, index, cuda)

            # With other probes, or other metadata, the same file reads differently.
            key = repr((file.sha256 or file.url, framework, build))
            build = self._repository.cache.remember("builds", key, Build, look_inside)
        return build if build.cubins or not cuda else self._with_curated_arches(build, tag)

    def _with_curated_arches(self, build: Build, variant: str) -> Build:
        for row in self._context.catalog.pytorch_index.builds:
            is_same = row.package == build.package and row.variant == variant
            if is_same and SpecifierSet(f"=={row.version}").contains(build.version):
                curated = row.as_build(build.platform)
                return replace(build, cubins=curated.cubins, ptx=curated.ptx)
        return build

    def newer_glibc(self, release: ProjectRelease) -> str:
        """Return the glibc that one of the wheels needs, if that alone keeps the target from it."""
        machine = "aarch64" if self.target.platform == "linux-aarch64" else "x86_64"
        minors = [
            min(map(int, found))
            for file in release.files
            if (found := re.findall(rf"manylinux_2_(\d+)_{machine}", file.name))
            and self.interpreter.wheel_rank(f"{file.name.rpartition('-')[0]}-linux_{machine}.whl")
            is not None
        ]
        is_newer = minors and min(minors) > numbers(self.target.glibc)[1]
        return f"2.{min(minors)}" if is_newer else ""
