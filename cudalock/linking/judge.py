"""This is the one judge of whether binaries link with the packages beside them, on a machine.

`resolve`, `check`, `verify` and `doctor` differ only in where the facts come from. The solver asks
the same judge about releases that it has not chosen yet, through ranges.py.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from packaging.specifiers import SpecifierSet

from cudalock.linking.export_rows import exports_of
from cudalock.linking.facts import OTHER_LIBRARIES, LinkFacts, Needs, Part, names_in
from cudalock.linking.machine import Machine
from cudalock.linking.symbol_hashes import CXX11_ABI, HashedSymbols
from cudalock.manifests import link_names
from cudalock.model import Ecosystem, numbers


@dataclass(frozen=True)
class Supplier:
    """This is a package, as one that others may link with."""

    ecosystem: Ecosystem
    name: str
    version: str
    # None is unknown.
    facts: LinkFacts | None = field(default=None, compare=False)


@dataclass(frozen=True)
class FrameworkSupplier:
    supplier: Supplier
    # conda splits a framework over several packages. With none of these, its exports are unknown.
    symbols: Sequence[HashedSymbols] = ()
    is_cpu_build: bool = False
    # The symbols are those of PyPI's build of the same release, which may have another C++ ABI.
    is_stand_in: bool = False
    # This is the ABI of the build itself, or None if it may be either.
    has_cxx11_abi: bool | None = None


@dataclass(frozen=True)
class Providers:
    frameworks: Mapping[str, FrameworkSupplier] = field(default_factory=dict)
    # By component, these are the packages that provide it.
    components: Mapping[str, Sequence[Supplier]] = field(default_factory=dict)
    # By the stem of a soname, these have a library of that name. The likeliest is first.
    libraries: Mapping[str, Sequence[Supplier]] = field(default_factory=dict)
    numpy: Supplier | None = None
    # Something else has already loaded these, as a host does that has them on its library path.
    loaded: frozenset[str] = frozenset()
    # There may be more libraries than are listed, as in a package that is still to be built.
    is_open: bool = False


class LinkFault(Enum):
    # Nothing provides the library.
    ABSENT = auto()
    # The supplier has the library only under another soname.
    OTHER_SONAME = auto()
    # It is opened by a name with no version, which only development packages have.
    UNVERSIONED = auto()
    SYMBOLS = auto()
    # Symbols are missing because the two sides have different C++ ABIs.
    CXX_ABI = auto()
    CPU_FRAMEWORK = auto()
    NUMPY = auto()
    GLIBC = auto()
    DRIVER = auto()
    # The supplier's exports are not known. This is no verdict, and never means that it fits.
    UNKNOWN = auto()


@dataclass(frozen=True)
class LinkError:
    fault: LinkFault
    # This is the binary that has the need, where the facts name one.
    path: str
    soname: str
    symbols: tuple[str, ...] = ()
    supplier: Supplier | None = None
    # This is the glibc, the driver, the range of NumPy or the C++ ABI that would do.
    required: str = ""


def unmet(
    needs: Needs, providers: Providers, machine: Machine, own: Supplier | None = None
) -> list[LinkError]:
    """Return all that keeps the binaries from loading. `own` is the package that holds them."""
    errors = list(unmet_by_machine(needs, machine))
    for framework in needs.frameworks:
        errors += unmet_by_framework(needs, framework, providers, machine)
    for soname in dict.fromkeys((*needs.cuda_sonames, *needs.imports)):
        if link_names.component_of(soname) and soname not in providers.loaded:
            errors += unmet_by_cuda_library(needs, soname, providers, own)
    errors += _unmet_by_other_libraries(needs, providers)
    errors += _unmet_by_numpy(needs, providers.numpy)
    return errors


def unmet_of_part(
    part: Part, providers: Providers, machine: Machine, own: Supplier | None = None
) -> list[LinkError]:
    """Return the errors of the alternative that is nearest to loading. A tie goes to the last."""
    verdicts = [unmet(needs, providers, machine, own) for needs in reversed(part.alternatives)]
    return min(verdicts, key=_distance_from_loading)


def _distance_from_loading(errors: list[LinkError]) -> tuple[int, int]:
    """What is only absent or unknown may yet be supplied."""
    mild = (LinkFault.ABSENT, LinkFault.UNKNOWN, LinkFault.UNVERSIONED)
    return sum(each.fault not in mild for each in errors), len(errors)


def unmet_by_machine(needs: Needs, machine: Machine) -> Iterator[LinkError]:
    """Yield the errors that no other package could mend."""
    for soname, symbol, driver in machine.drivers_for(needs):
        if machine.has_older_driver(driver):
            yield LinkError(LinkFault.DRIVER, needs.path, soname, (symbol,), required=driver)
    glibc, version = machine.glibc_for(needs)
    if numbers(glibc) > numbers(machine.target.glibc):
        yield LinkError(LinkFault.GLIBC, needs.path, "", (version,), required=glibc)


def unmet_by_framework(
    needs: Needs, framework: str, providers: Providers, machine: Machine
) -> Iterator[LinkError]:
    sonames, provider = needs.sonames_of(framework), providers.frameworks.get(framework)
    if provider is None:
        yield LinkError(LinkFault.ABSENT, needs.path, sonames[0])
        return
    for_cuda = [soname for soname in sonames if "cuda" in soname]
    if provider.is_cpu_build and for_cuda:
        yield LinkError(
            LinkFault.CPU_FRAMEWORK, needs.path, for_cuda[0], supplier=provider.supplier
        )
        return
    if not provider.symbols:
        yield LinkError(LinkFault.UNKNOWN, needs.path, sonames[0], supplier=provider.supplier)
        return
    # The names of a framework's libraries count among its symbols.
    imports = needs.imports.get(framework, "")
    missing = set.intersection(*(set(each.lacking(imports)) for each in provider.symbols))
    if provider.is_stand_in and for_cuda and missing.issuperset(for_cuda):
        # On some platforms PyPI has a CPU build, which says nothing of another's CUDA symbols.
        return
    has_cxx11_abi = any(each.release.has_cxx11_abi for each in provider.symbols)
    if provider.is_stand_in and provider.has_cxx11_abi != has_cxx11_abi:
        missing = _under_other_abi(missing, imports, provider.has_cxx11_abi)
        has_cxx11_abi = bool(provider.has_cxx11_abi)
    if missing:
        missing -= _from_elsewhere(missing, needs, framework, providers, machine)
    if missing:
        symbols = tuple(sorted(missing))
        wanted_abi = other_abi(symbols, imports, has_cxx11_abi=has_cxx11_abi)
        fault = LinkFault.CXX_ABI if wanted_abi else LinkFault.SYMBOLS
        yield LinkError(fault, needs.path, sonames[0], symbols, provider.supplier, wanted_abi)


def _takes_a_string(symbol: str) -> bool:
    """Tell whether the name differs between libstdc++'s two ABIs."""
    return CXX11_ABI in symbol or "Ss" in symbol


def _under_other_abi(missing: set[str], imports: str, has_cxx11_abi: bool | None) -> set[str]:
    """Return what a build lacks whose ABI may differ from that of the build which was read."""
    found = {symbol for symbol in missing if not _takes_a_string(symbol)}
    if has_cxx11_abi is not None and has_cxx11_abi != (CXX11_ABI in imports):
        found.update(filter(_takes_a_string, names_in(imports)))
    return found


def other_abi(missing: Sequence[str], imports: str, *, has_cxx11_abi: bool) -> str:
    """Return the _GLIBCXX_USE_CXX11_ABI of a binary, if that is why symbols are missing, or ""."""
    if CXX11_ABI in imports:
        return "" if has_cxx11_abi else "1"
    return "0" if has_cxx11_abi and any(map(_takes_a_string, missing)) else ""


def _from_elsewhere(
    missing: set[str], needs: Needs, framework: str, providers: Providers, machine: Machine
) -> set[str]:
    """Return the symbols that have a framework's names, and that another library may define."""
    found: set[str] = set()
    # Some frameworks' exports are known only for the libraries that extensions link.
    may_be_anywhere = bool(link_names.host_named(framework).linked_files)
    for soname in needs.other_sonames:
        supplier = _supplier_of(soname, providers)
        if supplier is None or supplier.facts is None:
            may_be_anywhere |= providers.is_open and not link_names.is_common_library(soname)
        elif supplier.facts.symbols:
            found.update(filter(supplier.facts.symbols.has, missing))
        elif framework in supplier.facts.required_frameworks:
            may_be_anywhere = True
    if may_be_anywhere:
        found |= exports_of(machine.catalog).in_no_release(framework, missing)
    return found


def unmet_by_cuda_library(
    needs: Needs, soname: str, providers: Providers, own: Supplier | None = None
) -> Iterator[LinkError]:
    of_component = providers.components.get(link_names.component_of(soname) or "", ())
    if soname.endswith(".so") and of_component:
        yield LinkError(LinkFault.UNVERSIONED, needs.path, soname, supplier=of_component[0])
        return
    # A package's own copy is the first on its run path.
    for supplier in (own, *providers.libraries.get(link_names.stem(soname), ())):
        if supplier and supplier.facts and soname in supplier.facts.exports:
            exported = names_in(supplier.facts.exports[soname])
            if missing := names_in(needs.imports.get(soname, "")) - exported:
                yield LinkError(
                    LinkFault.SYMBOLS, needs.path, soname, tuple(sorted(missing)), supplier
                )
            return
    if not of_component:
        yield LinkError(LinkFault.ABSENT, needs.path, soname)
    elif unknown := [each for each in of_component if each.facts is None]:
        yield LinkError(LinkFault.UNKNOWN, needs.path, soname, supplier=unknown[0])
    else:
        yield LinkError(LinkFault.OTHER_SONAME, needs.path, soname, supplier=of_component[0])


def _supplier_of(soname: str, providers: Providers) -> Supplier | None:
    for supplier in providers.libraries.get(link_names.stem(soname), ()):
        if supplier.facts and soname in supplier.facts.provides:
            return supplier
    return None


def _unmet_by_other_libraries(needs: Needs, providers: Providers) -> Iterator[LinkError]:
    # By soname, these are the linked libraries that a package has.
    linked: dict[str, Supplier] = {}
    is_all_known = True
    for soname in needs.other_sonames:
        if soname not in providers.loaded and (supplier := _supplier_of(soname, providers)):
            linked[soname] = supplier
            continue
        is_all_known &= link_names.is_common_library(soname)
        if soname in providers.loaded:
            continue
        if rival := _with_other_number(soname, providers):
            yield LinkError(LinkFault.OTHER_SONAME, needs.path, soname, supplier=rival)
        else:
            yield LinkError(LinkFault.ABSENT, needs.path, soname)
    if is_all_known:
        yield from _unmet_symbols_of_others(needs, linked)


def _with_other_number(soname: str, providers: Providers) -> Supplier | None:
    wanted = link_names.number_of(soname)
    for supplier in providers.libraries.get(link_names.stem(soname), ()):
        offered = link_names.numbers_on_offer(
            soname, supplier.facts.provides if supplier.facts else ()
        )
        if wanted and offered and wanted not in offered:
            return supplier
    return None


def _unmet_symbols_of_others(needs: Needs, linked: Mapping[str, Supplier]) -> Iterator[LinkError]:
    """An import names no library, so it is laid at the door of one that has its namespace."""
    imports = needs.imports.get(OTHER_LIBRARIES, "")
    tables = {
        soname: supplier.facts.symbols
        for soname, supplier in linked.items()
        if supplier.facts and supplier.facts.symbols
    }
    if not (imports and tables) or tables.keys() != linked.keys():
        return
    missing = set.intersection(*(set(table.lacking(imports)) for table in tables.values()))
    for soname, table in tables.items():
        if own := {symbol for symbol in missing if table.has(link_names.namespace_of(symbol))}:
            yield LinkError(
                LinkFault.SYMBOLS, needs.path, soname, tuple(sorted(own)), linked[soname]
            )
            missing -= own


def _unmet_by_numpy(needs: Needs, numpy: Supplier | None) -> Iterator[LinkError]:
    if not (needs.numpy and numpy and numbers(numpy.version)):
        return
    major = str(numbers(numpy.version)[0])
    if major not in SpecifierSet(needs.numpy):
        yield LinkError(LinkFault.NUMPY, needs.path, "", supplier=numpy, required=needs.numpy)
