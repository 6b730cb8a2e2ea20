"""This module asks the judge about each known release of a provider, and makes a range of it."""

from collections.abc import Collection, Iterable, Mapping

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.linking import judge
from cudalock.linking.export_rows import exports_of
from cudalock.linking.facts import Needs, Part
from cudalock.linking.judge import FrameworkSupplier, LinkFault, Providers, Supplier
from cudalock.linking.library_rows import links_of
from cudalock.linking.machine import Machine
from cudalock.manifests import link_names

_MOST_EXCLUDED = 4


def as_range(verdicts: Mapping[str, bool], isolated: Collection[str] = ()) -> SpecifierSet:
    """Turn verdicts on known versions into a range. Beyond a bad end, all are taken to be bad.

    An `isolated` version was read on its own, and says nothing of the unread ones before it.
    """
    good = sorted(Version(version) for version, works in verdicts.items() if works)
    bad = sorted(Version(version) for version, works in verdicts.items() if not works)
    if not good:
        run = [each for each in bad if str(each) not in isolated]
        if len(run) <= _MOST_EXCLUDED:
            return SpecifierSet(",".join(f"!={each}" for each in bad))
        later = (f"!={each}" for each in bad if each > run[-1])
        return SpecifierSet(",".join((f">{run[-1]}", *later)))
    clauses = [f"!={each}" for each in bad if good[0] < each < good[-1]]
    if bad and bad[0] < good[0]:
        clauses.append(f">={good[0]}")
    if too_new := [each for each in bad if each > good[-1]]:
        clauses.append(f"<{too_new[0]}")
    return SpecifierSet(",".join(clauses))


def framework_verdicts(
    parts: Iterable[Part], framework: str, machine: Machine, *, any_abi: bool, is_open: bool = True
) -> dict[str, bool]:
    """Say of each known version of the framework whether the parts link with PyPI's wheel of it.

    With `any_abi`, the build may be another. With `is_open`, libraries that the parts link besides
    are not chosen yet.
    """
    known = exports_of(machine.catalog).releases(framework, machine.target.platform)
    working = set(known)
    for part in parts:
        if not part.is_optional:
            linking = (_linking(n, framework, machine, any_abi, is_open) for n in part.alternatives)
            working &= set().union(*linking)
    return {version: version in working for version in known}


def _linking(
    needs: Needs, framework: str, machine: Machine, any_abi: bool, is_open: bool
) -> set[str]:
    """The answer is kept, since most releases of a package import what the one before did."""
    catalog, platform = machine.catalog, machine.target.platform
    known = exports_of(catalog).releases(framework, platform)
    if framework not in needs.frameworks:
        return set(known)
    asked = needs.imports.get(framework), needs.sonames, any_abi, is_open
    key = _linking, framework, platform, asked, exports_of(catalog).edition
    if key not in catalog.derived:
        versions = set()
        for version, symbols in known.items():
            supplier = Supplier("pypi", framework, version)
            provider = FrameworkSupplier(supplier, [symbols], is_stand_in=any_abi)
            providers = Providers({framework: provider}, is_open=is_open)
            if not any(judge.unmet_by_framework(needs, framework, providers, machine)):
                versions.add(version)
        catalog.derived[key] = versions
    found: set[str] = catalog.derived[key]
    return found


def library_range(needs: Needs, wheel: str, machine: Machine) -> SpecifierSet:
    """Return the versions of one of NVIDIA's wheels that have the sonames and symbols needed."""
    catalog, platform = machine.catalog, machine.target.platform
    component = catalog.wheel_component(wheel)
    assert component is not None
    sonames = [s for s in needs.cuda_sonames if link_names.component_of(s) == component.name]
    key = library_range, wheel, platform, *((s, needs.imports.get(s)) for s in sonames)
    if key not in catalog.derived:
        verdicts = {}
        for version, facts in links_of(catalog).releases(wheel, platform):
            if facts.exports:
                suppliers = [Supplier("pypi", wheel, version, facts)]
                libraries = dict.fromkeys(map(link_names.stem, sonames), suppliers)
                providers = Providers(components={component.name: suppliers}, libraries=libraries)
                verdicts[version] = _has_all(needs, sonames, providers)
        # If no known version will do, one that the manifests lack may.
        catalog.derived[key] = as_range(verdicts) if any(verdicts.values()) else SpecifierSet()
    found: SpecifierSet = catalog.derived[key]
    return found


def _has_all(needs: Needs, sonames: Iterable[str], providers: Providers) -> bool:
    errors = (
        e for soname in sonames for e in judge.unmet_by_cuda_library(needs, soname, providers)
    )
    return all(error.fault == LinkFault.UNVERSIONED for error in errors)
