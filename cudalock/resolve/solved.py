"""These are the values that a back end hands to the search."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from cudalock.classify.images import image_system
from cudalock.inventory import Inventory, Package
from cudalock.manifests.schema import ToolkitRelease
from cudalock.resolve.context import Context
from cudalock.resolve.pip import optional_use
from cudalock.resolve.pip.finder import PackageFinder
from cudalock.resolve.pip.provider import WheelProvider
from cudalock.resolve.solver.model import Candidate, Solution, extras_of
from cudalock.spec import Spec

if TYPE_CHECKING:
    from cudalock.resolve.conda.prefix import Prefix


class SpecChange(NamedTuple):
    words: str
    spec: Spec


@dataclass(frozen=True)
class Solved:
    """These are the packages that were chosen for one toolkit release."""

    context: Context
    release: ToolkitRelease | None
    solution: Solution
    # What the solver saw, which can say why it passed a release over.
    provider: WheelProvider
    prefix: "Prefix | None" = None

    @property
    def finder(self) -> PackageFinder:
        return self.provider.finder

    @property
    def wheels(self) -> list[Candidate]:
        return [each for each in self.solution.candidates.values() if each.file]

    def extras(self, name: str) -> frozenset[str]:
        return extras_of(self.solution.requirements[name])

    @cached_property
    def optional(self) -> list[str]:
        """These dependencies may not load, and every package that requires one does without."""
        found = []
        for candidate in self.wheels:
            name, file = candidate.name, candidate.file
            if not (file and optional_use.loading_of(name) in self.context.given_up):
                continue
            parents = {
                each.by for each in self.solution.requirements[name] if not each.is_constraint
            }
            askers = [
                self.solution.candidates[each]
                for each in parents
                if each in self.solution.candidates
            ]
            if len(askers) == len(parents) and optional_use.is_optional(
                self.context, name, file, askers
            ):
                found.append(name)
        return found

    def wheel_packages(self) -> Iterator[Package]:
        for candidate in self.wheels:
            build = self.provider.build(candidate, self.extras(candidate.name))
            listed = self.context.asks_for(self.context.catalog.framework_of(candidate.name))
            pin = candidate.name, str(candidate.version)
            assert candidate.file is not None
            facts = self.context.binaries.known(candidate.name, candidate.file)
            if facts and candidate.name in self.optional:
                facts = facts.as_optional()
            yield Package(
                "pypi", *pin, build, listed, is_rebuilt=candidate.needs_build, facts=facts
            )

    @cached_property
    def inventory(self) -> Inventory:
        """This is asked for once nothing more is to be read of the packages."""
        return self.current_inventory()

    def current_inventory(self) -> Inventory:
        from_conda = self.prefix.as_read() if self.prefix else ()
        packages = (*from_conda, *self.wheel_packages())
        catalog, spec = self.context.catalog, self.context.spec
        system = image_system(catalog, spec.base_image or "")
        # The link judge speaks for itself of whatever else earlier solutions have shown.
        found = self.provider.dependency_reader.undeclared.learned
        siblings = (each for each in found if each.source == "sibling")
        target, learned = self.context.binary_target, (*self.context.learned, *siblings)
        return Inventory(
            catalog, target, packages, self.release, system, learned, self.release is None
        )

    def origin(self, name: str) -> str:
        """Name the entry of the spec that brings a package in, or nothing if that is not known."""
        trail = [name]
        for each in trail:
            parents = [
                r.by for r in self.solution.requirements.get(each, ()) if not r.is_constraint
            ]
            if "" in parents:
                return each
            trail += [parent for parent in parents if parent not in trail]
        return ""
