"""This module derives a package's link facts from its binaries."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from packaging.specifiers import SpecifierSet

from cudalock.linking import parts
from cudalock.linking.binaries import Binary, Contents
from cudalock.linking.facts import OTHER_LIBRARIES, LinkFacts, Needs, Part, linkable
from cudalock.linking.fatbin import in_order
from cudalock.linking.symbol_hashes import HashedSymbols, hashed
from cudalock.manifests import link_names
from cudalock.manifests.extensions import conventions, shows_signs
from cudalock.model import numbers

_DRIVER_SYMBOLS = {"libcuda": r"cu[A-Z]", "libnvidia-ml": r"nvml[A-Z]"}


def of_the_stack(version: str, contents: Contents, platform: str) -> LinkFacts:
    """Describe a framework, or a package of NVIDIA's libraries."""
    binaries = _native(contents, platform)
    own = [binary for binary in binaries.values() if not binary.is_stub]
    own_hosts = {link_names.host_of(binary.name) for binary in own} - {None}
    needs = []
    for binary in own:
        sonames = [
            soname
            for soname in binary.dynamic.needed
            if link_names.component_of(soname)
            or link_names.host_of(soname) not in {None, *own_hosts}
        ]
        if sonames or binary.is_cuda:
            # Some builds link a CUDA library statically, and their other binaries call that copy.
            loose = _loose_imports([binary], [each for each in own if not each.is_cuda])
            glibc, libstdcxx = _runtime_versions([binary])
            imports = _imports([binary], sonames, loose)
            path = binary.path
            needs.append(Needs(path, "", tuple(sonames), imports, glibc, libstdcxx, files=(path,)))
    return LinkFacts(
        parts.of_single_binaries(needs),
        exports=_cuda_exports(own),
        symbols=_framework_symbols(own, version, platform),
        is_of_the_stack=True,
        unread=_damage(contents),
        foreign_files=_foreign(contents, platform),
        has_only_foreign_files=bool(_foreign(contents, platform)) and not binaries,
    )


def of_extension(
    name: str, version: str, requires: Collection[str], contents: Contents, platform: str
) -> LinkFacts:
    """Describe any other package. `requires` names the packages that it declares."""
    binaries = _native(contents, platform)
    with_code = [p for p, b in binaries.items() if b.device_code.cubins or b.device_code.ptx]
    groups = parts.groups(name, requires, {p: b.dynamic for p, b in binaries.items()}, with_code)
    # One row stands for all the binaries that are always loaded, of which there can be hundreds.
    fixed = [g.entries[0] for g in groups if len(g.entries) == 1 and not g.is_optional]
    found = [Part((_needs(fixed, binaries, requires),))] if fixed else []
    for group in groups:
        if len(group.entries) > 1 or group.is_optional:
            alternatives = tuple(_needs([entry], binaries, requires) for entry in group.entries)
            found.append(Part(alternatives, group.is_optional))
    loaded = {p for g in groups if not g.is_optional for e in g.entries for p in e.closure}
    # A package that imports a framework, or declares NVIDIA's wheels, has what it opens.
    links_framework = any(entry.frameworks for group in groups for entry in group.entries)
    is_supplied = links_framework or any(
        n.startswith(("nvidia-", "cuda-", "torch")) for n in requires
    )
    kernels = [binaries[path] for path in with_code if path in loaded]
    unsupplied = [] if is_supplied else kernels
    if opened := _opened(name, version, unsupplied, binaries):
        cuda = max((binary.device_code.cuda for binary in kernels), key=numbers, default="")
        found.append(Part((Needs(sonames=opened, cuda=cuda),), not shows_signs(name)))
    own = [binary for binary in binaries.values() if not binary.is_stub]
    return LinkFacts(
        tuple(found),
        provides=tuple(sorted({*linkable(binaries), *_public_sonames(own)})),
        exports=_cuda_exports(own),
        symbols=_library_symbols(own, version, platform),
        has_executable_stack=any(binaries[path].has_executable_stack for path in loaded),
        finds_wheels=_finds_wheels(own, requires),
        opens_driver=any(binary.opens_driver for binary in own),
        unread=_damage(contents),
        foreign_files=_foreign(contents, platform),
        has_only_foreign_files=bool(_foreign(contents, platform)) and not binaries,
    )


def _native(contents: Contents, platform: str) -> dict[str, Binary]:
    return {each.path: each for each in contents.binaries if each.dynamic.platform == platform}


def _foreign(contents: Contents, platform: str) -> tuple[str, ...]:
    others = (each.path for each in contents.binaries if each.dynamic.platform != platform)
    return (*contents.foreign, *others)


def _damage(contents: Contents) -> str:
    return next((f"{path} {why}" for path, why in contents.damaged.items()), "")


def _public_sonames(binaries: Iterable[Binary]) -> list[str]:
    """A conda package holds a soname as a link, which a stream passes over."""
    return [each.soname for each in binaries if linkable([each.path]) and linkable([each.soname])]


def _finds_wheels(binaries: Iterable[Binary], requires: Collection[str]) -> bool:
    if not set(requires).isdisjoint(link_names.conventions().finders):
        return True
    return any("nvidia/" in f"{each.dynamic.rpath} {each.dynamic.runpath}" for each in binaries)


def _is_c_name(symbol: str) -> bool:
    """C++ symbols pass only between the libraries of one package; versions are symbols too."""
    return not symbol.startswith("_Z") and "." not in symbol


def _cuda_exports(binaries: Iterable[Binary]) -> dict[str, str]:
    return {
        binary.soname: " ".join(sorted(filter(_is_c_name, binary.exported)))
        for binary in binaries
        if binary.is_cuda
    }


def framework_exports(binaries: Iterable[Binary]) -> set[str]:
    """Return what extensions can import from a framework's libraries, and those libraries' names.

    The names count because a CPU build lacks whole libraries.
    """
    found = set()
    for binary in binaries:
        if host := link_names.host_of(binary.name):
            found.add(binary.soname)
            found.update(filter(re.compile(host.symbols).match, binary.exported))
    return found


def _framework_symbols(
    binaries: Iterable[Binary], version: str, platform: str
) -> HashedSymbols | None:
    symbols = framework_exports(binaries)
    return hashed(symbols, version, platform) if symbols else None


def _library_symbols(
    binaries: Iterable[Binary], version: str, platform: str
) -> HashedSymbols | None:
    """Return the exports of the libraries that others can link, and the namespaces of those."""
    public = [each for each in binaries if linkable([each.path]) and not each.is_cuda]
    if not public:
        return None
    symbols = set().union(*(binary.exported for binary in public))
    namespaces = set(map(link_names.namespace_of, symbols)) - {link_names.NO_NAMESPACE}
    return hashed(symbols | namespaces, version, platform)


def _opened(name: str, version: str, kernels: list[Binary], own: Iterable[str]) -> tuple[str, ...]:
    """Many binaries name libraries that they can do without, so only those with kernels count."""
    names = {n for binary in kernels for n in binary.opens if re.search(r"\.so\.\d", n)}
    for row in conventions().opened:
        if row.package == name and SpecifierSet(row.versions).contains(version, prereleases=True):
            names.update(row.sonames)
    linked = {soname for binary in kernels for soname in binary.dynamic.needed}
    held = {link_names.stem(path.rpartition("/")[2]).partition("-")[0] for path in own}
    stems = Counter(map(link_names.stem, names))
    found = []
    for soname in sorted(names - linked):
        stem = link_names.stem(soname)
        # One that is named in several versions is whichever the machine has.
        if stems[stem] == 1 and stem not in held:
            found.append(soname)
    return tuple(found)


def _needs(
    entries: list[parts.EntryBinary], binaries: Mapping[str, Binary], requires: Collection[str]
) -> Needs:
    files = sorted({path for entry in entries for path in entry.closure})
    closure = [binaries[path] for path in files]
    sonames = sorted({soname for entry in entries for soname in entry.external})
    path = entries[0].path if len(entries) == 1 else ""
    loose = _loose_imports(closure, binaries.values())
    glibc, libstdcxx = _runtime_versions(closure)
    codes = [binary.device_code for binary in closure]
    runtimes = (re.search(r"libcudart[^/]*\.so\.(\d+)", each) for each in files)
    compilers = [code.cuda for code in codes] + [match[1] for match in runtimes if match]
    series = re.search(r"cu(?:da)?_?(1\d)(\d)(?!\d)", path.rpartition("/")[2])
    return Needs(
        path,
        series=f"{series[1]}.{series[2]}" if series else "",
        sonames=tuple(sonames),
        imports=_imports(closure, sonames, loose) | _lacked_by_own_copies(closure, loose),
        glibc=glibc,
        libstdcxx=libstdcxx,
        numpy="<2" if _needs_numpy_1(closure, requires) else "",
        cubins=in_order({arch for code in codes for arch in code.cubins}),
        ptx=in_order({arch for code in codes for arch in code.ptx}),
        cuda=max(compilers, key=numbers, default=""),
        files=tuple(files),
    )


def _needs_numpy_1(closure: Sequence[Binary], requires: Collection[str]) -> bool:
    """A package that does not declare NumPy may never be handed an array."""
    old = [binary for binary in closure if binary.is_for_numpy_1]
    return any(binary.loads_numpy_at_once or "numpy" in requires for binary in old)


def _runtime_versions(closure: Sequence[Binary]) -> tuple[str, str]:
    """Return the newest versions needed of the system's glibc and libstdc++."""
    held = {name for binary in closure for name in (binary.name, binary.soname)}
    versions: set[str] = set()
    for binary in closure:
        for library, needed in binary.dynamic.needed_versions.items():
            if library not in held:
                versions.update(needed)
    return _newest(versions, "GLIBC_"), _newest(versions, "GLIBCXX_")


def _newest(versions: set[str], prefix: str) -> str:
    found = (v.removeprefix(prefix) for v in versions if re.fullmatch(rf"{prefix}[\d.]+", v))
    return max(found, key=numbers, default="")


def _loose_imports(closure: Iterable[Binary], own: Iterable[Binary]) -> frozenset[str]:
    """Return the imports that name no version, and that none of the package's own files has."""
    loose = frozenset().union(*(binary.imports.get("", ()) for binary in closure))
    for binary in own:
        if not binary.is_stub:
            loose = loose.difference(
                *(loose & names for names in binary.exports.by_version.values())
            )
    return loose


def _imports(
    closure: Sequence[Binary], sonames: Iterable[str], loose: frozenset[str]
) -> dict[str, str]:
    found: dict[str, set[str]] = defaultdict(set)
    has_other_libraries = False
    for soname in sonames:
        if host := link_names.host_of(soname):
            found[host.framework] |= {soname, *filter(re.compile(host.symbols).match, loose)}
        elif pattern := _DRIVER_SYMBOLS.get(link_names.stem(soname)):
            found[soname].update(filter(re.compile(pattern).match, loose))
        elif link_names.component_of(soname):
            found[soname] = _cuda_imports(soname, closure, loose)
        elif not (link_names.is_driver(soname) or link_names.is_common_library(soname)):
            has_other_libraries = True
    if has_other_libraries:
        left = loose.difference(*found.values())
        found[OTHER_LIBRARIES] = {name for name in left if not name.startswith(("Py", "_Py"))}
    return {library: " ".join(sorted(names)) for library, names in sorted(found.items()) if names}


def _cuda_imports(soname: str, closure: Iterable[Binary], loose: frozenset[str]) -> set[str]:
    """An import with a version names its library; one without is known by its first letters."""
    names: set[str] = set()
    for binary in closure:
        for version in binary.dynamic.needed_versions.get(soname, ()):
            names.update(binary.imports.get(version, ()))
    for name in filter(link_names.symbols_of().match, loose):
        owner = link_names.owner_of(name)
        if owner and owner.files == link_names.stem(soname):
            names.add(name)
    return set(filter(_is_c_name, names))


def _lacked_by_own_copies(closure: Sequence[Binary], loose: frozenset[str]) -> dict[str, str]:
    """Return the imports from CUDA libraries that the package holds itself, if those lack any."""
    found = {}
    for copy in closure:
        if copy.is_cuda and (missing := _cuda_imports(copy.soname, closure, loose) - copy.exported):
            found[copy.soname] = " ".join(sorted(missing))
    return found
