"""Which wheels may join a stack built on one toolkit release, and why the others may not."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import takewhile

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.findings import Code, Finding
from cudalock.indexes.pypi.lazy import Lazy
from cudalock.indexes.pypi.versions import ProjectRelease, select
from cudalock.inventory import Provider
from cudalock.manifests import demands
from cudalock.manifests.catalog import TOOLKIT_WHEEL, major_in_name
from cudalock.manifests.schema import Build, Component, Framework, ToolkitRelease
from cudalock.manifests.toolkits import release_label
from cudalock.model import numbers
from cudalock.resolve.context import Context
from cudalock.resolve.pip.finder import Shelf
from cudalock.resolve.pip.solver import Need, combined
from cudalock.rules import builds, machine


class Screen:
    def __init__(
        self,
        context: Context,
        shelf: Shelf,
        release: ToolkitRelease | None,
        settled: Collection[Provider] = (),
    ) -> None:
        """`settled` are conda's providers that will not change to suit a wheel."""
        self.context, self.shelf, self.release = context, shelf, release
        self._catalog, self._settled = context.catalog, settled
        self._matches: dict[object, Lazy[ProjectRelease]] = {}
        self._verdicts: dict[tuple[str, str, str], list[Finding]] = {}

    def gpu_framework(self, name: str, extras: Collection[str] = ()) -> Framework | None:
        """The package's framework, unless the package is only there for use on the CPU."""
        framework = self._catalog.framework_of(name)
        if framework is None or not framework.optional or self.context.listed(framework.name):
            return framework
        return framework if major_in_name(name) or set(extras) & set(framework.extras) else None

    def matching(self, name: str, needs: Sequence[Need]) -> Lazy[ProjectRelease]:
        """The offers that the needs allow, best first, before any objection."""
        key = name, frozenset(need.specifier for need in needs if need.specifier)
        if key not in self._matches:
            self._matches[key] = self._matching(name, combined(needs))
        return self._matches[key]

    def _matching(self, name: str, specifier: SpecifierSet) -> Lazy[ProjectRelease]:
        component, framework = self._catalog.wheel_component(name), self.gpu_framework(name)
        wheels_only = bool(component) or (
            framework is not None and self._catalog.carries_build(name)
        )
        listed, since = (
            self.shelf.offers(name, self.release),
            framework.since if framework else None,
        )
        # The screens of all releases share this.
        offers = self.context.repository.once(
            (listed, specifier, wheels_only, since),
            lambda: Lazy(
                _recent(select(listed, specifier, wheels_only=wheels_only), specifier, since)
            ),
        )
        if component and self.release and component.kind != "independent":
            # The release's own version, and for a tool the nearest after it.
            own = numbers(self.release.components.get(component.name, ""))
            return Lazy(sorted(offers, key=lambda o: (o.version.release != own, o.version.release)))
        return offers

    def name_objection(self, name: str) -> Finding | None:
        """Against every version, and known without asking an index."""
        release, major = self.release, self._catalog.wheel_major(name)
        if release is None or major in (None, release.major):
            return None
        message = f"{name} is for CUDA {major}, and the stack is CUDA {release.series}"
        finding = Finding(Code.MIXED_CUDA_MAJORS, "error", message, package=name)
        return next(iter(self.context.errors([finding])), None)

    def objection(
        self,
        name: str,
        offer: ProjectRelease,
        extras: Collection[str] = (),
        needs: Sequence[Need] = (),
    ) -> Finding | None:
        return next(iter(self.context.errors(self._objections(name, offer, extras, needs))), None)

    def _objections(
        self, name: str, offer: ProjectRelease, extras: Collection[str], needs: Sequence[Need]
    ) -> Iterator[Finding]:
        catalog, release, version = self._catalog, self.release, offer.version
        if framework := self.gpu_framework(name, extras):
            if catalog.carries_build(name):
                assert offer.file is not None
                build = self.shelf.build(name, version, offer.file)
                yield from self.build_objections(build)
            elif release and "{major}" in framework.carrier:
                yield from self._plugin_objections(framework, name, version, release)
        elif release is None:
            return
        elif component := catalog.wheel_component(name):
            yield from self._component_objections(component, name, version, release, needs)
        elif name == TOOLKIT_WHEEL and release_label(str(version)) != release.version:
            message = f"{name} {version} is not CUDA {release.version}"
            yield Finding(Code.RELEASE_SKEW, "error", message, package=name)
        elif name in catalog.naming.follow_major and version.major != release.major:
            message = f"{name} {version} is for CUDA {version.major}, not {release.major}"
            yield Finding(Code.MIXED_CUDA_MAJORS, "error", message, package=name)

    def build_objections(self, build: Build) -> list[Finding]:
        key = build.source, build.index, build.cuda
        if key not in self._verdicts:
            self._verdicts[key] = self._judge(build)
        return self._verdicts[key]

    def _judge(self, build: Build) -> list[Finding]:
        catalog, release = self._catalog, self.release
        findings = [*self._duplicates(build), *builds.fit(catalog, build, release)]
        if release and build.uses_cuda and not self.context.errors(findings):
            framework = catalog.framework_of(build.package)
            listed = framework is not None and self.context.listed(framework.name) is not None
            findings += machine.fit(catalog, release, self.context.spec.target, build, listed)
            for provider in self._settled:
                findings += builds.shortfalls(catalog, build, provider)
        return findings

    def _duplicates(self, build: Build) -> Iterator[Finding]:
        """A library under conda-packages is the provider, so no wheel may bring it."""
        brought = {*demands.component_ranges(self._catalog, build.requires), *build.bundles}
        for name in self.context.conda_names:
            if both := [c.title for c in self._catalog.conda_components(name) if c.name in brought]:
                message = f"{build} brings its own {', '.join(both)}, and so does conda's {name}"
                fix = f'Remove {name} from conda-packages, or set source = "conda".'
                yield Finding(Code.DUPLICATE_LIBRARY, "error", message, fix, build.package)

    def _plugin_objections(
        self, framework: Framework, name: str, version: Version, release: ToolkitRelease
    ) -> Iterator[Finding]:
        """Judge a package such as jax by its CUDA plugin, where the manifests know that."""
        plugin, platform = framework.carrier_name(release.major), self.context.spec.target.platform
        known = [Version(v) for package, v, _ in self._catalog.builds if package == plugin]
        if build := self._catalog.builds.get((plugin, str(version), platform)):
            yield from self.build_objections(build)
        elif version in known:
            message = f"{name} {version} has no CUDA plugin for {platform}"
            yield Finding(Code.CPU_BUILD, "error", message, package=name)
        elif release.major < min(framework.majors) or (known and version < min(known)):
            message = f"{name} {version} has no plugin for CUDA {release.major}"
            yield Finding(Code.MIXED_CUDA_MAJORS, "error", message, package=name)

    def _component_objections(
        self,
        component: Component,
        name: str,
        version: Version,
        release: ToolkitRelease,
        needs: Sequence[Need],
    ) -> Iterator[Finding]:
        if component.kind == "independent":
            cap = machine.library_caps(self._catalog, self.context.spec.target).get(component.name)
            if cap and version.release >= numbers(cap):
                gpu = self.context.spec.target.gpus[0]
                message = f"{component.title} dropped compute capability {gpu} in {cap}"
                yield Finding(Code.GPU_UNSUPPORTED, "error", message, package=name)
            return
        own = release.components.get(component.name)
        if own and component.kind == "tool":
            fits = version.release >= numbers(own) and version.major == numbers(own)[0]
        else:
            fits = version.release == numbers(own or "")
        by_builds = (need for need in needs if self._catalog.carries_build(need.by))
        pins = {numbers(demands.exact_pin(need.specifier) or "") for need in by_builds}
        if not (fits or version.release in pins or (component.name, version.release) in self._pins):
            has = f"has {component.title} {own}" if own else f"has no known {component.title}"
            yield Finding(Code.RELEASE_SKEW, "error", f"CUDA {release.version} {has}", package=name)

    @cached_property
    def _pins(self) -> set[tuple[str, tuple[int, ...]]]:
        """Exact pins of this series' builds, which stand even outside the release."""
        catalog, platform = self._catalog, self.context.spec.target.platform
        series = self.release.series if self.release else None
        return {
            (name, numbers(pin))
            for build in catalog.builds.values()
            if build.cuda == series and build.platform == platform
            if self.release in (demands.fixed_releases(catalog, build) or ())
            for name, pin in demands.toolkit_pins(catalog, build).items()
        }


class Unscreened(Screen):
    """Lets every wheel in, to tell whether packages clash whatever the CUDA."""

    def objection(self, *_: object, **__: object) -> None:
        return None


def _recent(
    offers: Iterable[ProjectRelease], specifier: SpecifierSet, since: str | None
) -> Iterable[ProjectRelease]:
    """Those from `since` on, unless the ranges leave none: then an old release is meant."""
    if not since or (specifier & f">={since}").is_unsatisfiable():
        return offers
    oldest = Version(since)
    return takewhile(lambda offer: offer.version >= oldest, offers)
