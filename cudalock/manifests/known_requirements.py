"""This module lists the requirements that the manifests know a release to have, undeclared.

A new kind of shipped evidence is added here, and the search and every check then honour it.
"""

from collections.abc import Iterator
from fnmatch import fnmatch

from cudalock.findings import phrase
from cudalock.implied import ImpliedRequirement, Strength
from cudalock.manifests import compilers
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.proofs import requirements_from_proofs
from cudalock.model import numbers


def known_requirements(
    catalog: Catalog, package: str, version: str, platform: str, *, is_rebuilt: bool = False
) -> Iterator[ImpliedRequirement]:
    """Yield them, strongest first. A rebuilt package has only those of its Python code."""
    if not is_rebuilt:
        yield from _curated(catalog, package, version, platform, conda_build="")
    yield from requirements_from_proofs(catalog, package, version, platform)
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
    if row and row.linker:
        yield ImpliedRequirement(
            package=package,
            name=catalog.components["nvjitlink"].wheel_name(numbers(row.linker)[0]),
            specifier=f">={row.linker}",
            source="compiler",
            evidence=phrase("links-lto-ir", part=part),
            strength=Strength.LIKELY,
        )
