"""Saying, in CUDA terms, why a search found no release."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.findings import Code, Finding
from cudalock.manifests.schema import ToolkitRelease
from cudalock.model import CPU, numbers, series_of
from cudalock.resolve.explanations import conflicts, other_index
from cudalock.resolve.pip.requirements import framework_need
from cudalock.resolve.search import Search
from cudalock.rules.builds import OTHER_CUDA
from cudalock.spec import Listed

_MOST_FINDINGS = 3
_MOST_SERIES = 6


def explain(search: Search) -> list[Finding]:
    spec, scope = search.context.spec, search.scope()
    if not scope:
        return [_no_release(search)]
    fits = {entry: search.series(entry, scope) for entry in spec.framework}
    if homeless := [entry for entry, series in fits.items() if not series]:
        return list(_no_build(search, homeless[0], scope))
    if not search.failures:
        return list(_no_shared_release(search, fits))
    return _failures(search)


def _failures(search: Search) -> list[Finding]:
    """Those of the most promising release that got further than "this is for another CUDA"."""
    for findings in search.failures.values():
        if findings[0].code not in OTHER_CUDA or len(search.failures) == 1:
            return list(findings[:_MOST_FINDINGS])
    # Each release was ruled out by some package. The rarest objections mark where others fit.
    groups: dict[str, list[str]] = {}
    for release, findings in search.failures.items():
        groups.setdefault(findings[0].message.partition(";")[0], []).append(release)
    shown = []
    for releases in sorted(groups.values(), key=len)[:2]:
        first, *rest = search.failures[releases[0]]
        within = _span(set(map(series_of, releases)))
        shown += [replace(first, message=f"with CUDA {within}: {first.message}"), *rest]
    return shown[:_MOST_FINDINGS]


def _no_release(search: Search) -> Finding:
    from cudalock.resolve.conda.candidate_filter import CondaScreen

    context, spec = search.context, search.context.spec
    sides = [CondaScreen(context, r) for r in context.catalog.releases_within(spec.cuda or "")]
    named = dict.fromkeys(text for side in sides for text in side.listed_misfits())
    within = f"CUDA {spec.cuda}" if spec.cuda else "CUDA"
    message = f"no release of {within} has {' and '.join(named)}, from conda-packages"
    fix = "Leave CUDA libraries unpinned; `cudalock toolkit VERSION` shows a release's versions."
    return Finding(Code.RELEASE_SKEW, "error", message, fix)


def _no_build(
    search: Search, entry: Listed, scope: list[ToolkitRelease | None]
) -> Iterator[Finding]:
    context, spec = search.context, search.context.spec
    causes = _conda_causes if spec.source == "conda" else _wheel_causes
    cause = min(causes(search, entry, scope), key=lambda finding: finding.code in OTHER_CUDA)
    within = spec.cuda or _span({release.series for release in scope if release})
    elsewhere = search.series(entry, list(context.catalog.releases)) if spec.cuda != CPU else {}
    if cause.code not in OTHER_CUDA or not elsewhere:
        yield cause
    if elsewhere:
        kind = "build" if cause.code in OTHER_CUDA else "usable build"
        message = (
            f"{entry} has no {kind} for CUDA {within} on Python {spec.target.python}, "
            f"{spec.target.platform}. It has: {_builds(elsewhere, within)}"
        )
        yield Finding(Code.UNSATISFIABLE, "error", message, package=entry.name)
    yield from other_index.only_build(context, entry.name, SpecifierSet(entry.specifier), scope)


def _wheel_causes(
    search: Search, entry: Listed, scope: list[ToolkitRelease | None]
) -> Iterator[Finding]:
    """Objections to the newest versions come first."""
    framework = search.context.catalog.frameworks[entry.name]
    found: list[tuple[Version, Finding]] = []
    absent = []
    for release in scope:
        if release and not search.has_major(entry, release):
            message = f"{entry} has no build for CUDA {release.major}"
            absent.append(Finding(Code.MIXED_CUDA_MAJORS, "error", message, package=entry.name))
            continue
        screen, need = search.screen(release), framework_need(framework, entry, release)
        offers = screen.matching(need.name, [need])
        if not offers:
            absent.append(conflicts.absence(screen, need.name, [need]))
        found += [(o.version, why) for o in offers if (why := screen.objection(need.name, o))]
    found.sort(key=lambda pair: pair[0], reverse=True)
    yield from (finding for _, finding in found)
    if not found:
        yield from sorted(absent, key=lambda finding: finding.code != Code.NO_WHEEL)


def _conda_causes(
    search: Search, entry: Listed, scope: list[ToolkitRelease | None]
) -> Iterator[Finding]:
    from cudalock.resolve.conda.candidate_filter import CondaScreen

    context = search.context
    found = [pair for r in scope for pair in CondaScreen(context, r).objections_to(entry)]
    # Where there are CUDA builds, the CPU builds beside them explain nothing.
    found = [pair for pair in found if pair[1].code != Code.CPU_BUILD] or found
    yield from (finding for _, finding in sorted(found, key=lambda pair: pair[0], reverse=True))
    if not found:
        yield CondaScreen(context, scope[0]).absence(entry)


def _no_shared_release(search: Search, fits: dict[Listed, dict[str, Version]]) -> Iterator[Finding]:
    context, scope = search.context, search.scope()
    releases = {e: [r for r in scope if r and search.ceiling(e, r)] for e in fits}
    # Builds can share a series and still pin different releases of it.
    share_a_series = set.intersection(*map(set, fits.values()))
    sides = [
        f"{entry} goes with CUDA {_span({r.version if share_a_series else r.series for r in own})}"
        for entry, own in releases.items()
    ]
    message = f"the frameworks share no toolkit release: {'; '.join(sides)}"
    yield Finding(Code.UNSATISFIABLE, "error", message)
    for entry in fits:
        rest = [r for r in scope if all(r in own for e, own in releases.items() if e != entry)]
        yield from other_index.only_build(context, entry.name, SpecifierSet(entry.specifier), rest)


def _span(versions: Iterable[str]) -> str:
    ordered = sorted(versions, key=numbers)
    if len(ordered) > _MOST_SERIES:
        return f"{ordered[0]} to {ordered[-1]}"
    return ", ".join(ordered)


def distance(series: str, wanted: str) -> tuple[int, int, int]:
    """Sorts series nearest first; without a minor to be near, newest first."""
    (major, minor), (wanted_major, *rest) = numbers(series)[:2], numbers(wanted)
    if major != wanted_major or not rest:
        return abs(major - wanted_major), minor if major > wanted_major else -minor, 0
    return 0, abs(minor - rest[0]), -minor


def _builds(newest: dict[str, Version], wanted: str) -> str:
    nearest = sorted(newest, key=lambda series: distance(series, wanted))[:_MOST_SERIES]
    by_version: dict[Version, list[str]] = {}
    for series in sorted(nearest, key=numbers):
        by_version.setdefault(newest[series], []).append(series)
    return "; ".join(f"{version} for {', '.join(series)}" for version, series in by_version.items())
