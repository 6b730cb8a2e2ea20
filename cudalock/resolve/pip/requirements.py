"""What the spec and each package need: declared, overridden, and known only to the manifests."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from cudalock.errors import Unsatisfiable
from cudalock.findings import Code, Finding
from cudalock.indexes.pypi.interpreter import parse_requirement
from cudalock.indexes.pypi.metadata import Metadata
from cudalock.manifests import demands
from cudalock.manifests.schema import Build, Framework, ToolkitRelease
from cudalock.resolve.pip.candidate_filter import Screen
from cudalock.resolve.pip.solver import Choice, Need
from cudalock.spec import Listed

# CUDA 11 and 12 wheels hold ptxas but no nvcc.
FIRST_MAJOR_WITH_NVCC_WHEEL = 13


def to_need(requirement: Requirement, by: str = "", by_version: str = "") -> Need:
    extras = frozenset(map(canonicalize_name, requirement.extras))
    name = canonicalize_name(requirement.name)
    return Need(name, requirement.specifier, extras, requirement.url or "", by, by_version)


def framework_need(framework: Framework, entry: Listed, release: ToolkitRelease | None) -> Need:
    text = framework.pip.format(major=release.major) if release else framework.cpu
    if not text:
        message = f'{framework.name} has no CPU build, and cuda = "cpu"'
        raise Unsatisfiable([Finding(Code.CUDA_BUILD, "error", message, package=framework.name)])
    need = to_need(parse_requirement(text))
    return replace(
        need, specifier=SpecifierSet(entry.specifier), extras=need.extras | set(entry.extras)
    )


class Needs:
    def __init__(self, screen: Screen, from_conda: Iterable[str] = ()) -> None:
        """`from_conda` are the components that conda already provides."""
        self._screen, self._release = screen, screen.release
        self._spec, self._catalog = screen.context.spec, screen.context.catalog
        self._interpreter = screen.shelf.interpreter
        self._from_conda = frozenset(from_conda)

    def listed_packages(self) -> list[Need]:
        requirements = map(parse_requirement, self._spec.packages)
        return [to_need(r) for r in requirements if self._interpreter.applies(r)]

    def roots(self) -> list[Need]:
        spec, release = self._spec, self._release
        needs = []
        for entry in spec.framework:
            framework = self._catalog.frameworks[entry.name]
            if spec.source == "pip":
                needs.append(framework_need(framework, entry, release))
                if release:
                    added = (text.format(major=release.major) for text in framework.adds)
                    needs += [to_need(parse_requirement(text)) for text in added]
            elif framework.xla:
                needs += self._supply("nvcc", framework.conda, "", "XLA runs its ptxas")
        if spec.compiler and release and release.major >= FIRST_MAJOR_WITH_NVCC_WHEEL:
            for name in ("nvcc", "cudart", "cccl") if "nvcc" not in self._from_conda else ():
                needs += self._supply(name, "", "", "compiler = true")
        return needs + self.listed_packages()

    def of(self, choice: Choice, metadata: Metadata, build: Build | None) -> list[Need]:
        name, version = choice.name, str(choice.version)
        needs = list(self._declared(choice, metadata, build))
        if choice.file and not choice.extras:
            platform = self._spec.target.platform
            for limit in self._catalog.limits(name, version, platform):
                if limit.requires and not limit.conda_build:
                    need = to_need(parse_requirement(limit.requires), name, version)
                    needs.append(replace(need, is_bound=True, reason="it does not declare this"))
        if build and self._release:
            needs += self._undeclared(build, {need.name for need in needs})
        return [self._overridden(n) for n in needs if n.name not in self._spec.exclude]

    def _declared(self, choice: Choice, metadata: Metadata, build: Build | None) -> Iterator[Need]:
        framework = self._catalog.framework_of(choice.name)
        extras = set(choice.extras)
        if framework and build and build.major and self._release:
            extras |= set(framework.extras)
        applies = self._interpreter.applies
        for requirement in metadata.requirements(extras):
            need = to_need(requirement, choice.name, str(choice.version))
            component = self._catalog.wheel_component(need.name)
            is_from_conda = component is not None and component.name in self._from_conda
            # A conda package can keep its wheel's metadata; its recipe says where the library is.
            if is_from_conda and choice.file is None:
                continue
            if applies(requirement):
                if not choice.extras:
                    yield self._with_sibling_tool(choice, need)
            # pip never restores an extra, so conda's copy can stand in for a framework's.
            elif framework and is_from_conda:
                continue
            elif any(applies(requirement, extra) for extra in extras):
                yield need

    def _with_sibling_tool(self, choice: Choice, need: Need) -> Need:
        """An nvcc newer than the release takes its own NVVM and CRT along."""
        tool, sibling = map(self._catalog.wheel_component, (choice.name, need.name))
        if tool and sibling and tool.kind == sibling.kind == "tool":
            for release in reversed(self._catalog.releases):
                versions = release.components
                if versions.get(tool.name) == str(choice.version) and sibling.name in versions:
                    return replace(need, specifier=need.specifier & f">={versions[sibling.name]}")
        return need

    def _undeclared(self, build: Build, declared: set[str]) -> Iterator[Need]:
        framework = self._catalog.framework_of(build.package)
        assert framework is not None and self._release is not None
        wanted = dict(build.needs)
        if framework.xla and build.major:
            wanted["nvcc"] = "ptxas"
        for name, file_name in wanted.items():
            component = self._catalog.components[name]
            is_declared = component.wheel_name(self._release.major) in declared
            if is_declared and name != "cudnn":
                continue
            reason = f"it opens {file_name or component.title} by name"
            needs = self._supply(name, build.package, build.version, "" if is_declared else reason)
            accepted = demands.accepted_range(self._catalog, build, name)
            # If the spec accepts a shortfall, any version will do, and the rules still report it.
            shortfall = Finding(Code.MISSING_LIBRARY, "error", "", package=build.package)
            versions = SpecifierSet() if self._spec.acceptance(shortfall) else accepted
            yield from (replace(need, specifier=versions) for need in needs)

    def _supply(self, name: str, by: str, by_version: str, reason: str) -> list[Need]:
        if self._release is None or name in self._from_conda:
            return []
        component = self._catalog.components[name]
        need = Need(
            component.wheel_name(self._release.major), by=by, by_version=by_version, reason=reason
        )
        if name == "nvcc" and by:
            # XLA can do without, so the rules only warn if the release has no such wheel.
            screen = self._screen
            if self._release.major < 11 or all(
                screen.objection(need.name, offer) for offer in screen.matching(need.name, ())
            ):
                return []
        return [need]

    @cached_property
    def _overrides(self) -> dict[str, Need]:
        requirements = map(parse_requirement, self._spec.overrides)
        return {r.name: to_need(r) for r in requirements if self._interpreter.applies(r)}

    def _overridden(self, need: Need) -> Need:
        override = self._overrides.get(need.name)
        if override is None:
            return need
        return replace(need, specifier=override.specifier, url=override.url, reason="as overridden")
