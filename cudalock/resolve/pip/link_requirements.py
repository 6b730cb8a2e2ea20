"""This module turns what an extension's own files show into requirements for the solver."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.classify.tags import BuildTag
from cudalock.findings import phrase
from cudalock.implied import ImpliedRequirement, Strength
from cudalock.inventory import Package
from cudalock.linking import ranges
from cudalock.linking.export_rows import exports_of
from cudalock.linking.facts import Part
from cudalock.manifests import link_names
from cudalock.resolve.context import Context
from cudalock.resolve.pip.candidate_filter import CandidateFilter
from cudalock.rules import extension_fit


def of_binaries(
    candidate_filter: CandidateFilter, package: Package
) -> Iterator[ImpliedRequirement]:
    """Yield the frameworks that it links with, and bounds on NumPy and the libraries it links."""
    context, release = candidate_filter.context, candidate_filter.release
    result = extension_fit.fit(package, release, context.machine, is_for_the_cpu=release is None)
    parts = result.required.parts
    yield from _frameworks(candidate_filter, package, parts)
    need = partial(ImpliedRequirement, package=package.name, source="binaries")
    for part in parts:
        if all(needs.numpy for needs in part.alternatives):
            specifier = part.alternatives[0].numpy
            yield need(name="numpy", specifier=specifier, evidence=phrase("built-for-numpy"))
        if release is None or len(part.alternatives) > 1:
            continue
        (needs,) = part.alternatives
        for name in sorted(set(filter(None, map(link_names.component_of, needs.cuda_sonames)))):
            wheel = context.catalog.components[name].wheel_name(release.major)
            if versions := ranges.library_range(needs, wheel, context.machine):
                yield need(name=wheel, specifier=str(versions), evidence=phrase("has-symbols"))


def _frameworks(
    candidate_filter: CandidateFilter, package: Package, parts: list[Part]
) -> Iterator[ImpliedRequirement]:
    context = candidate_filter.context
    any_abi = context.spec.source == "conda" or bool(context.spec.variant_indexes)
    for name in sorted({name for part in parts for name in part.alternatives[0].frameworks}):
        verdicts = ranges.framework_verdicts(parts, name, context.machine, any_abi=any_abi)
        versions = ranges.as_range(verdicts, exports_of(context.catalog).learned)
        requirement = ImpliedRequirement(
            package=package.name,
            name=name,
            specifier=str(versions),
            # Several distributions can hold an optional framework, so none is brought in.
            installs=not context.catalog.frameworks[name].optional,
            source="binaries",
            evidence=phrase("links-with" if versions else "links-framework"),
        )
        if requirement.installs and _excludes_unread(candidate_filter, requirement, verdicts):
            # That a later release fails too is a guess, so as a last resort that release is read.
            requirement = replace(requirement, strength=Strength.STRONG)
            if not context.keeps(requirement.concession):
                known_to_fail = ",".join(f"!={v}" for v, links in verdicts.items() if not links)
                requirement = replace(
                    requirement, specifier=known_to_fail, strength=Strength.CERTAIN
                )
        yield requirement


def _excludes_unread(
    candidate_filter: CandidateFilter, requirement: ImpliedRequirement, verdicts: dict[str, bool]
) -> bool:
    """Tell whether the index has a release newer than all known ones, which the range rules out."""
    if not (verdicts and requirement.specifier) or candidate_filter.context.spec.source == "conda":
        return False
    newest = next(iter(candidate_filter.matching(requirement.name, ())), None)
    if newest is None or Version(newest.version.public) <= max(map(Version, verdicts)):
        return False
    return newest.version not in SpecifierSet(requirement.specifier)


def of_imports(package: Package, declared: set[str]) -> Iterator[ImpliedRequirement]:
    if not package.facts:
        return
    for name in package.facts.imports:
        if name not in declared:
            yield ImpliedRequirement(
                package=package.name,
                name=name,
                installs=True,
                source="imports",
                evidence=phrase("imports-undeclared"),
            )


def of_tag(context: Context, name: str, tag: BuildTag) -> Iterator[ImpliedRequirement]:
    if tag.torch:
        yield ImpliedRequirement(
            package=name,
            name=context.catalog.default_framework.name,
            specifier=f"=={tag.torch}.*",
            installs=True,
            source="build-tag",
            evidence=phrase("tagged-for"),
        )
