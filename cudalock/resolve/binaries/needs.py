"""This module turns what an extension needs into requirements for the solver."""

import re
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from packaging.specifiers import SpecifierSet

from cudalock.classify.tags import BuildTag
from cudalock.findings import phrase
from cudalock.implied import ImpliedRequirement
from cudalock.inventory import Inventory, Package
from cudalock.manifests import link_names
from cudalock.manifests.exports import exports_of
from cudalock.manifests.extensions import conventions
from cudalock.manifests.schema import ToolkitRelease
from cudalock.model import numbers
from cudalock.resolve.context import Context
from cudalock.resolve.solver.model import Requirement

if TYPE_CHECKING:
    from cudalock.resolve.solved import Solved
from cudalock.rules import extension_links, extensions, links


def of_extension(
    context: Context, release: ToolkitRelease | None, package: Package
) -> Iterator[ImpliedRequirement]:
    """Yield the frameworks that it links with, and bounds on the libraries that it links."""
    catalog, spec, platform = context.catalog, context.spec, context.spec.target.platform
    result = extensions.fit(catalog, package, release, context.binary_target)
    required = [part for part in result.parts if not part.is_optional]
    own = partial(ImpliedRequirement, package=package.name, source="binaries")
    any_abi = spec.source == "conda" or bool(spec.variant_indexes)
    for name in sorted({name for part in required for name in part.alternatives[0].frameworks}):
        verdicts = extension_links.framework_verdicts(
            catalog, required, name, platform, any_abi=any_abi
        )
        versions = extension_links.as_range(verdicts, exports_of(catalog).learned)
        reason = phrase("links-with" if versions else "links-framework")
        # Several distributions can hold such a framework, so none is brought in.
        installs = not catalog.frameworks[name].optional
        yield own(name=name, specifier=str(versions), installs=installs, evidence=reason)
    for part in required:
        if release and len(part.alternatives) == 1:
            (needs,) = part.alternatives
            for name in sorted(set(filter(None, map(link_names.component_of, needs.cuda_sonames)))):
                wheel = catalog.components[name].wheel_name(release.major)
                if versions := extension_links.library_range(catalog, wheel, needs, platform):
                    yield own(name=wheel, specifier=str(versions), evidence=phrase("has-symbols"))


def of_imports(package: Package, declared: set[str]) -> Iterator[ImpliedRequirement]:
    for name in package.extension.imports if package.extension else ():
        if name not in declared:
            yield ImpliedRequirement(
                package=package.name,
                name=name,
                installs=True,
                source="imports",
                evidence=phrase("imports-undeclared"),
            )


def of_tag(context: Context, package: Package, tag: BuildTag) -> Iterator[ImpliedRequirement]:
    if tag.torch:
        yield ImpliedRequirement(
            package=package.name,
            name=context.catalog.default_framework.name,
            specifier=f"=={tag.torch}.*",
            installs=True,
            source="build-tag",
            evidence=phrase("tagged-for"),
        )


def of_solution(solved: "Solved") -> Iterator[ImpliedRequirement]:
    """Yield the libraries that the solution's wheels lack.

    Which they are depends on the whole solution, since a framework or conda may bring them.
    """
    for package, each in (*_absent_components(solved), *_foreign_libraries(solved)):
        if package.ecosystem == "pypi":
            yield ImpliedRequirement(
                package=package.name,
                versions=f"=={package.version}",
                name=each.name,
                specifier=str(each.specifier),
                installs=not each.is_constraint,
                source="binaries",
                evidence=each.reason,
            )


def _absent_components(solved: "Solved") -> Iterator[tuple[Package, Requirement]]:
    inventory, release = solved.inventory, solved.release
    for package, soname in _absent_sonames(inventory):
        component = inventory.catalog.components[link_names.component_of(soname) or ""]
        if release and release.major in component.majors:
            reason = phrase("links-library", soname=soname)
            yield package, Requirement(component.wheel_name(release.major), reason=reason)


def _absent_sonames(inventory: Inventory) -> Iterator[tuple[Package, str]]:
    for package, result in extensions.fits(inventory).items():
        for part in result.parts:
            absences = (extension_links.absent_components(inventory, n) for n in part.alternatives)
            yield from ((package, soname) for soname in min(absences, key=len).values())
    # Some of NVIDIA's own wheels, such as cuTENSOR's, do not declare what they link either.
    yield from links.absent_from_libraries(inventory)


def _foreign_libraries(solved: "Solved") -> Iterator[tuple[Package, Requirement]]:
    inventory = solved.inventory
    for package, soname in extension_links.foreign_sonames(inventory):
        reason = phrase("links-library", soname=soname)
        others = [
            (owner, name)
            for owner, extension in inventory.extensions
            for name in extension.provides
            if link_names.stem(name) == link_names.stem(soname) and owner.ecosystem == "pypi"
        ]
        wheels = (w for names, w in conventions().supplied.items() if re.fullmatch(names, soname))
        if others:
            yield from ((package, each) for each in _other_versions(soname, others, reason))
        elif (wheel := next(wheels, None)) and not inventory.find(wheel):
            yield package, Requirement(wheel, reason=reason)


def _other_versions(
    soname: str, others: list[tuple[Package, str]], reason: str
) -> Iterator[Requirement]:
    """A library's number rises with its package's version, which tells which way to look."""
    owner, found = max(others, key=lambda pair: soname_number(pair[1]))
    if (wanted := soname_number(soname)) and (has := soname_number(found)) and has != wanted:
        versions = SpecifierSet(f"{'<' if has > wanted else '>'}{owner.version.partition('+')[0]}")
        yield Requirement(owner.name, versions, is_constraint=True, reason=reason)


def soname_number(soname: str) -> tuple[int, ...]:
    return numbers(soname.partition(".so.")[2])[:1]
