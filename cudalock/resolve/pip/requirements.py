"""This module works out what the spec and each wheel require, whether they declare it or not."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import packaging.requirements
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from cudalock.errors import Unsatisfiable
from cudalock.findings import Code, Finding, error, phrase
from cudalock.indexes.pypi.interpreter import parse_requirement
from cudalock.indexes.pypi.metadata import Metadata
from cudalock.indexes.pypi.pages import File
from cudalock.inventory import Package
from cudalock.manifests import demands
from cudalock.manifests.bounds import error_line, failures_of
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.recipes import recipe_for
from cudalock.manifests.schema import Build, ToolkitRelease
from cudalock.model import CPU
from cudalock.resolve.binaries import needs
from cudalock.resolve.pip.candidate_filter import CandidateFilter
from cudalock.resolve.solver.model import ANY_VERSION, Candidate, Requirement
from cudalock.rules.candidates import FIRST_MAJOR_WITH_NVCC_WHEEL
from cudalock.spec.model import Listed


def as_requirement(
    parsed: packaging.requirements.Requirement, by: str = "", by_version: str = ""
) -> Requirement:
    extras = frozenset(map(canonicalize_name, parsed.extras))
    name = canonicalize_name(parsed.name)
    return Requirement(name, parsed.specifier, extras, parsed.url or "", by, by_version)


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
    def __init__(self, candidate_filter: CandidateFilter, from_conda: Iterable[str] = ()) -> None:
        """`from_conda` names the components that conda already provides."""
        self._filter, self._release = candidate_filter, candidate_filter.release
        self._context, self._applies = candidate_filter.context, candidate_filter.finder.applies
        self._spec, self._catalog = self._context.spec, self._context.catalog
        self._from_conda = frozenset(from_conda)
        # By the URL of a pure wheel, this is the compiled wheel that has the same Python code.
        self.compiled_files: dict[str, File] = {}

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
                roots += self._supply("nvcc", framework.conda, "", phrase("runs-ptxas"))
        if spec.compiler and release and release.major >= FIRST_MAJOR_WITH_NVCC_WHEEL:
            for name in ("nvcc", "cudart", "cccl") if "nvcc" not in self._from_conda else ():
                roots += self._supply(name, "", "", "compiler = true")
        limits = (parse_requirement(text) for text in spec.constraints)
        roots += [
            replace(as_requirement(r), is_constraint=True) for r in limits if self._applies(r)
        ]
        return roots + self.listed_packages()

    def read(
        self, candidate: Candidate, extras: frozenset[str], metadata: Metadata, build: Build | None
    ) -> list[Requirement]:
        """Return what the candidate requires or, if there are extras, what they add to that."""
        name, version = candidate.name, str(candidate.version)
        found = list(self._declared(candidate, extras, metadata, build))
        if candidate.file is None:
            found = [replace(each, is_from_conda=True) for each in found]
        elif not extras:
            for limit in self._catalog.limits(name, version, self._spec.target.platform):
                if limit.requires and not limit.conda_build:
                    bound = as_requirement(parse_requirement(limit.requires), name, version)
                    found.append(replace(bound, is_constraint=True, reason=phrase("undeclared")))
            declared = {each.name for each in found if not each.is_constraint}
            found += self._of_binaries(candidate, declared)
            found += self._of_recipe(candidate, declared)
        if not extras and self._context.inherits_bounds:
            found += self._preferences(candidate, metadata)
        if build and self._release:
            found += self._undeclared(build, {each.name for each in found})
        asked_for = (parse_requirement(text).name for text in self._spec.requirements)
        if build and (self._context.listed(name) or name in asked_for):
            found = [replace(each, needs_code=True) for each in found]
        return [self._overridden(each) for each in found if each.name not in self._spec.exclude]

    def _of_binaries(self, candidate: Candidate, declared: set[str]) -> Iterator[Requirement]:
        assert candidate.file is not None
        about = candidate.name, candidate.version, candidate.file
        pin = Package("pypi", candidate.name, str(candidate.version))
        if tag := self._filter.tag(*about):
            yield from needs.of_tag(self._context, pin, tag)
        if package := self._filter.extension(*about):
            yield from needs.of_extension(self._context, self._release, package)
        compiled = self.compiled_files.get(candidate.file.url, candidate.file)
        if package := self._filter.extension(candidate.name, candidate.version, compiled):
            yield from needs.of_imports(package, declared)
        yield from needs.learned(self._context, self._release, pin)

    def _of_recipe(self, candidate: Candidate, declared: set[str]) -> Iterator[Requirement]:
        name, version = candidate.name, str(candidate.version)
        recipe = recipe_for(name, is_direct=bool(candidate.url)) if candidate.needs_build else None
        if recipe and recipe.framework and recipe.framework not in declared:
            reason = phrase("compiled-against")
            yield Requirement(recipe.framework, by=name, by_version=version, reason=reason)
        for component in recipe.libraries if recipe else ():
            yield from self._supply(component, name, version, phrase("compiled-against"))

    def _preferences(self, candidate: Candidate, metadata: Metadata) -> Iterator[Requirement]:
        """Yield the bounds on frameworks that a package has under an extra, or was seen to need."""
        name, version = candidate.name, str(candidate.version)
        own = partial(
            Requirement, by=name, by_version=version, is_constraint=True, is_preference=True
        )
        for row in failures_of(self._catalog, name, version):
            reason = phrase("seen-to-fail", row=row, line=error_line(row))
            yield own(row.framework, SpecifierSet(f">{row.framework_version}"), reason=reason)
        framework = self._catalog.framework_of(name)
        # A framework's own `cpu` extra names the parts that go with it.
        extras = [CPU] if framework else self._catalog.frameworks
        for extra in (extra for extra in extras if extra in metadata.extras):
            for parsed in metadata.requirements([extra]):
                other = canonicalize_name(parsed.name)
                is_about_it = other.startswith(name) if framework else other == extra
                is_of_extra = self._applies(parsed, extra) and not self._applies(parsed)
                if is_about_it and is_of_extra and parsed.specifier and other != name:
                    yield own(other, parsed.specifier, reason=phrase("under-an-extra", extra=extra))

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
            if self._applies(parsed):
                if not asked:
                    yield (
                        self._with_sibling_tool(candidate, requirement)
                        if component
                        else requirement
                    )
            # pip never restores an extra, so conda's copy can stand in for a framework's.
            elif framework and is_from_conda:
                continue
            elif any(self._applies(parsed, extra) for extra in extras):
                yield requirement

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

    def _undeclared(self, build: Build, declared: set[str]) -> Iterator[Requirement]:
        framework = self._catalog.framework_of(build.package)
        assert framework is not None and self._release is not None
        wanted = dict(build.needs)
        if framework.xla and build.major:
            wanted["nvcc"] = "ptxas"
        # If the spec accepts a shortfall, any version will do, and the rules still report it.
        shortfall = Finding(Code.MISSING_LIBRARY, "error", "", package=build.package)
        takes_any = self._context.policy.acceptance(shortfall) is not None
        for name, file_name in wanted.items():
            component = self._catalog.components[name]
            is_declared = component.wheel_name(self._release.major) in declared
            if is_declared and name != "cudnn":
                continue
            reason = "" if is_declared else phrase("opens", name=file_name or component.title)
            versions = (
                ANY_VERSION if takes_any else demands.accepted_range(self._catalog, build, name)
            )
            for requirement in self._supply(name, build.package, build.version, reason):
                yield replace(requirement, specifier=versions)

    def _supply(self, name: str, by: str, by_version: str, reason: str) -> list[Requirement]:
        if self._release is None or name in self._from_conda:
            return []
        wheel = self._catalog.components[name].wheel_name(self._release.major)
        # XLA can do without nvcc, so the rules only warn if the release has no such wheel.
        if name == "nvcc" and by:
            releases = self._filter.matching(wheel, ()) if self._release.major >= 11 else ()
            if not any(self._filter.admits(wheel, each) for each in releases):
                return []
        return [Requirement(wheel, by=by, by_version=by_version, reason=reason)]

    @cached_property
    def _overrides(self) -> dict[str, Requirement]:
        parsed = map(parse_requirement, self._spec.overrides)
        return {each.name: as_requirement(each) for each in parsed if self._applies(each)}

    def _overridden(self, requirement: Requirement) -> Requirement:
        if (override := self._overrides.get(requirement.name)) is None:
            return requirement
        reason = phrase("as-overridden")
        return replace(requirement, specifier=override.specifier, url=override.url, reason=reason)
