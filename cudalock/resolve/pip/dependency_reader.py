"""This module works out what the spec and each wheel require, whether they declare it or not."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import msgspec
import packaging.requirements
from packaging.utils import canonicalize_name

from cudalock.errors import Unsatisfiable
from cudalock.findings import Code, error, phrase
from cudalock.implied import ImpliedRequirement
from cudalock.indexes.pypi.interpreter import parse_requirement
from cudalock.indexes.pypi.metadata import Metadata
from cudalock.inventory import Provider
from cudalock.lockfile import THE_SPEC
from cudalock.manifests.catalog import TOOLKIT_WHEEL, Catalog
from cudalock.manifests.schema import Build, ToolkitRelease
from cudalock.model import numbers
from cudalock.resolve.pip.candidate_filter import CandidateFilter
from cudalock.resolve.pip.undeclared import NVCC_COMPONENTS, UndeclaredRequirements
from cudalock.resolve.solver.model import Candidate, Requirement
from cudalock.rules.candidates import FIRST_MAJOR_WITH_NVCC_WHEEL
from cudalock.spec.model import Listed
from cudalock.spec.overrides import overrides_of


def as_requirement(
    parsed: packaging.requirements.Requirement, by: str = "", by_version: str = ""
) -> Requirement:
    extras = frozenset(map(canonicalize_name, parsed.extras))
    name = canonicalize_name(parsed.name)
    return Requirement(name, parsed.specifier, extras, parsed.url or "", by, by_version)


def described(requirement: Requirement) -> str:
    who = f"{requirement.by} {requirement.by_version}".strip() or THE_SPEC
    return phrase("needs", who=who, requirement=requirement, reason=requirement.reason)


def framework_requirement(
    catalog: Catalog, entry: Listed, release: ToolkitRelease | None
) -> Requirement:
    framework = catalog.frameworks[entry.name]
    text = framework.pip.format(major=release.major) if release else framework.cpu
    if not text:
        raise Unsatisfiable([error(Code.CUDA_BUILD, "no-cpu-build", package=framework)])
    wheel, specifier = parse_requirement(text), parse_requirement(str(entry)).specifier
    return Requirement(wheel.name, specifier, frozenset((*wheel.extras, *entry.extras)))


class DependencyReader:
    def __init__(
        self,
        candidate_filter: CandidateFilter,
        from_conda: Mapping[str, Provider],
        found: Sequence[ImpliedRequirement] = (),
    ) -> None:
        """`from_conda` has the components that conda provides. `found` is from solutions."""
        self._filter, self._release = candidate_filter, candidate_filter.release
        self._context, self._applies = candidate_filter.context, candidate_filter.finder.applies
        self._spec, self._catalog = self._context.spec, self._context.catalog
        self._from_conda = from_conda
        self._of_uv = overrides_of(self._spec)
        self.undeclared = UndeclaredRequirements(candidate_filter, self._from_conda, found)

    def listed_packages(self) -> list[Requirement]:
        parsed = map(parse_requirement, self._spec.requirements)
        return [as_requirement(each) for each in parsed if self._applies(each)]

    def roots(self, *, with_frameworks: bool) -> list[Requirement]:
        """Return the spec's requirements. Frameworks from conda may still need a wheel's tools."""
        spec, release = self._spec, self._release
        roots = []
        for entry in spec.framework:
            framework = self._catalog.frameworks[entry.name]
            if with_frameworks:
                roots.append(framework_requirement(self._catalog, entry, release))
                if release:
                    added = (text.format(major=release.major) for text in framework.adds)
                    roots += [as_requirement(parse_requirement(text)) for text in added]
            elif framework.xla:
                roots += self._tool("nvcc", framework.conda, phrase("runs-ptxas"))
        has_nvcc_wheel = release and release.major >= FIRST_MAJOR_WITH_NVCC_WHEEL
        if spec.compiler and has_nvcc_wheel and "nvcc" not in self._from_conda:
            for name in NVCC_COMPONENTS:
                roots += self._tool(name, "", "compiler = true")
        limits = (parse_requirement(text) for text in spec.constraints)
        roots += [
            replace(as_requirement(r), is_constraint=True) for r in limits if self._applies(r)
        ]
        return roots + self.listed_packages()

    def read(
        self, candidate: Candidate, extras: frozenset[str], metadata: Metadata, build: Build | None
    ) -> list[Requirement]:
        """Return what the candidate requires or, if there are extras, what they add to that."""
        requires = self._of_uv.applied(metadata.requires, candidate.name, str(candidate.version))
        as_overridden = msgspec.structs.replace(metadata, requires=tuple(requires))
        found = list(self._declared(candidate, extras, as_overridden, build))
        if candidate.file is None:
            found = [replace(each, is_from_conda=True) for each in found]
        if not extras:
            declared = {each.name for each in found}
            found += self.undeclared.of(candidate, metadata, build, declared)
        is_asked_for = self._context.listed(candidate.name) or candidate.name in self._context.named
        if build and is_asked_for:
            found = [replace(each, needs_code=True) for each in found]
        return self.as_the_spec_has_them(found)

    def as_the_spec_has_them(self, requirements: Iterable[Requirement]) -> list[Requirement]:
        """Apply `exclude` and `overrides`."""
        return [self._overridden(each) for each in requirements if not self._is_removed(each)]

    def _is_removed(self, requirement: Requirement) -> bool:
        name, asker = requirement.name, (requirement.by, requirement.by_version)
        if name in self._spec.exclude or not self._of_uv.not_excluded([name], *asker):
            return True
        # One of uv's overrides leaves nothing of a requirement where its marker is false.
        is_replaced = name in self._spec.replaced and not self._of_uv.is_scoped(name, *asker)
        return is_replaced and name not in self._overrides

    def _declared(
        self, candidate: Candidate, asked: frozenset[str], metadata: Metadata, build: Build | None
    ) -> Iterator[Requirement]:
        framework, extras = self._catalog.framework_of(candidate.name), set(asked)
        if framework and build and build.major and self._release:
            extras |= set(framework.extras)
        version = str(candidate.version)
        for parsed in metadata.requirements(extras):
            requirement = as_requirement(parsed, candidate.name, version)
            component = self._catalog.wheel_component(requirement.name)
            is_from_conda = component is not None and component.name in self._from_conda
            # A conda package can keep its wheel's metadata; its recipe says where the library is.
            if is_from_conda and candidate.file is None:
                continue
            if self.is_served_by_conda(candidate, requirement):
                continue
            if self._applies(parsed):
                if not asked:
                    yield self._with_sibling_tool(candidate, requirement)
            # pip never restores an extra, so conda's copy can stand in for a framework's.
            elif framework and is_from_conda:
                continue
            elif any(self._applies(parsed, extra) for extra in asked):
                yield requirement
            elif any(self._applies(parsed, extra) for extra in extras):
                yield from self._unasked(candidate, requirement)

    def is_served_by_conda(self, candidate: Candidate, requirement: Requirement) -> bool:
        """Tell whether conda's copy of a CUDA library will do in place of the wheel that is named.

        A framework from pip looks for its libraries in their wheels, so it is never served.
        """
        component = self._catalog.wheel_component(requirement.name)
        provider = self._from_conda.get(component.name) if component else None
        if provider is None or self._release is None or not numbers(provider.version):
            return False
        if self._catalog.wheel_major(requirement.name, self._release.major) != self._release.major:
            return False
        may_be_a_frameworks = candidate.name == TOOLKIT_WHEEL and self._spec.source == "pip"
        if may_be_a_frameworks or self._catalog.framework_with_part(candidate.name):
            return False
        return requirement.specifier.contains(provider.version, prereleases=True)

    def _unasked(self, candidate: Candidate, requirement: Requirement) -> Iterator[Requirement]:
        """Nobody asked for the extra with a framework's libraries, so it refuses nothing."""
        component = self._catalog.wheel_component(requirement.name)
        major = self._catalog.wheel_major(requirement.name)
        if component and major:
            # Some name a wheel as it would have been called, had NVIDIA kept the suffix.
            yield replace(requirement, name=component.wheel_name(major))
        elif requirement.url or any(self._filter.matching(requirement.name, [requirement])):
            yield requirement
        elif self._has_post_release(candidate):
            # Its makers have mended it, and their release is a better answer than our guess.
            yield requirement

    def _has_post_release(self, candidate: Candidate) -> bool:
        for release in self._filter.matching(candidate.name, ()):
            if release.version <= candidate.version:
                break
            if release.version.release == candidate.version.release:
                return release.version.is_postrelease
        return False

    def _with_sibling_tool(self, candidate: Candidate, requirement: Requirement) -> Requirement:
        """An nvcc that is newer than the release takes its own NVVM and CRT along."""
        tool, sibling = map(self._catalog.wheel_component, (candidate.name, requirement.name))
        if tool and sibling and tool.kind == sibling.kind == "tool":
            for release in reversed(self._catalog.releases):
                versions = release.components
                if versions.get(tool.name) == str(candidate.version) and sibling.name in versions:
                    specifier = requirement.specifier & f">={versions[sibling.name]}"
                    return replace(requirement, specifier=specifier)
        return requirement

    def _tool(self, component: str, by: str, reason: str) -> list[Requirement]:
        wheel = self.undeclared.wheel_to_add(component, may_do_without=bool(by))
        return [Requirement(wheel, by=by, reason=reason)] if wheel else []

    @cached_property
    def _overrides(self) -> dict[str, Requirement]:
        found: dict[str, Requirement] = {}
        for parsed in filter(self._applies, map(parse_requirement, self._spec.overrides)):
            override = found.setdefault(parsed.name, as_requirement(parsed))
            found[parsed.name] = replace(override, specifier=override.specifier & parsed.specifier)
        return found

    def _overridden(self, requirement: Requirement) -> Requirement:
        if (override := self._overrides.get(requirement.name)) is None:
            return requirement
        reason = phrase("as-overridden")
        if self._of_uv.is_scoped(requirement.name, requirement.by, requirement.by_version):
            return replace(requirement, reason=reason)
        return replace(
            requirement, specifier=override.specifier, url=override.url, reason=reason, implied=None
        )
