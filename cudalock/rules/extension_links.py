"""These rules say whether an extension links with the framework and the libraries beside it."""

import dataclasses
import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.classify.extensions import CXX11_ABI
from cudalock.findings import Code, Finding, error, note, phrase, warning
from cudalock.inventory import Inventory, Package
from cudalock.manifests import link_names
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.exports import exports_of
from cudalock.manifests.extensions import Needs, Part, conventions
from cudalock.manifests.links import Library, links_of
from cudalock.model import CPU
from cudalock.rules import abi, extensions, links
from cudalock.rules.link_errors import LinkError
from cudalock.rules.policy import Policy

_MOST_EXCLUDED = 4


def _takes_a_string(symbol: str) -> bool:
    """Tell whether the name differs between libstdc++'s two ABIs."""
    return CXX11_ABI in symbol or "Ss" in symbol


def _framework_symbols(catalog: Catalog, framework: str, needs: Needs) -> list[str]:
    """Another package's library that it links can extend the framework's namespaces."""
    symbols, tables = (
        needs.imports.get(framework, "").split(),
        exports_of(catalog).tables(framework),
    )
    if any(map(is_foreign, needs.sonames)) or framework != catalog.default_framework.name:
        exported = set().union(*(table.exported(symbols) for table in tables))
        return [symbol for symbol in symbols if symbol in exported]
    return symbols


def is_foreign(soname: str) -> bool:
    """Tell whether a library is from neither CUDA, the driver nor a framework."""
    return not (
        link_names.component_of(soname)
        or link_names.is_driver(soname)
        or link_names.host_of(soname)
    )


def as_range(verdicts: Mapping[str, bool], isolated: Collection[str] = ()) -> SpecifierSet:
    """Turn verdicts on known versions into a range. Beyond a bad end, all are taken to be bad.

    An `isolated` version was read on its own, and says nothing of the unread ones before it.
    """
    good = sorted(Version(version) for version, works in verdicts.items() if works)
    bad = sorted(Version(version) for version, works in verdicts.items() if not works)
    if not good:
        run = [each for each in bad if str(each) not in isolated]
        floor = run[-1:] if len(run) > _MOST_EXCLUDED else []
        clauses = [f"!={each}" for each in bad if not floor or each > floor[0]]
        return SpecifierSet(",".join((*(f">{each}" for each in floor), *clauses)))
    clauses = [f"!={each}" for each in bad if good[0] < each < good[-1]]
    clauses += [f">={good[0]}"] if bad and bad[0] < good[0] else []
    clauses += [f"<{each}" for each in bad if each > good[-1]][:1]
    return SpecifierSet(",".join(clauses))


def framework_verdicts(
    catalog: Catalog, parts: Iterable[Part], framework: str, platform: str, *, any_abi: bool = False
) -> dict[str, bool]:
    """Say of each known version of the framework whether the parts link with PyPI's wheel of it.

    With `any_abi`, the build may be another, so symbols that depend on the C++ ABI do not count.
    """
    tables = exports_of(catalog).tables(framework)
    known = [r.version for table in tables for r in table.releases if r.platform == platform]
    working = set(known)
    for part in (part for part in parts if not part.is_optional):
        each = (_linking(catalog, n, framework, platform, any_abi) for n in part.alternatives)
        working &= set().union(*each)
    return {version: version in working for version in known}


def _linking(
    catalog: Catalog, needs: Needs, framework: str, platform: str, any_abi: bool
) -> set[str]:
    """The answer is kept, since most releases of a package import what the one before did."""
    tables = exports_of(catalog).tables(framework)
    imports = needs.imports.get(framework), any(map(is_foreign, needs.sonames))
    key = _linking, framework, platform, any_abi, imports, len(tables)
    if key not in catalog.derived:
        symbols = _framework_symbols(catalog, framework, needs)
        symbols = [each for each in symbols if not (any_abi and _takes_a_string(each))]
        releases = (release for table in tables for release in table.having_all(symbols))
        catalog.derived[key] = {each.version for each in releases if each.platform == platform}
    found: set[str] = catalog.derived[key]
    return found


def library_range(catalog: Catalog, wheel: str, needs: Needs, platform: str) -> SpecifierSet:
    """Return the versions of one of NVIDIA's wheels that have the sonames and symbols needed."""
    known, component = links_of(catalog), catalog.wheel_component(wheel)
    wanted = tuple(
        (soname, needs.imports.get(soname, ""))
        for soname in needs.cuda_sonames
        if component and link_names.component_of(soname) == component.name
        if not soname.endswith(".so")
    )
    key = library_range, wheel, platform, wanted
    if key not in catalog.derived:
        verdicts = {}
        for row in known.rows_named(wheel):
            files = {f.soname: f for f in map(known.manifest.files.__getitem__, row.files.values())}
            if (row.ecosystem, row.platform) == ("pypi", platform) and files:
                verdicts[row.version] = all(
                    soname in files and known.exports(files[soname]).issuperset(symbols.split())
                    for soname, symbols in wanted
                )
        catalog.derived[key] = as_range(verdicts) if any(verdicts.values()) else SpecifierSet()
    found: SpecifierSet = catalog.derived[key]
    return found


def absent_components(inventory: Inventory, needs: Needs) -> dict[str, str]:
    """Return a soname for each component that nothing supplies."""
    if inventory.self_contained and needs.frameworks:
        return {}
    wanted = {link_names.component_of(soname) or "": soname for soname in needs.cuda_sonames}
    return {name: soname for name, soname in wanted.items() if name not in inventory.providers}


def unlinked(inventory: Inventory, policy: Policy, *, complete: bool) -> Iterator[Finding]:
    """Unless the inventory is `complete`, a package that it lacks may be installed anyway."""
    facts = links.known_facts(inventory) if inventory.extensions else {}
    copies = {library.soname: (p, library) for p in facts for library in facts[p]}
    for package, result in extensions.fits(inventory).items():
        for part in (part for part in result.parts if not part.is_optional):
            verdicts = [
                [
                    *_against_frameworks(inventory, package, needs, complete=complete),
                    *_against_libraries(inventory, package, needs, copies, facts),
                    *(_absent(inventory, policy, package, needs) if complete else ()),
                ]
                for needs in part.alternatives
            ]
            best = min(verdicts, key=lambda found: [f.severity for f in found].count("error"))
            yield from map(package.mark, best)


def _absent(
    inventory: Inventory, policy: Policy, package: Package, needs: Needs
) -> Iterator[Finding]:
    absent = absent_components(inventory, needs)
    absent = {
        n: s for n, s in absent.items() if policy.is_exact or n not in inventory.system.components
    }
    about = {
        "package": package,
        "component": next(iter(absent), ""),
        "required": [*absent.values()],
    }
    if absent and (policy.is_exact or inventory.system.is_known):
        yield error(Code.MISSING_LIBRARY, "absent", **about)
    elif absent:
        yield warning(Code.MISSING_LIBRARY, "hoped-for", **about)


def _against_libraries(
    inventory: Inventory,
    package: Package,
    needs: Needs,
    copies: Mapping[str, tuple[Package, Library]],
    facts: links.Facts,
) -> Iterator[Finding]:
    unversioned = []
    for soname in needs.cuda_sonames:
        providers = inventory.providers.get(link_names.component_of(soname) or "", ())
        if soname.endswith(".so"):
            unversioned += [soname] if providers else []
        elif soname in copies:
            owner, library = copies[soname]
            if missing := set(needs.imports.get(soname, "").split()) - library.exports:
                found = LinkError(package, needs.path, soname, tuple(sorted(missing)), owner)
                yield error(
                    Code.MISSING_SYMBOL, "lacked", fix=links.fix(inventory, found), **found.fields
                )
        elif providers and all(p.package in facts and not p.is_bundled for p in providers):
            found = LinkError(package, needs.path, soname, provider=providers[0].package)
            yield error(
                Code.MISSING_LIBRARY, "lacked", fix=links.fix(inventory, found), **found.fields
            )
    if unversioned:
        yield warning(Code.MISSING_LIBRARY, "unversioned", package=package, required=unversioned)


def _has_cxx11_abi(inventory: Inventory, provider: Package, of_pypi: bool) -> bool:
    catalog, build = inventory.catalog, provider.build
    if provider.ecosystem == "conda":
        return of_pypi or not (build and catalog.is_like_a_wheel(build))
    limits = catalog.limits(provider.name, provider.version, inventory.target.platform)
    return of_pypi or any(build and build.variant in each.new_abi_variants for each in limits)


def _against_frameworks(
    inventory: Inventory, package: Package, needs: Needs, *, complete: bool
) -> Iterator[Finding]:
    catalog, platform = inventory.catalog, inventory.target.platform
    for framework in needs.frameworks:
        provider = inventory.find(framework)
        sonames = [
            s for s in needs.sonames if (h := link_names.host_of(s)) and h.framework == framework
        ]
        found = LinkError(package, needs.path, sonames[0], provider=provider)
        if provider is None:
            yield from [note(Code.MISSING_LIBRARY, "no-framework", **found.fields)] * complete
            continue
        if provider.build and provider.build.cuda == CPU and any("cuda" in s for s in sonames):
            yield error(Code.CPU_BUILD, "under-extension", package=provider, required_by=package)
            continue
        if (known := exports_of(catalog).find(framework, provider.version, platform)) is None:
            about = {"package": package, "component": "binaries", "found": provider}
            yield from [warning(Code.UNCHECKED, "unknown-exports", **about)] * complete
            continue
        table, release = known
        symbols = _framework_symbols(catalog, framework, needs)
        missing = table.lacking(release, symbols)
        has_new = _has_cxx11_abi(inventory, provider, release.has_cxx11_abi)
        if has_new != release.has_cxx11_abi:
            missing = [each for each in missing if not _takes_a_string(each)]
            if not any(CXX11_ABI in each for each in symbols):
                missing += filter(_takes_a_string, symbols)
        # PyPI's wheel is a CPU build on some platforms, and says nothing of another's CUDA symbols.
        if table.lacking(release, sonames):
            missing = []
        if missing:
            found = dataclasses.replace(found, symbols=tuple(missing))
            fix = phrase("build-for-framework", package=package, provider=provider)
            yield abi.abi_mismatch(found, "error", symbols, [CXX11_ABI] * has_new, fix)


def foreign_sonames(inventory: Inventory) -> Iterator[tuple[Package, str]]:
    """Yield the other libraries that extensions need, and that no package is known to have."""
    provided = {name for _, extension in inventory.extensions for name in extension.provides}
    for package, result in extensions.fits(inventory).items():
        for part in (part for part in result.parts if not part.is_optional):
            lacking = [
                [s for s in needs.sonames if is_foreign(s) and s not in provided]
                for needs in part.alternatives
            ]
            yield from ((package, soname) for soname in min(reversed(lacking), key=len))


def debian_package(soname: str) -> str:
    return next((p for names, p in conventions().debian.items() if re.fullmatch(names, soname)), "")
