"""Saying why the PyPI solver found no solution."""

import re
from collections.abc import Sequence

from packaging.version import Version

from cudalock.findings import Code, Finding
from cudalock.indexes.pypi.interpreter import wheel_platforms
from cudalock.indexes.pypi.versions import ProjectRelease, file_version
from cudalock.model import numbers
from cudalock.resolve.explanations import other_index
from cudalock.resolve.pip.candidate_filter import Screen
from cudalock.resolve.pip.provider import WheelSource
from cudalock.resolve.pip.solver import MAX_ROUNDS, Need, combined
from cudalock.rules.builds import OTHER_CUDA

_MOST_CONFLICTS = 2
_MOST_SIDES = 4


def describe_need(need: Need) -> str:
    who = f"{need.by} {need.by_version}".strip() or "the spec"
    return f"{who} needs {need}" + (f" ({need.reason})" if need.reason else "")


def explain(source: WheelSource, needs: Sequence[Need]) -> list[Finding]:
    if not needs:
        message = f"gave up after {MAX_ROUNDS} steps of the solver"
        return [Finding(Code.SEARCH_BUDGET, "error", message, "Give the packages lower bounds.")]
    # The solver tried the newest releases first, and they are the ones worth naming.
    sides: dict[str, dict[str, Need]] = {}
    for need in needs:
        sides.setdefault(need.name, {}).setdefault(need.by, need)
    groups = [list(by_parent.values()) for by_parent in sides.values()]
    findings = [_conflict(source, group) for group in groups[:_MOST_CONFLICTS]]
    context, release = source.screen.context, source.screen.release
    if findings[0].code in (Code.CPU_BUILD, Code.CUDA_BUILD, *OTHER_CUDA) and context.spec.cuda:
        wanted = combined(groups[0])
        findings += other_index.only_build(context, groups[0][0].name, wanted, [release])
    return findings


def _conflict(source: WheelSource, needs: list[Need]) -> Finding:
    name = needs[0].name
    telling = [need for need in needs if need.by != name and need.specifier] or needs[:1]
    asked = "; ".join(map(describe_need, telling[:_MOST_SIDES]))
    blamed = next((need.by for need in reversed(telling) if need.by), name)
    if source.prefix and (installed := source.prefix.distributions.get(name)):
        message = f"{asked}; conda can give only {name} {installed.version}"
        return Finding(Code.UNSATISFIABLE, "error", message, package=blamed)
    cause = None if combined(needs).is_unsatisfiable() else why_not(source, name, needs)
    if cause is None:
        is_library = source.screen.context.catalog.wheel_component(name) is not None
        code = (
            Code.MISSING_LIBRARY
            if is_library and any(n.reason for n in needs)
            else Code.UNSATISFIABLE
        )
        return Finding(code, "error", f"{asked}; no version suits all", package=blamed)
    return Finding(cause.code, "error", f"{asked}; {cause.message}", cause.fix, blamed)


def why_not(source: WheelSource, name: str, needs: Sequence[Need]) -> Finding | None:
    """Why no version of the package can meet the needs; None if one can."""
    screen = source.screen
    if objection := screen.name_objection(name):
        return objection
    offers = list(screen.matching(name, needs))
    if not offers:
        return absence(screen, name, needs)
    extras = {extra for need in needs for extra in need.extras}
    objections = []
    for offer in offers:
        if (objection := source.objection(name, offer, extras, needs)) is None:
            return None
        objections.append(objection)
    return min(objections, key=lambda finding: finding.code in OTHER_CUDA)


def absence(screen: Screen, name: str, needs: Sequence[Need]) -> Finding:
    """Why the index has no file at all for the needs."""
    offers = [offer for offer in screen.shelf.offers(name, screen.release) if offer.files]
    wanted = combined(needs)
    matching = list(wanted.filter(offers, key=lambda offer: offer.version))
    if matching:
        return uninstallable(screen, name, matching[0])
    component = screen.context.catalog.wheel_component(name)
    later = [
        v for file in screen.shelf.files(name) if (v := file_version(name, file)) and v in wanted
    ]
    fix = ""
    if later:
        message, fix = f"{name} {min(later)} came out after exclude-newer", "Move that date on."
    elif offers:
        final = [offer.version for offer in offers if not offer.version.is_prerelease]
        message = f"the index has {name} {_sample(final or [offers[0].version])}"
    elif component:
        message = f"there is no {component.title} wheel for that CUDA"
        fix = "Add cudatoolkit and cudnn to conda-packages, or use CUDA 11.7 or later."
    else:
        message, fix = f"the index has no project named {name}", "Check the spelling."
    return Finding(Code.UNSATISFIABLE, "error", message, fix, name)


def _sample(newest_first: list[Version]) -> str:
    shown = ", ".join(map(str, newest_first[:4]))
    return f"{shown} and older ones down to {newest_first[-1]}" if newest_first[4:] else shown


def uninstallable(screen: Screen, name: str, offer: ProjectRelease) -> Finding:
    """Why the target can install none of this version's wheels."""
    interpreter = screen.shelf.interpreter
    target, who = interpreter.target, f"{name} {offer.version}"
    here = [f for f in offer.files if f.is_wheel and target.platform in wheel_platforms(f.name)]
    limits = {file.requires_python for file in offer.files}
    glibcs = [
        min(map(int, found))
        for file in here
        if (found := re.findall(r"manylinux_2_(\d+)", file.name))
        and interpreter.wheel_rank(f"{file.name.rpartition('-')[0]}-{_any_glibc(file.name)}")
        is not None
    ]
    if offer.file and offer.file.yanked:
        message = f"{who} was yanked; only an exact pin takes it"
    elif not any(map(interpreter.accepts, limits)):
        message = f"{who} needs Python {min(limits)}"
    elif not here:
        message = f"{who} has no wheel for {target.platform}"
    elif glibcs and min(glibcs) > numbers(target.glibc)[1]:
        message = f"{who} needs glibc 2.{min(glibcs)}, and the machine has {target.glibc}"
    else:
        minors = sorted({int(m) for file in here for m in re.findall(r"-cp3(\d+)-", file.name)[:1]})
        has = f"; it has them for {', '.join(f'3.{minor}' for minor in minors)}" if minors else ""
        message = f"{who} has no wheel for Python {target.python}{has}"
    return Finding(Code.NO_WHEEL, "error", message, package=name)


def _any_glibc(file_name: str) -> str:
    return "linux_aarch64.whl" if "aarch64" in file_name else "linux_x86_64.whl"
