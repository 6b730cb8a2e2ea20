"""This module collects what a user should know about a lock that did resolve."""

import re
from collections import defaultdict
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from cudalock.findings import Code, Finding, error, note, warning
from cudalock.inventory import Package
from cudalock.manifests.extensions import conventions, debian_package
from cudalock.model import CPU
from cudalock.resolve.attempt import Attempt
from cudalock.resolve.discovery import escapes
from cudalock.resolve.pip.conflict_findings import uninstallable
from cudalock.resolve.pip.dependency_reader import as_requirement
from cudalock.resolve.record import variables
from cudalock.resolve.solved import Solved
from cudalock.rules import linkage


def unmet_declarations(solved: Solved) -> dict[str, bool]:
    """Return the declared dependencies that the lock does not meet, and that pip would restore.

    Each comes with whether conda supplies that library instead.
    """
    solution, applies, spec = solved.solution, solved.finder.applies, solved.context.spec
    # Only these can make a solution depart from what its packages declare.
    is_scoped = spec.scoped_overrides or spec.scoped_exclusions
    if not (spec.overrides or spec.exclude or is_scoped or solved.prefix):
        return {}
    unmet = {}
    for name, candidate in solution.candidates.items():
        extras = solved.extras(name)
        for parsed in solved.provider.metadata(candidate).requirements(extras):
            if not any(applies(parsed, extra) for extra in ("", *extras)):
                continue
            locked = solution.candidates.get(canonicalize_name(parsed.name))
            if locked and parsed.specifier.contains(locked.version, prereleases=True):
                continue
            # An extra is not recorded in the environment, but its asker's metadata is.
            if applies(parsed) or any(r.by and r.extras for r in solution.requirements[name]):
                reader, wanted = solved.provider.dependency_reader, as_requirement(parsed)
                is_served = reader.is_served_by_conda(candidate, wanted)
                unmet[f"{name}'s {parsed.name}{parsed.specifier}"] = is_served
    return unmet


def lock_findings(attempt: Attempt) -> list[Finding]:
    solved = attempt.solved
    found = list(attempt.findings)
    if solved.prefix:
        found += solved.prefix.unchecked()
    found += [
        *variables.unset_on_windows(solved.inventory),
        *about_files(solved),
        *_escapes(solved),
        *_unlisted_frameworks(solved),
        *_stub_sources(solved),
        *_from_the_system(solved),
    ]
    if solved.prefix:
        found += solved.prefix.cpu_variants()
    declarations = unmet_declarations(solved)
    if unmet := [text for text, is_served in declarations.items() if not is_served]:
        found.append(warning(Code.UNMET_DEPENDENCY, "declared", required=unmet))
    if served := [text for text, is_served in declarations.items() if is_served]:
        found.append(note(Code.UNMET_DEPENDENCY, "served-by-conda", required=served))
    return solved.context.policy.applied(found)


def about_files(solved: Solved) -> Iterator[Finding]:
    files = {each.name: each.file for each in solved.wheels if each.file}
    direct = {each.name for each in solved.wheels if each.url}
    undated = [name for name, file in files.items() if file.uploaded is None and name not in direct]
    if solved.prefix:
        undated += [record.name for record in solved.prefix.records if not record.is_dated]
    if undated and solved.context.spec.exclude_newer:
        yield warning(Code.UNCHECKED, "undated", names=undated)
    for name in [n for n, file in files.items() if not file.is_wheel and n not in direct]:
        release = next(
            r for r in solved.finder.releases(name, solved.release) if r.file == files[name]
        )
        if release.is_compiled:
            cause = uninstallable(solved.finder, name, release)
            values = {"component": cause.component, "required": cause.required, "cause": cause}
            yield warning(Code.SOURCE_BUILD, "compiled", package=name, **values)
    for name, file in files.items():
        if file.yanked:
            yield warning(Code.YANKED, "pinned", package=name, found=file.name)
        if unfit := solved.provider.pure_wheels.get(file.url):
            yield warning(Code.CPU_BUILD, "pure-wheel", package=name, found=file.name, cause=unfit)


def _stub_sources(solved: Solved) -> Iterator[Finding]:
    for each in (each for each in solved.wheels if each.needs_build):
        builders = (
            re.split(r"[^\w.-]", t)[0] for t in solved.provider.metadata(each).build_requires
        )
        if not set(map(canonicalize_name, builders)).isdisjoint(conventions().stub_builders):
            yield error(Code.STUB_PACKAGE, "downloads", package=each.name, found=each.version)


def system_libraries(solved: Solved) -> dict[Package, list[str]]:
    """Return the sonames that each wheel needs and that no package here is seen to have."""
    found = defaultdict(list)
    # What a source build will hold is not known, so beside one only the usual ones are sure.
    has_builds = any(each.needs_build for each in solved.wheels)
    for package, soname in linkage.system_libraries(solved.inventory):
        if package.ecosystem == "pypi" and (debian_package(soname) or not has_builds):
            found[package].append(soname)
    return found


def _from_the_system(solved: Solved) -> Iterator[Finding]:
    for package, sonames in system_libraries(solved).items():
        debian = dict.fromkeys(filter(None, map(debian_package, sonames)))
        about = {"package": package, "required": dict.fromkeys(sonames), "debian": debian}
        yield note(Code.SYSTEM_LIBRARY, "needed", **about)


def _escapes(solved: Solved) -> Iterator[Finding]:
    """Warn of each release that fits only because it predates its package's bounds."""
    needs = dict(escapes.without_cuda(solved)) | solved.provider.escapes
    for each in solved.wheels:
        if need := needs.get(each):
            about = {"package": each.name, "found": each.version, "asked": need}
            yield warning(Code.HELD_BACK, "predates-bound", **about)


def _unlisted_frameworks(solved: Solved) -> Iterator[Finding]:
    provider, context = solved.provider, solved.context
    if context.spec.cuda == CPU:
        return
    for each in provider.dependency_reader.listed_packages():
        is_framework = context.catalog.framework_of(each.name)
        if is_framework and provider.filter.gpu_framework(each.name, each.extras) is None:
            yield note(Code.CPU_BUILD, "under-packages", package=each.name)
