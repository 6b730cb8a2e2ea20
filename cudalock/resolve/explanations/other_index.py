"""This module tells a spec what a variant index has for it, from the manifests alone."""

from collections.abc import Iterable, Iterator

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.findings import Code, Finding, error, note
from cudalock.manifests.schema import IndexBuilds, ToolkitRelease
from cudalock.model import series_of
from cudalock.resolve.context import Context
from cudalock.resolve.pip.finder import PackageFinder, variant_of
from cudalock.rules import machine


def _could_use_it(context: Context, name: str) -> bool:
    spec = context.spec
    is_there = any(row.package == name for row in context.catalog.pytorch_index.builds)
    # Its wheels bring their own libraries too, so they are no way round a duplicate.
    from_conda = any(map(context.catalog.conda_components, context.conda_names))
    return is_there and spec.source == "pip" and not (spec.pytorch_index or from_conda)


def _fitting(
    context: Context, name: str, specifier: SpecifierSet, releases: Iterable[ToolkitRelease | None]
) -> Iterator[IndexBuilds]:
    catalog, target = context.catalog, context.spec.target
    by_variant = {variant_of(release): release for release in releases if release}
    # The rows give no date and no glibc, so the same release on the default index stands in.
    released = {each.version: each for each in PackageFinder(context, target).releases(name, None)}
    for row in catalog.pytorch_index.builds:
        release = by_variant.get(row.variant)
        if (
            row.package != name
            or release is None
            or f"{row.version}+{row.variant}" not in specifier
        ):
            continue
        if not ((each := released.get(Version(row.version))) and each.has_wheel):
            continue
        if row.pythons and series_of(target.python) not in row.pythons:
            continue
        misfits = machine.fit(catalog, release, target, row.as_build(target.platform))
        if row.is_for(target.platform) and not context.policy.errors(misfits):
            yield row


def _is_unsure(context: Context, row: IndexBuilds) -> bool:
    target = context.spec.target
    return bool(target.gpus) and not row.as_build(target.platform).cubins


def _newest(rows: Iterable[IndexBuilds]) -> IndexBuilds | None:
    return max(rows, key=lambda row: (Version(row.version), row.variant), default=None)


def only_build(
    context: Context, name: str, specifier: SpecifierSet, releases: list[ToolkitRelease | None]
) -> Iterator[Finding]:
    """For a package of which the enabled indexes have nothing that fits."""
    if not _could_use_it(context, name):
        return
    if releases == [None]:
        yield error(Code.MISSING_INDEX, "cpu-builds", package=name)
    elif row := _newest(_fitting(context, name, specifier, releases)):
        kind, found = _is_unsure(context, row), f"{row.version}+{row.variant}"
        yield error(
            Code.MISSING_INDEX, "may-fit" if kind else "would-fit", package=name, found=found
        )


def newer_build(
    context: Context,
    name: str,
    specifier: SpecifierSet,
    locked: Version,
    releases: list[ToolkitRelease | None],
) -> Iterator[Finding]:
    newer = _fitting(context, name, specifier & f">{locked.public}", releases)
    rows = (row for row in newer if not _is_unsure(context, row))
    if _could_use_it(context, name) and (row := _newest(rows)):
        yield note(Code.MISSING_INDEX, "newer", package=name, found=f"{row.version}+{row.variant}")
