"""The finder lists the releases that a spec can draw on, and tells what each of them is."""

import re
from functools import partial

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.classify import tags
from cudalock.classify.tags import build_tag
from cudalock.classify.wheels import WheelFile, wheel_build
from cudalock.indexes.pypi.interpreter import Interpreter, wheel_platforms
from cudalock.indexes.pypi.lazy import Lazy
from cudalock.indexes.pypi.metadata import Metadata
from cudalock.indexes.pypi.pages import File, Page
from cudalock.indexes.pypi.sources import PackageSource
from cudalock.indexes.pypi.versions import ProjectRelease, releases_on
from cudalock.indexes.remote_zip import remote_zip
from cudalock.manifests.recipes import recipe_for
from cudalock.manifests.schema import Build, ToolkitRelease, VariantIndex
from cudalock.manifests.sdists import measured_sdists
from cudalock.model import CPU, Target, numbers
from cudalock.resolve.context import Context
from cudalock.resolve.pip import prebuilt
from cudalock.resolve.pip.index_choice import SourceChooser
from cudalock.rules.build_tags import is_tagged

# A partial mirror of a variant index is looked for under this many of the newest variants.
_VARIANTS_PROBED = 10


class PackageFinder:
    def __init__(self, context: Context, target: Target) -> None:
        self._context, self._repository, spec = context, context.repository, context.spec
        self.catalog, self.target = context.catalog, target
        self.interpreter = self._repository.once(target, lambda: Interpreter(target))
        self.applies, self.is_glibc_assumed = self.interpreter.applies, spec.is_glibc_assumed
        # People paste the address of one variant.
        self._variant_indexes = {
            name: re.sub(r"/(cu\d+|cpu)$", "", context.address(url))
            for name, url in spec.variant_indexes.items()
        }
        # The variant of each file that comes from such an index, by the file's URL.
        self._variants: dict[str, str] = {}
        self._linked: dict[str, PackageSource] = {}
        self._sources = SourceChooser(context, self.interpreter, self._is_cpu_build)
        self._releases: dict[object, Lazy[ProjectRelease]] = {}

    def _is_cpu_build(self, name: str, version: Version, file: File) -> bool:
        is_binary = file.is_wheel and self.catalog.is_binary_package(name)
        return is_binary and not self.build(name, version, file).uses_cuda

    def source_of(self, name: str, file: File) -> PackageSource:
        """Return the source that lists one of the files of `releases`."""
        if file.url in self._variants:
            row = self._variant_index(name)
            assert row is not None
            return PackageSource(self._variant_indexes[row.name])
        return self._linked.get(file.url) or self._sources.of(name)[-1]

    def is_in_project(self, name: str, file: File) -> bool:
        """Tell whether the file is in a folder that the spec gives by its path."""
        return self.source_of(name, file).is_by_path and file.url.startswith("file:")

    def is_off_default_index(self, name: str, file: File) -> bool:
        """Tell whether an installer that is given the main index would not find the file there."""
        source = self.source_of(name, file)
        return source != self._sources.main or source.is_flat

    def page(self, name: str) -> Page:
        return self._repository.listing(self._sources.of(name)[-1], name)

    def takes_nightlies(self, name: str) -> bool:
        row = self._variant_index(name)
        return row is not None and self._variant_indexes[row.name].endswith("/nightly")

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
        return ProjectRelease.of(version, [file], self.interpreter)

    def releases(self, name: str, toolkit: ToolkitRelease | None) -> Lazy[ProjectRelease]:
        """List them newest first, with the toolkit's variant if the spec enables its index."""
        sources = self._sources.of(name)
        row, edition = self._variant_index(name), self._repository.edition(name)
        variant = ""
        if row:
            variant = tags.variant_of(toolkit.series if toolkit else CPU)
        has_builds = sources != (self._sources.main,)
        series = toolkit.series if toolkit and has_builds else ""
        key = name, variant, edition, series
        if key not in self._releases:
            # Every finder for this target shares them.
            cutoff = self._cutoff(name, sources[-1].url)
            usual = self._repository.once(
                (sources[-1], name, self.interpreter, cutoff, edition),
                lambda: releases_on(self.page(name), self.interpreter, cutoff),
            )
            found = self._with_variant(name, list(usual), row, variant) if row else usual
            if has_builds:
                found = self._with_prebuilt(name, found, series)
            self._releases[key] = self._with_locked_file(name, found)
        return self._releases[key]

    def _with_locked_file(self, name: str, releases: Lazy[ProjectRelease]) -> Lazy[ProjectRelease]:
        """Keep a later upload of the locked version from taking the locked file's place."""
        kept = self._context.preferences
        if name not in kept.files:
            return releases
        version, file = kept.pypi.get(name), kept.files[name]
        return Lazy(
            each.keeping(file) if str(each.version) == version else each for each in releases
        )

    def _cutoff(self, name: str, index: str) -> float | None:
        spec = self._context.spec
        moment = spec.exclude_newer
        for url, cutoff in spec.index_cutoffs.items():
            if self._sources.named(url).url == index:
                moment = cutoff.moment
        if name in spec.package_cutoffs:
            moment = spec.package_cutoffs[name].moment
        return moment.timestamp() if moment else None

    def _with_prebuilt(
        self, name: str, listed: Lazy[ProjectRelease], series: str
    ) -> Lazy[ProjectRelease]:
        """Add the releases of the package's other sources, and make each build a release."""
        *others, last = self._sources.of(name)
        linked: list[ProjectRelease] = []
        for source in others:
            page = self._repository.listing(source, name)
            linked += releases_on(page, self.interpreter, self._cutoff(name, source.url))
            self._linked.update({file.url: source for file in page.files})
        tags = (build_tag(str(r.version), f.url) for r in listed for f in r.files)
        is_own = last != self._sources.main
        if not (linked or (is_own and is_tagged(self.catalog, name) and any(tags))):
            return listed
        ordered = prebuilt.by_build((*linked, *listed), self.interpreter, series)
        # Whoever names a page of wheels wants one of them, and not a newer sdist.
        return Lazy(sorted(ordered, key=lambda release: not release.has_wheel))

    def _variant_index(self, name: str) -> VariantIndex | None:
        if not self._variant_indexes or name in self._context.spec.package_indexes:
            return None
        row = self.catalog.variant_index_of(name)
        return row if row and row.name in self._variant_indexes else None

    def _with_variant(
        self, name: str, usual: list[ProjectRelease], row: VariantIndex, variant: str
    ) -> Lazy[ProjectRelease]:
        witness = row.packages[0]
        known = sorted({build.variant for build in self.catalog.builds_named(witness, row.name)})
        page = self._repository.variant_page(
            *(self._variant_indexes[row.name], variant, name),
            is_marked=name not in row.without_local_version,
            witness=witness,
            others=(CPU, *reversed(known[-_VARIANTS_PROBED:])),
        )
        self._variants.update({file.url: variant for file in page.files})
        own = [each for each in releases_on(page, self.interpreter, None) if each.file]
        if name in self._context.spec.only_variants:
            return Lazy(own)
        # Of equal versions, only a framework's differs by index.
        usable = [] if self.catalog.framework_of(name) else [r for r in usual if r.has_wheel]
        by_version = {each.version: each for each in (*usual, *own, *usable)}
        return Lazy(by_version[version] for version in sorted(by_version, reverse=True))

    def metadata(self, name: str, version: Version, file: File) -> Metadata:
        spec = self._context.spec
        if declared := spec.stated_metadata(name, version):
            extras = re.findall(r'extra == "([^"]+)"', " ".join(declared.requires))
            return Metadata(str(version), declared.requires, tuple(extras))
        if not file.is_wheel and (row := measured_sdists().get(file.sha256)):
            return Metadata(
                str(version), row.requires, row.extras, build_requires=row.build_requires
            )
        found = self._repository.metadata(name, file, spec.allow_build)
        # Such an sdist marks its requirements as dynamic only because setup.py lists them.
        is_trusted = not file.is_wheel and found.requires and recipe_for(name)
        return replace(found, known=True) if is_trusted else found

    def build(self, name: str, version: Version, file: File) -> Build:
        repository, variant = self._repository, self._variants.get(file.url, "")

        def classify() -> Build:
            metadata = partial(self.metadata, name, version, file)
            archive = partial(remote_zip, repository.http, file.url)
            wheel = WheelFile(
                name, str(version), file.name, metadata, archive, file.url, file.sha256, variant
            )
            return wheel_build(self.catalog, wheel, self.interpreter, repository.cache)

        return repository.once(("build", file.url, self.target.platform, variant), classify)

    def wheel_pythons(self, release: ProjectRelease) -> list[str]:
        """Return the Pythons that its compiled wheels for the platform name, oldest first."""
        minors: set[int] = set()
        for file in release.files:
            if file.is_wheel and self.target.platform in wheel_platforms(file.name):
                minors.update(map(int, re.findall(r"-cp3(\d+)-", file.name)[:1]))
        return [f"3.{minor}" for minor in sorted(minors)]

    def has_dropped_the_python(self, release: ProjectRelease) -> bool:
        """Tell whether all its wheels are for newer Pythons, though its sdist admits this one."""
        if release.has_wheel:
            return False
        pythons = self.wheel_pythons(release)
        return bool(pythons) and numbers(pythons[0]) > numbers(self.target.python)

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
