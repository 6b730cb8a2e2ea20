"""This module tells a spec what a variant index has for it, from the manifests alone."""

from collections.abc import Iterable, Iterator

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.findings import Code, Finding, error, note
from cudalock.manifests.schema import Build, ToolkitRelease, VariantIndex
from cudalock.resolve.context import Context
from cudalock.resolve.pip.finder import PackageFinder
from cudalock.rules import hardware


def _unused_index(context: Context, name: str) -> VariantIndex | None:
    """Return the package's variant index, if the spec could enable it and has not."""
    spec, catalog = context.spec, context.catalog
    row = catalog.variant_index_of(name)
    # Its wheels bring their own libraries too, so they are no way round a duplicate.
    has_conda_cuda = spec.source == "conda" or any(
        map(catalog.conda_components, context.conda_names)
    )
    if row is None or has_conda_cuda or row.name in spec.variant_indexes:
        return None
    return row if catalog.builds_named(name, row.name) else None


def _fitting(
    context: Context,
    builds: Iterable[Build],
    specifier: SpecifierSet,
    releases: Iterable[ToolkitRelease | None],
) -> Iterator[Build]:
    """Yield the builds that would fit one of the releases, newest first."""
    target, finder = context.spec.target, PackageFinder(context, context.spec.target)
    by_series = {release.series: release for release in releases if release}
    own = (b for b in builds if b.platform == target.platform and b.cuda in by_series)
    for build in sorted(own, key=lambda b: (Version(b.version), b.variant), reverse=True):
        if f"{build.version}+{build.variant}" in specifier and build.has_wheel_for(target.python):
            # The rows give no date and no glibc, so the default index's same release stands in.
            usual = (
                r
                for r in finder.releases(build.package, None)
                if r.version == Version(build.version)
            )
            misfits = hardware.fit(context.catalog, by_series[build.cuda], target, build)
            if any(each.has_wheel for each in usual) and not context.policy.errors(misfits):
                yield build


def _is_unsure(context: Context, build: Build) -> bool:
    return bool(context.spec.target.gpus) and not build.cubins


def only_build(
    context: Context, name: str, specifier: SpecifierSet, releases: list[ToolkitRelease | None]
) -> Iterator[Finding]:
    """Name a build of a package of which the enabled indexes have nothing that fits."""
    if not (index := _unused_index(context, name)):
        return
    builds = context.catalog.builds_named(name, index.name)
    if releases == [None]:
        yield error(Code.MISSING_INDEX, "cpu-builds", package=name, index=index)
    elif build := next(_fitting(context, builds, specifier, releases), None):
        about = {"package": name, "index": index, "found": f"{build.version}+{build.variant}"}
        yield error(
            Code.MISSING_INDEX, "may-fit" if _is_unsure(context, build) else "would-fit", **about
        )


def newer_build(
    context: Context, name: str, specifier: SpecifierSet, releases: Iterable[ToolkitRelease | None]
) -> Iterator[Finding]:
    if index := _unused_index(context, name):
        builds = _fitting(
            context, context.catalog.builds_named(name, index.name), specifier, releases
        )
        if build := next((each for each in builds if not _is_unsure(context, each)), None):
            found = f"{build.version}+{build.variant}"
            yield note(Code.MISSING_INDEX, "newer", package=name, index=index, found=found)
