"""This module says, in CUDA terms, why a search found no toolkit release."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.findings import Code, Finding, error, note, phrase
from cudalock.model import CPU, numbers, series_of
from cudalock.resolve.context import Context, NotOnChannels
from cudalock.resolve.pip import other_index
from cudalock.resolve.search import Search
from cudalock.rules.framework_builds import OTHER_CUDA
from cudalock.spec.model import Listed

_MOST_FINDINGS = 3
_MOST_SERIES = 6


def explain(search: Search) -> list[Finding]:
    if search.verdict:
        return list(search.verdict.findings)
    if not search.scope:
        return [_no_release(search.context)]
    fits = {entry: search.series(entry, search.scope) for entry in search.context.spec.framework}
    if homeless := [entry for entry, series in fits.items() if not series]:
        return list(_no_build(search, homeless[0]))
    if not search.failures:
        return list(_no_shared_release(search, fits))
    return _failures(search)


def _failures(search: Search) -> list[Finding]:
    """Report the most promising release that got further than "this is for another CUDA"."""
    further = {r: e for r, e in search.failures.items() if not isinstance(e, NotOnChannels)}
    failures = {release: each.findings for release, each in (further or search.failures).items()}
    for findings in failures.values():
        if findings[0].code not in OTHER_CUDA or len(failures) == 1:
            return list(findings[:_MOST_FINDINGS])
    # Each release was ruled out by some package. The rarest rejections mark where others fit.
    groups: dict[tuple[str, ...], list[str]] = {}
    for release, (first, *_) in failures.items():
        groups.setdefault((first.package, first.required), []).append(release)
    shown = []
    for releases in sorted(groups.values(), key=len)[:2]:
        first, *rest = failures[releases[0]]
        message = phrase("with-cuda", series=_span(set(map(series_of, releases))), finding=first)
        shown += [replace(first, message=message), *rest]
    return shown[:_MOST_FINDINGS]


def _no_release(context: Context) -> Finding:
    """Only entries of conda-packages can rule every release out."""
    from cudalock.resolve.conda.record_filter import RecordFilter

    releases = context.catalog.releases_within(context.spec.cuda or "")
    entries = [text for r in releases for text in RecordFilter(context, r).excluding_entries()]
    return error(
        Code.RELEASE_SKEW, "no-release", cuda=context.spec.cuda, required=dict.fromkeys(entries)
    )


def _no_build(search: Search, entry: Listed) -> Iterator[Finding]:
    context, spec, scope = search.context, search.context.spec, search.scope
    causes = (finding for _, finding in search.backend.rejections(entry, scope))
    cause = min(causes, key=lambda finding: finding.code in OTHER_CUDA)
    within = spec.cuda or _span({release.series for release in scope if release})
    elsewhere = search.series(entry, context.catalog.releases) if spec.cuda != CPU else {}
    if cause.code not in OTHER_CUDA or not elsewhere:
        yield cause
    if cause.code == Code.CPU_BUILD:
        yield from _last_gpu_build(search, entry)
    if elsewhere:
        yield error(
            Code.UNSATISFIABLE,
            "no-build" if cause.code in OTHER_CUDA else "no-usable-build",
            package=entry,
            required=within,
            found=_builds(elsewhere, within),
            target=spec.target,
        )
    yield from other_index.only_build(context, entry.name, SpecifierSet(entry.specifier), scope)


def _last_gpu_build(search: Search, entry: Listed) -> Iterator[Finding]:
    """The Python of the spec may be too new for it, so the manifests are asked, not the index."""
    catalog, platform = search.context.catalog, search.context.spec.target.platform
    known = catalog.builds_of(catalog.frameworks[entry.name], platform)
    builds = sorted((b for b in known if b.index == "pypi"), key=lambda b: Version(b.version))
    with_cuda = [build for build in builds if build.major]
    if search.backend.ecosystem == "pypi" and with_cuda and not builds[-1].major:
        yield note(Code.CPU_BUILD, "last-gpu-build", package=entry, build=with_cuda[-1])


def _no_shared_release(search: Search, fits: dict[Listed, dict[str, Version]]) -> Iterator[Finding]:
    context, scope = search.context, search.scope
    releases = {e: [r for r in scope if r and search.newest(e, r)] for e in fits}
    # Builds can share a series and still pin different releases of it.
    share_a_series = set.intersection(*map(set, fits.values()))
    sides = [
        phrase(
            "goes-with",
            entry=e,
            cuda=_span({r.version if share_a_series else r.series for r in own}),
        )
        for e, own in releases.items()
    ]
    yield error(Code.UNSATISFIABLE, "no-shared-release", sides=sides, required_by=list(fits))
    for entry in fits:
        rest = [r for r in scope if all(r in own for e, own in releases.items() if e != entry)]
        yield from other_index.only_build(context, entry.name, SpecifierSet(entry.specifier), rest)


def _span(versions: Iterable[str]) -> str:
    ordered = sorted(versions, key=numbers)
    if len(ordered) > _MOST_SERIES:
        return f"{ordered[0]} to {ordered[-1]}"
    return ", ".join(ordered)


def distance(series: str, wanted: str) -> tuple[int, int, int]:
    """Sort series nearest first or, where there is no minor to be near, newest first."""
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
