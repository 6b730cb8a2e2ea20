"""This module gathers what a release requires and does not declare, from every source."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from cudalock.findings import Code, Finding, phrase
from cudalock.implied import ImpliedRequirement, Strength
from cudalock.indexes.pypi.metadata import Metadata
from cudalock.indexes.pypi.pages import File
from cudalock.manifests import demands
from cudalock.manifests.compilers import included_libraries, runs_nvcc
from cudalock.manifests.known_requirements import known_requirements
from cudalock.manifests.recipes import recipe_for
from cudalock.manifests.schema import Build
from cudalock.model import CPU
from cudalock.resolve.pip import link_requirements
from cudalock.resolve.pip.candidate_filter import CandidateFilter
from cudalock.resolve.solver.model import Candidate, Requirement
from cudalock.rules.candidates import FIRST_MAJOR_WITH_NVCC_WHEEL
from cudalock.rules.first_kernel import triton_bounds
from cudalock.rules.implied_bounds import code_of
from cudalock.rules.source_builds import framework_bounds

_FIRST_MAJOR_WITH_WHEELS = 11
NVCC_COMPONENTS = ("nvcc", "cudart", "cccl")


class UndeclaredRequirements:
    def __init__(
        self,
        candidate_filter: CandidateFilter,
        from_conda: Collection[str],
        found: Sequence[ImpliedRequirement],
    ) -> None:
        self._filter, self._release = candidate_filter, candidate_filter.release
        self._context, self._catalog = candidate_filter.context, candidate_filter.context.catalog
        self._from_conda = from_conda
        # The manifests do not have these.
        self.learned = (*self._context.learned, *found)
        # By the URL of a pure wheel, this is the compiled wheel that has the same Python code.
        self.compiled_files: dict[str, File] = {}

    def of(
        self, candidate: Candidate, metadata: Metadata, build: Build | None, declared: set[str]
    ) -> list[Requirement]:
        """Return those that the search has not given up. `declared` names its dependencies."""
        version = str(candidate.version)
        implied = self._known(candidate.name, version, is_rebuilt=candidate.file is None)
        if candidate.file:
            implied += self._under_extras(candidate, metadata)
            implied += self._of_binaries(candidate, candidate.file, declared)
            implied += self._of_recipe(candidate, declared)
            implied += self._of_nvcc(candidate.name)
        if build:
            implied += self._of_build(build, declared)
        return self._kept(implied, version)

    def of_conda_package(self, name: str, version: str) -> list[Requirement]:
        """Return those of a package from conda, which hold even if no wheel requires it."""
        return self._kept(self._known(name, version, is_rebuilt=True), version)

    def of_the_spec(self) -> list[Requirement]:
        implied = [each for each in self.learned if not each.package]
        if self._release:
            implied += triton_bounds(self._catalog, self._context.spec.target, self._release)
        return self._kept(implied, "")

    def wheel_to_add(self, component: str, *, may_do_without: bool) -> str:
        """Name the wheel that supplies a component, or return "" if none is needed or to be had."""
        if self._release is None or component in self._from_conda:
            return ""
        wheel = self._catalog.components[component].wheel_name(self._release.major)
        # XLA can do without nvcc, so the rules only warn if the release has no such wheel.
        if component == "nvcc" and may_do_without and not self._is_on_the_index(wheel):
            return ""
        return wheel

    def _is_on_the_index(self, wheel: str) -> bool:
        if self._release is None or self._release.major < _FIRST_MAJOR_WITH_WHEELS:
            return False
        return any(self._filter.admits(wheel, each) for each in self._filter.matching(wheel, ()))

    def _kept(self, implied: Iterable[ImpliedRequirement], version: str) -> list[Requirement]:
        kept = []
        for each in map(self._as_accepted, implied):
            if each.ecosystem == "pypi" and self._context.keeps(each.concession):
                kept.append(Requirement.of_implied(each, version))
        return kept

    def _as_accepted(self, requirement: ImpliedRequirement) -> ImpliedRequirement:
        """A breach that the spec accepts is still avoided where it can be."""
        policy = self._context.policy
        if not (policy.accepted and requirement.specifier):
            return requirement
        breach = Finding(code_of(self._catalog, requirement), "error", "", "", requirement.package)
        if requirement.installs or not policy.acceptance(breach):
            return requirement
        return replace(requirement, strength=min(requirement.strength, Strength.LIKELY))

    def _known(self, name: str, version: str, *, is_rebuilt: bool) -> list[ImpliedRequirement]:
        platform = self._context.spec.target.platform
        shipped = known_requirements(self._catalog, name, version, platform, is_rebuilt=is_rebuilt)
        found = [each for each in shipped if not self._cannot_be_added(each)]
        return found + [each for each in self.learned if each.binds(name, version)]

    def _cannot_be_added(self, requirement: ImpliedRequirement) -> bool:
        """An index that lacks what a proof adds is no reason to move the package that asks."""
        if not (requirement.installs and requirement.source == "proof"):
            return False
        return not any(self._filter.matching(requirement.name, ()))

    def _under_extras(
        self, candidate: Candidate, metadata: Metadata
    ) -> Iterator[ImpliedRequirement]:
        """Yield the bounds on a framework that a package states under an extra of that name."""
        name, applies = candidate.name, self._filter.finder.applies
        is_framework = self._catalog.framework_of(name) is not None
        # A framework's own `cpu` extra names the parts that go with it.
        extras = [CPU] if is_framework else self._catalog.frameworks
        for extra in extras:
            if extra not in metadata.extras:
                continue
            for parsed in metadata.requirements([extra]):
                other = canonicalize_name(parsed.name)
                is_about_it = other.startswith(name) if is_framework else other == extra
                is_of_extra = applies(parsed, extra) and not applies(parsed)
                if is_about_it and is_of_extra and parsed.specifier and other != name:
                    yield ImpliedRequirement(
                        package=name,
                        name=other,
                        specifier=str(parsed.specifier),
                        source="extra",
                        evidence=phrase("under-an-extra", extra=extra),
                        strength=Strength.PREFERRED,
                    )

    def _of_binaries(
        self, candidate: Candidate, file: File, declared: set[str]
    ) -> Iterator[ImpliedRequirement]:
        name, version = candidate.name, candidate.version
        if tag := self._filter.tag(name, version, file):
            yield from link_requirements.of_tag(self._context, name, tag)
        if package := self._filter.extension(name, version, file):
            yield from link_requirements.of_binaries(self._filter, package)
        compiled = self.compiled_files.get(file.url, file)
        if package := self._filter.extension(name, version, compiled):
            yield from link_requirements.of_imports(package, declared)

    def _of_recipe(self, candidate: Candidate, declared: set[str]) -> Iterator[ImpliedRequirement]:
        if not candidate.needs_build:
            return
        recipe = recipe_for(candidate.name, is_direct=bool(candidate.url))
        if recipe is None:
            return
        about = candidate.name, candidate.version, recipe.framework
        yield from framework_bounds(self._catalog, *about, is_direct=bool(candidate.url))
        names = [] if recipe.framework in declared else [recipe.framework]
        names += [self.wheel_to_add(each, may_do_without=True) for each in recipe.libraries]
        for name in filter(None, names):
            yield ImpliedRequirement(
                package=candidate.name,
                name=name,
                installs=True,
                source="recipe",
                evidence=phrase("compiled-against"),
            )

    def _of_nvcc(self, package: str) -> Iterator[ImpliedRequirement]:
        """Yield the wheels of what the package compiles with. With no nvcc, it gets a toolchain."""
        spec, release = self._context.spec, self._release
        if not (runs_nvcc(package) and release and spec.source == "pip" and spec.target.is_linux):
            return
        components = included_libraries(package)
        has_wheels = release.major >= FIRST_MAJOR_WITH_NVCC_WHEEL
        if has_wheels and self.wheel_to_add("nvcc", may_do_without=True):
            components += NVCC_COMPONENTS
        for component in components:
            if wheel := self.wheel_to_add(component, may_do_without=False):
                yield ImpliedRequirement(
                    package=package,
                    name=wheel,
                    installs=True,
                    source="compiler",
                    evidence=phrase("runs-nvcc"),
                )

    def _of_build(self, build: Build, declared: set[str]) -> Iterator[ImpliedRequirement]:
        """Yield the libraries that a framework opens, and the cuDNN that it was built for."""
        framework = self._catalog.framework_of(build.package)
        assert framework is not None
        wanted = dict(build.needs)
        if framework.xla and build.major:
            wanted["nvcc"] = "ptxas"
        # If the spec accepts a shortfall, any version will do, and the rules still report it.
        shortfall = Finding(Code.MISSING_LIBRARY, "error", "", package=build.package)
        takes_any = self._context.policy.acceptance(shortfall) is not None
        for component, file_name in wanted.items():
            wheel = self.wheel_to_add(component, may_do_without=True)
            if not wheel or (wheel in declared and component != "cudnn"):
                continue
            versions = demands.accepted_range(self._catalog, build, component)
            opened = file_name or self._catalog.components[component].title
            yield ImpliedRequirement(
                package=build.package,
                name=wheel,
                specifier="" if takes_any else str(versions),
                installs=True,
                source="framework",
                evidence="" if wheel in declared else phrase("opens", name=opened),
            )
