"""proofs.jsonl holds what `cudalock prove` found when it was run over much-used packages."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

from msgspec.structs import replace

from cudalock.implied import ImpliedRequirement, Strength
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import Row
from cudalock.manifests.store import RowTable
from cudalock.model import series_of

_MEASURED_ON = "linux-64"


class ProofRow(Row, frozen=True):
    """This is one run, on a spec with one package, one framework, or one of each."""

    # This is the machine, the framework and the package, as tools/proofs.toml gives them.
    job: str
    # Each is a name and the version that a plain resolve gave.
    subject: tuple[str, ...]
    python: str
    verdict: Literal["works", "mended", "fails"]
    learned: tuple[ImpliedRequirement, ...] = ()
    # It ran with its own pins beside other packages, which could hide an undeclared import.
    is_shared: bool = False
    # Otherwise it is from one statement for the package, run before `prove` existed.
    is_by_prove: bool = True


PROOFS = RowTable("proofs", ProofRow, lambda row: (row.job, row.subject))


@lru_cache(maxsize=2)
def proven_requirements(catalog: Catalog) -> dict[str, list[ImpliedRequirement]]:
    """Return what was learned, as it was measured, by the package that has the requirement."""
    found: dict[str, list[ImpliedRequirement]] = defaultdict(list)
    for row in catalog.store.rows(PROOFS, containing='"learned"'):
        for each in row.learned:
            if each not in found[each.package]:
                found[each.package].append(each)
    return dict(found)


def requirements_from_proofs(
    catalog: Catalog, package: str, version: str, platform: str
) -> Iterator[ImpliedRequirement]:
    """Yield what the release was seen to need, and what its neighbours make likely."""
    for measured in proven_requirements(catalog).get(package, ()):
        for each in _with_neighbours(measured):
            if each.binds(package, version):
                is_as_measured = platform == _MEASURED_ON
                yield each if is_as_measured else _no_stronger(each, Strength.LIKELY)
                if not measured.last_without:
                    break


def _with_neighbours(measured: ImpliedRequirement) -> Iterator[ImpliedRequirement]:
    if measured.last_without:
        # What began to need a newer package goes on needing it. Older ones were not tried.
        later = replace(measured, versions=f">{measured.last_without}")
        failed_beside = series_of(measured.specifier.removeprefix(">"))
        yield replace(later, specifier=f"!={failed_beside}.*")
        yield _no_stronger(later, Strength.LIKELY)
        return
    if measured.installs:
        # `pip freeze` leaves setuptools out, and an index may lack what is added.
        measured = _no_stronger(measured, Strength.PREFERRED)
    yield measured
    series = series_of(measured.versions.removeprefix("=="))
    yield _no_stronger(replace(measured, versions=f"=={series}.*"), Strength.LIKELY)


def _no_stronger(requirement: ImpliedRequirement, strength: Strength) -> ImpliedRequirement:
    return replace(requirement, strength=min(requirement.strength, strength))
