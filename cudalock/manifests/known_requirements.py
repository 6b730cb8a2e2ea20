"""This module lists the requirements that the manifests know a release to have, undeclared.

A new kind of shipped evidence is added here, and the search and every check then honour it.
"""

from collections.abc import Iterator
from fnmatch import fnmatch

from cudalock.findings import phrase
from cudalock.implied import ImpliedRequirement, Strength
from cudalock.manifests import compilers
from cudalock.manifests.bounds import error_line, failures_of
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.extensions import conventions
from cudalock.model import numbers, series_of


def known_requirements(
    catalog: Catalog, package: str, version: str, platform: str, *, is_rebuilt: bool = False
) -> Iterator[ImpliedRequirement]:
    """Yield them, strongest first. A rebuilt package has only those of its Python code."""
    if not is_rebuilt:
        yield from _curated(catalog, package, version, platform, conda_build="")
    yield from _measured(catalog, package, version)
    if not is_rebuilt:
        yield from _of_lto_ir(catalog, package, version)


def of_conda_build(
    catalog: Catalog, package: str, version: str, platform: str, build: str
) -> list[ImpliedRequirement]:
    """Return those that a conda build has and its wheel does not."""
    return list(_curated(catalog, package, version, platform, build))


def _curated(
    catalog: Catalog, package: str, version: str, platform: str, conda_build: str
) -> Iterator[ImpliedRequirement]:
    for limit in catalog.limits(package, version, platform):
        # An empty pattern matches only the empty build of a wheel.
        if limit.requires and fnmatch(conda_build, limit.conda_build):
            name, specifier = limit.bound
            yield ImpliedRequirement(
                package=package,
                versions=limit.versions,
                name=name,
                specifier=specifier,
                source="manifest",
                evidence=phrase("undeclared"),
            )


def _of_lto_ir(catalog: Catalog, package: str, version: str) -> Iterator[ImpliedRequirement]:
    """Only a part of the package is lost without its linker, so a breach is a warning."""
    part = compilers.conventions().with_lto_ir.get(package)
    if part is None:
        return
    row = compilers.row_of(catalog, package, version)
    if compilers.is_newer_than_rows(catalog, package, version):
        row = compilers.rows_of(catalog, package)[-1]
    if row:
        yield ImpliedRequirement(
            package=package,
            name=catalog.components["nvjitlink"].wheel_name(numbers(row.linker)[0]),
            specifier=f">={row.linker}",
            source="compiler",
            evidence=phrase("links-lto-ir", part=part),
            strength=Strength.LIKELY,
        )


def _measured(catalog: Catalog, package: str, version: str) -> Iterator[ImpliedRequirement]:
    """An import that was seen to fail is certain to. On an older framework it is only likely to."""
    for row in failures_of(catalog, package, version):
        ranges = {Strength.LIKELY: f">{row.framework_version}"}
        if package not in conventions().several_back_ends:
            ranges[Strength.CERTAIN] = f"!={series_of(row.framework_version)}.*"
        for strength in sorted(ranges, reverse=True):
            yield ImpliedRequirement(
                package=package,
                versions=f">={row.fails}",
                name=row.framework,
                specifier=ranges[strength],
                source="proof",
                evidence=phrase("seen-to-fail", row=row, line=error_line(row)),
                strength=strength,
                last_without=row.newest,
            )
