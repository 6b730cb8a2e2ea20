"""This module says why the wheels have no solution."""

from collections.abc import Sequence

from msgspec.structs import replace

from cudalock.findings import Code, Finding, error, phrase
from cudalock.indexes.pypi.interpreter import wheel_platforms
from cudalock.indexes.pypi.versions import ProjectRelease, file_version
from cudalock.manifests.schema import ToolkitRelease
from cudalock.resolve.pip import other_index
from cudalock.resolve.pip.dependency_reader import described
from cudalock.resolve.pip.finder import PackageFinder
from cudalock.resolve.pip.provider import WheelProvider
from cudalock.resolve.solver.model import Conflict, Requirement, combined
from cudalock.rules.framework_builds import OTHER_CUDA

_MOST_CONFLICTS = 2
_MOST_SIDES = 4
_VERSIONS_SHOWN = 4


def explain(provider: WheelProvider, conflict: Conflict) -> list[Finding]:
    """Name the requirements of the newest releases, which the solver tried first."""
    by_name: dict[str, list[Requirement]] = {}
    for requirement in conflict.requirements:
        by_name.setdefault(requirement.name, []).append(requirement)
    groups = list(by_name.values())
    # The other names only narrowed the choice that led to a clash.
    clashing = [group for group in groups if _is_a_clash(provider, group)] or groups
    findings = [_conflict(provider, group) for group in clashing[:_MOST_CONFLICTS]]
    entries = tuple(dict.fromkeys(root.name for root in conflict.roots))
    named = {name for group in clashing[:_MOST_CONFLICTS] for r in group for name in (r.name, r.by)}
    if unnamed := [str(root) for root in conflict.roots if root.name not in named]:
        message = phrase("through-entries", finding=findings[-1], entries=unnamed)
        findings[-1] = replace(findings[-1], message=message)
    findings = [
        replace(f, required_by=tuple(dict.fromkeys(f.required_by + entries))) for f in findings
    ]
    if (
        findings[0].code in (Code.CPU_BUILD, Code.CUDA_BUILD, *OTHER_CUDA)
        and provider.context.spec.cuda
    ):
        name, wanted = clashing[0][0].name, combined(clashing[0])
        findings += other_index.only_build(provider.context, name, wanted, [provider.release])
    return findings


def _is_a_clash(provider: WheelProvider, requirements: Sequence[Requirement]) -> bool:
    return next(provider.candidates(requirements[0].name, requirements), None) is None


def _conflict(provider: WheelProvider, requirements: list[Requirement]) -> Finding:
    name = requirements[0].name
    telling = [r for r in requirements if r.by != name and r.specifier] or requirements[:1]
    about = {
        "package": next((each.by for each in reversed(telling) if each.by), name),
        "required": f"{name}{combined(telling)}",
        "required_by": [each.by or name for each in telling],
        "component": provider.context.catalog.wheel_component(name),
        "asked": [described(each) for each in telling[:_MOST_SIDES]],
    }
    if provider.prefix and (installed := provider.prefix.distributions.get(name)):
        return error(
            Code.UNSATISFIABLE, "conda-has-only", name=name, found=installed.version, **about
        )
    is_empty = combined(requirements).is_unsatisfiable()
    if not is_empty and (cause := _why_not(provider, requirements)):
        finding = error(Code.UNSATISFIABLE, "because", cause=cause, fix=cause.fix, **about)
        # A part of the machine is what is required there, and not a version of the package.
        required = cause.required if cause.component == "glibc" else finding.required
        details = {"component": cause.component, "required": required, "found": cause.found}
        return replace(finding, code=cause.code, **details)
    is_undeclared = about["component"] and any(each.reason for each in requirements)
    return error(
        Code.MISSING_LIBRARY if is_undeclared else Code.UNSATISFIABLE, "no-version", **about
    )


def _why_not(provider: WheelProvider, requirements: Sequence[Requirement]) -> Finding | None:
    """Say why no version of the package can meet the requirements, or return None if one can."""
    name = requirements[0].name
    if rejection := provider.filter.name_rejection(name):
        return rejection
    rejections: list[Finding] = []
    for release in provider.filter.matching(name, requirements):
        if (rejection := provider.rejection(name, release, requirements)) is None:
            # The search does not go on to releases that are only unrejected because they are old.
            if rejections and _is_a_clash(provider, requirements):
                break
            return None
        if rejection.code == Code.UNKNOWN_METADATA:
            return rejection
        rejections.append(rejection)
    if not rejections:
        return absence(provider.finder, provider.release, requirements)
    return min(rejections, key=lambda finding: finding.code in OTHER_CUDA)


def absence(
    finder: PackageFinder, toolkit: ToolkitRelease | None, requirements: Sequence[Requirement]
) -> Finding:
    """Say why the index has no file at all for the requirements."""
    name, wanted = requirements[0].name, combined(requirements)
    listed = finder.releases(name, toolkit)
    if odd := next((r.left_out for r in listed if r.version in wanted and r.left_out), None):
        return error(Code.UNSATISFIABLE, "left-out", package=name, file=odd[0])
    releases = [release for release in listed if release.files]
    if matching := list(wanted.filter(releases, key=lambda release: release.version)):
        return uninstallable(finder, name, matching[0])
    versions = filter(None, (file_version(name, file) for file in finder.page(name).files))
    if later := [version for version in versions if version in wanted]:
        return error(Code.UNSATISFIABLE, "too-new", package=name, found=min(later))
    if releases:
        final = [each.version for each in releases if not each.version.is_prerelease]
        shown, oldest = final[:_VERSIONS_SHOWN], final[_VERSIONS_SHOWN:][-1:]
        found = shown or releases[0].version
        return error(Code.UNSATISFIABLE, "other-versions", package=name, found=found, oldest=oldest)
    if component := finder.catalog.wheel_component(name):
        return error(Code.UNSATISFIABLE, "no-library-wheel", package=name, component=component)
    return error(Code.UNSATISFIABLE, "no-project", package=name)


def uninstallable(finder: PackageFinder, name: str, release: ProjectRelease) -> Finding:
    """Say why the target can install none of this version's wheels."""
    target, about = finder.target, {"package": name, "version": release.version}
    here = [f for f in release.files if f.is_wheel and target.platform in wheel_platforms(f.name)]
    limits = {file.requires_python for file in release.files}
    if release.file and release.file.yanked:
        return error(Code.NO_WHEEL, "yanked", **about)
    if not any(map(finder.interpreter.accepts, limits)):
        return error(Code.NO_WHEEL, "requires-python", required=min(limits), **about)
    if not here:
        return error(Code.NO_WHEEL, "platform", required=target.platform, **about)
    if glibc := finder.newer_glibc(release):
        values = {"component": "glibc", "required": glibc, "found": target.glibc}
        is_assumed = finder.is_glibc_assumed
        return error(Code.NO_WHEEL, "assumed-glibc" if is_assumed else "glibc", **values, **about)
    pythons = finder.wheel_pythons(release)
    return error(Code.NO_WHEEL, "python", required=target.python, found=pythons, **about)
