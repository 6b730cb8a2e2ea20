"""The filter decides which wheels may join a stack that is built on one toolkit release."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import takewhile

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.classify.tags import BuildTag, build_tag, variant_of
from cudalock.findings import Code, Finding, error
from cudalock.indexes.pypi.lazy import Lazy
from cudalock.indexes.pypi.pages import File
from cudalock.indexes.pypi.versions import ProjectRelease, select
from cudalock.inventory import Package, Provider
from cudalock.manifests import demands
from cudalock.manifests.catalog import major_in_name
from cudalock.manifests.schema import Build, Framework, ToolkitRelease
from cudalock.model import CPU, numbers
from cudalock.resolve.context import Context
from cudalock.resolve.pip.finder import PackageFinder
from cudalock.resolve.pip.optional_use import loading_of
from cudalock.resolve.solver.model import Requirement, combined
from cudalock.rules import (
    build_tags,
    candidates,
    extension_fit,
    framework_builds,
    hardware,
    source_builds,
)


class CandidateFilter:
    def __init__(
        self,
        context: Context,
        finder: PackageFinder,
        release: ToolkitRelease | None,
        settled: Collection[Provider] = (),
    ) -> None:
        """`settled` holds conda's providers that will not change to suit a wheel."""
        self.context, self.finder, self.release = context, finder, release
        self._catalog, self._target = context.catalog, context.spec.target
        self._settled = settled
        self._matches: dict[object, Lazy[ProjectRelease]] = {}
        self._verdicts: dict[tuple[str, str, str], list[Finding]] = {}

    def gpu_framework(self, name: str, extras: Collection[str] = ()) -> Framework | None:
        """Return the package's framework, unless the package is only there for use on the CPU."""
        framework = self._catalog.framework_of(name)
        if framework is None or not framework.optional or self.context.listed(framework.name):
            return framework
        return framework if major_in_name(name) or set(extras) & set(framework.extras) else None

    def matching(self, name: str, requirements: Sequence[Requirement]) -> Lazy[ProjectRelease]:
        """Return the releases that the requirements allow, best first, before any is rejected."""
        terms = frozenset(each.term for each in requirements if each.specifier)
        key = name, terms, self.context.repository.edition(name)
        if key not in self._matches:
            self._matches[key] = self._matching(name, combined(requirements), len(terms))
        return self._matches[key]

    def _matching(self, name: str, specifier: SpecifierSet, sides: int) -> Lazy[ProjectRelease]:
        # Without this, each step of a long walk would pass over every release of the other side.
        if sides > 1 and specifier.is_unsatisfiable():
            return Lazy(())
        component, framework = self._catalog.wheel_component(name), self.gpu_framework(name)
        wheels_only = bool(component or (framework and self._catalog.is_binary_package(name)))
        listed = self.finder.releases(name, self.release)
        since = framework.since if framework else None
        takes_nightlies = self.finder.takes_nightlies(name)

        def selected() -> Lazy[ProjectRelease]:
            releases = select(
                listed, specifier, wheels_only=wheels_only, prereleases=takes_nightlies
            )
            return Lazy(_recent(releases, specifier, since))

        # The filters of all toolkit releases share this.
        found = self.context.repository.once((listed, str(specifier), wheels_only, since), selected)
        if component and self.release and component.kind != "independent":
            # The release's own version comes first, and for a tool the nearest after it.
            own = numbers(self.release.components.get(component.name, ""))
            return Lazy(sorted(found, key=lambda r: (r.version.release != own, r.version.release)))
        return found

    def name_rejection(self, name: str) -> Finding | None:
        """Say what is against every version of a package, without asking an index."""
        return self._first(candidates.other_major(self._catalog, self.release, name))

    def admits(
        self,
        name: str,
        release: ProjectRelease,
        extras: Collection[str] = (),
        requirements: Sequence[Requirement] = (),
    ) -> bool:
        # Most builds are for another toolkit release, and wording that would take most of the time.
        if self.release and not self.context.policy.accepted and self.gpu_framework(name, extras):
            build = self._build(name, release)
            if build and framework_builds.is_for_other_release(self._catalog, build, self.release):
                return False
        return self.rejection(name, release, extras, requirements) is None

    def rejection(
        self,
        name: str,
        release: ProjectRelease,
        extras: Collection[str] = (),
        requirements: Sequence[Requirement] = (),
    ) -> Finding | None:
        return self._first(self._rejections(name, release, extras, requirements))

    def _first(self, findings: Iterable[Finding]) -> Finding | None:
        return next(iter(self.context.policy.errors(findings)), None)

    def _rejections(
        self,
        name: str,
        release: ProjectRelease,
        extras: Collection[str],
        requirements: Sequence[Requirement],
    ) -> Iterator[Finding]:
        catalog, toolkit, version = self._catalog, self.release, release.version
        if framework := self.gpu_framework(name, extras):
            if build := self._build(name, release):
                yield from self._build_findings(build)
            elif toolkit and "{major}" in framework.binary_package:
                yield from candidates.no_plugin(catalog, toolkit, self._target, name, version)
        else:
            if toolkit:
                found = list(
                    candidates.other_release(catalog, toolkit, self._target, name, version)
                )
                if found and not self._is_pinned_by_a_build(name, version, requirements):
                    yield from found
            if release.file and release.file.is_wheel:
                yield from self._extension_findings(name, version, release.file)
            elif release.file and toolkit:
                yield from source_builds.unfit(catalog, toolkit, self._target, name, version)

    def _build(self, name: str, release: ProjectRelease) -> Build | None:
        """A package such as jax is judged by its CUDA plugin, where the manifests know that."""
        if self._catalog.is_binary_package(name):
            assert release.file is not None
            return self.finder.build(name, release.version, release.file)
        framework = self._catalog.framework_of(name)
        if not (framework and self.release and "{major}" in framework.binary_package):
            return None
        plugin = framework.binary_name(self.release.major)
        return self._catalog.builds.get((plugin, str(release.version), self._target.platform))

    def extension(self, name: str, version: Version, file: File) -> Package | None:
        facts = self.context.binaries.known(name, file)
        if facts and loading_of(name) in self.context.given_up:
            facts = facts.as_optional()
        package = Package("pypi", name, str(version), facts=facts)
        return package if package.is_extension else None

    def tag(self, name: str, version: Version, file: File) -> BuildTag:
        is_elsewhere = version.local or self.finder.is_off_default_index(name, file)
        is_tagged = is_elsewhere and build_tags.is_tagged(self._catalog, name)
        return build_tag(str(version), file.url) if is_tagged else BuildTag()

    def _extension_findings(self, name: str, version: Version, file: File) -> Iterator[Finding]:
        context, facts = self.context, self.context.binaries
        if tag := self.tag(name, version, file):
            facts.note_build_tag(name)
            package = Package("pypi", name, str(version))
            yield from build_tags.other_cuda(package, tag, self.release)
            yield from self._other_abi(package, tag)
        if extension := self.extension(name, version, file):
            # What is known of a file grows when it is read.
            key = file.url, "listed" if facts.is_only_listed(file) else "read", ""
            if key not in self._verdicts:
                about = extension, self.release, context.machine
                result = extension_fit.fit(*about, is_for_the_cpu=self.release is None)
                self._verdicts[key] = result.findings
            yield from self._verdicts[key]
        elif facts.has_read_enough(name) and not facts.is_settled(name, file):
            yield error(Code.UNCHECKED, "too-many-read", package=name, found=version)

    def _other_abi(self, package: Package, tag: BuildTag) -> Iterator[Finding]:
        if not tag.torch or tag.has_cxx11_abi is None:
            return
        spec, framework = self.context.spec, self._catalog.default_framework.name
        variant = variant_of(self.release.series) if self.release and spec.variant_indexes else ""
        about = self._catalog, tag.torch, variant, self._target.platform
        if (has := spec.source == "conda" or build_tags.has_cxx11_abi(*about)) != tag.has_cxx11_abi:
            values = {"wants": int(not has), "has": int(has), "found": f"{framework} {tag.torch}"}
            yield error(Code.ABI_MISMATCH, "tagged-abi", package=package, **values)

    def _build_findings(self, build: Build) -> list[Finding]:
        key = build.source, build.index, build.cuda
        if key not in self._verdicts:
            self._verdicts[key] = self._judge(build)
        return self._verdicts[key]

    def _judge(self, build: Build) -> list[Finding]:
        catalog, release = self._catalog, self.release
        findings = [
            *candidates.beside_conda(catalog, build, self.context.conda_names),
            *framework_builds.fit(catalog, build, release),
        ]
        if release and build.uses_cuda and not self._first(findings):
            listed = self.context.asks_for(catalog.framework_of(build.package))
            findings += hardware.fit(catalog, release, self._target, build, listed)
            for provider in self._settled:
                findings += framework_builds.shortfalls(catalog, build, provider)
        return findings

    def _is_pinned_by_a_build(
        self, name: str, version: Version, requirements: Sequence[Requirement]
    ) -> bool:
        """A build's exact pin on a part of the toolkit stands even outside the release."""
        component = self._catalog.wheel_component(name)
        if component is None or component.kind == "independent":
            return False
        by_builds = (each for each in requirements if self._catalog.is_binary_package(each.by))
        pins = {numbers(demands.exact_pin(each.specifier) or "") for each in by_builds}
        return version.release in pins or (component.name, version.release) in self._known_pins

    @cached_property
    def _known_pins(self) -> set[tuple[str, tuple[int, ...]]]:
        catalog, series = self._catalog, self.release.series if self.release else CPU
        return {
            (name, numbers(pin))
            for build in catalog.builds_on_series(series, self._target.platform)
            if self.release in (demands.fixed_releases(catalog, build) or ())
            for name, pin in demands.toolkit_pins(catalog, build).items()
        }


class NoFilter(CandidateFilter):
    """It lets every wheel in, to tell whether packages clash whatever the CUDA is."""

    def rejection(self, *_: object, **__: object) -> None:
        return None

    def extension(self, *_: object, **__: object) -> None:
        return None


def _recent(
    releases: Iterable[ProjectRelease], specifier: SpecifierSet, since: str | None
) -> Iterable[ProjectRelease]:
    """Keep those from `since` on, unless the ranges leave none: then an old release is meant."""
    if not since or (specifier & f">={since}").is_unsatisfiable():
        return releases
    oldest = Version(since)
    return takewhile(lambda release: release.version >= oldest, releases)
