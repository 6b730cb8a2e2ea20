"""This module turns the links that a solution leaves broken into requirements for the next solve.

Which they are depends on the whole solution, since a framework or conda may bring a library.
"""

import re
from collections.abc import Iterator
from functools import partial

from cudalock.findings import phrase
from cudalock.implied import ImpliedRequirement, Strength
from cudalock.inventory import Package
from cudalock.linking import ranges
from cudalock.linking.export_rows import exports_of
from cudalock.linking.judge import LinkFault
from cudalock.manifests import link_names
from cudalock.manifests.extensions import conventions
from cudalock.resolve.solved import Solved
from cudalock.rules import linkage
from cudalock.rules.link_words import BrokenLink, finding_of


def requirements(solved: Solved) -> Iterator[ImpliedRequirement]:
    inventory = solved.inventory
    required = list(linkage.broken_links(inventory, complete=True))
    for link in linkage.broken_links(inventory, complete=True, with_optional=True):
        # An extension gets the libraries of its optional GPU code too, as the lock is for a GPU.
        if link.fault == LinkFault.ABSENT and (link in required or link.package.is_extension):
            yield from _cuda_wheel(solved, link)
    for link in required:
        if link_names.is_other_library(link.soname) and not link.symbols:
            yield from _other_library(solved, link)
        elif link.provider and link.package.is_extension:
            yield from _other_release(solved, link, link.provider)


def _of_release(package: Package) -> partial[ImpliedRequirement]:
    versions = f"=={package.version}" if package.ecosystem == "pypi" else ""
    return partial(ImpliedRequirement, package=package.name, versions=versions, source="binaries")


def _cuda_wheel(solved: Solved, link: BrokenLink) -> Iterator[ImpliedRequirement]:
    """Some of NVIDIA's own wheels, such as cuTENSOR's, do not declare what they link either."""
    component = solved.context.catalog.components.get(link_names.component_of(link.soname) or "")
    release, package = solved.release, link.package
    if not (component and release and release.major in component.majors):
        return
    is_library = solved.context.catalog.wheel_component(package.name) is not None
    if package.ecosystem == "pypi" and (package.is_extension or is_library):
        evidence = phrase("links-library", soname=link.soname)
        name = component.wheel_name(release.major)
        yield _of_release(package)(name=name, installs=True, evidence=evidence)


def _other_library(solved: Solved, link: BrokenLink) -> Iterator[ImpliedRequirement]:
    package, provider = link.package, link.provider
    need = partial(_of_release(package), evidence=phrase("links-library", soname=link.soname))
    if provider is None:
        for names, wheel in conventions().supplied.items():
            is_its = package.ecosystem == "pypi" and re.fullmatch(names, link.soname)
            if is_its and not solved.inventory.find(wheel):
                yield need(name=wheel, installs=True)
        return
    assert provider.facts is not None
    # A library's number rises with its package's version, which tells which way to look.
    has = max(link_names.numbers_on_offer(link.soname, provider.facts.provides))
    is_too_new = has > link_names.number_of(link.soname)
    if provider.ecosystem == "pypi":
        version = provider.version.partition("+")[0]
        if package.ecosystem == "pypi":
            yield need(name=provider.name, specifier=f"<{version}" if is_too_new else f">{version}")
        return
    assert solved.prefix is not None
    if version := solved.prefix.nearest_with(provider.name, _sonames_like(link), older=is_too_new):
        # A wheel can still find the library on the system.
        strength = Strength.CERTAIN if package.ecosystem == "conda" else Strength.LIKELY
        specifier = f"<={version}" if is_too_new else f">={version}"
        yield need(name=provider.name, specifier=specifier, ecosystem="conda", strength=strength)


def _sonames_like(link: BrokenLink) -> set[str]:
    """Return the library's sonames in all alternatives, as of a build for each FFmpeg."""
    assert link.package.facts is not None
    found = {link.soname}
    for part in link.package.facts.required_parts:
        sonames = {soname for needs in part.alternatives for soname in needs.sonames}
        if link.soname in sonames:
            found |= {s for s in sonames if link_names.stem(s) == link_names.stem(link.soname)}
    return found


def _other_release(
    solved: Solved, link: BrokenLink, provider: Package
) -> Iterator[ImpliedRequirement]:
    """Rule out a wheel that lacks what an extension imports, so that either of them can move."""
    context, package = solved.context, link.package
    if (package.ecosystem, provider.ecosystem) != ("pypi", "pypi") or provider == package:
        return
    finding = finding_of(solved.inventory, link, "error", [link.soname])
    if context.policy.acceptance(finding):
        return
    specifier = f"!={provider.version}"
    host = link_names.host_of(link.soname)
    if (
        host
        and package.facts
        and link.fault in (LinkFault.SYMBOLS, LinkFault.CXX_ABI, LinkFault.UNKNOWN)
    ):
        verdicts = ranges.framework_verdicts(
            package.facts.parts, host.framework, context.machine, any_abi=True, is_open=False
        )
        # A release that could not be read does not win over those that are known not to fit.
        if link.fault == LinkFault.UNKNOWN and (not verdicts or any(verdicts.values())):
            return
        if not any(verdicts.values()):
            isolated = exports_of(context.catalog).learned
            specifier = str(ranges.as_range(verdicts, isolated) & specifier)
    elif link.fault != LinkFault.SYMBOLS:
        return
    if link.symbols:
        evidence = phrase("lacks-symbols", symbols=link.symbols, provider=provider)
    else:
        evidence = phrase("links-with")
    yield _of_release(package)(name=provider.name, specifier=specifier, evidence=evidence)
