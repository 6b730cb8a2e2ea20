"""This module works out what a package needs from its binaries, and whether to read them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from packaging.specifiers import SpecifierSet

from cudalock.binaries.fatbin import in_order
from cudalock.classify import parts, tags
from cudalock.classify.binaries import Binary, Contents, cuda_imports
from cudalock.manifests import link_names
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.exports import ExportingRelease
from cudalock.manifests.extensions import Extension, Needs, Part, conventions
from cudalock.model import numbers

# libstdc++ names its newer std::string so, in every symbol that takes or returns one.
CXX11_ABI = "cxx11"
_DRIVER_SYMBOLS = {"libcuda": r"cu[A-Z]", "libnvidia-ml": r"nvml[A-Z]"}


def shows_signs(*texts: str) -> bool:
    """Tell whether a name, requirement, summary or path hints at CUDA or at a framework's ABI."""
    return any(re.search(conventions().signs, text.lower()) for text in texts)


def is_left_alone(catalog: Catalog, name: str) -> bool:
    """Tell whether a wheel is no extension: the other manifests describe it, or it has no CUDA."""
    return bool(
        catalog.framework_with_part(name)
        or catalog.wheel_component(name)
        or name in catalog.naming.follow_major
        or name in conventions().plain
    )


def linkable(paths: Iterable[str]) -> tuple[str, ...]:
    """Return the libraries that another package could name, leaving out private copies."""
    names = (path.rpartition("/")[2] for path in paths if ".libs/" not in path)
    return tuple(sorted({n for n in names if n.startswith("lib") and ".cpython-" not in n}))


def extension_of(
    name: str, version: str, requires: Collection[str], contents: Contents, platform: str
) -> Extension:
    """`requires` names the packages that it declares."""
    binaries = {b.path: b for b in contents.binaries if b.dynamic.platform == platform}
    with_code = [
        path
        for path, binary in binaries.items()
        if (binary.device_code.cubins or binary.device_code.ptx)
        if not parts.is_nvidia_library(path)
    ]
    groups = parts.groups(name, requires, {p: b.dynamic for p, b in binaries.items()}, with_code)
    # One row stands for all the binaries that are always loaded, of which there can be hundreds.
    fixed = [g.entries[0] for g in groups if len(g.entries) == 1 and not g.is_optional]
    found = [Part((_needs(fixed, binaries),))] if fixed else []
    for group in groups:
        if len(group.entries) > 1 or group.is_optional:
            alternatives = tuple(_needs([e], binaries, e.path) for e in group.entries)
            found.append(Part(alternatives, group.is_optional))
    loaded = {p for g in groups if not g.is_optional for e in g.entries for p in e.closure}
    run_paths = (f"{b.dynamic.rpath} {b.dynamic.runpath}" for b in binaries.values())
    finds_wheels = any("nvidia/" in text for text in run_paths) or not set(requires).isdisjoint(
        link_names.conventions().finders
    )
    # A package that imports a framework, or declares NVIDIA's wheels, has what it opens.
    is_supplied = any(e.frameworks for g in groups for e in g.entries) or any(
        each.startswith(("nvidia-", "cuda-", "torch")) for each in requires
    )
    kernels = [binaries[path] for path in with_code if path in loaded]
    if opened := _opened(name, version, [] if is_supplied else kernels, binaries):
        cuda = max((binary.device_code.cuda for binary in kernels), key=numbers, default="")
        found.append(Part((Needs(sonames=opened, cuda=cuda),), not shows_signs(name)))
    return Extension(
        tuple(found),
        linkable(binaries),
        any(binaries[path].has_executable_stack for path in loaded),
        finds_wheels,
    )


def _opened(name: str, version: str, kernels: list[Binary], own: Iterable[str]) -> tuple[str, ...]:
    """Many binaries name libraries that they can do without, so only those with kernels count."""
    names = {n for binary in kernels for n in binary.opens if re.search(r"\.so\.\d", n)}
    for row in conventions().opened:
        if row.package == name and SpecifierSet(row.versions).contains(version, prereleases=True):
            names.update(row.sonames)
    linked = {soname for binary in kernels for soname in binary.dynamic.needed}
    held = {link_names.stem(path.rpartition("/")[2]).partition("-")[0] for path in own}
    stems = Counter(map(link_names.stem, names))
    # One that is named in several versions is whichever the machine has.
    return tuple(
        sorted(
            n for n in names - linked if stems[stem := link_names.stem(n)] == 1 and stem not in held
        )
    )


def _needs(
    entries: list[parts.EntryBinary], binaries: Mapping[str, Binary], path: str = ""
) -> Needs:
    closure = [binaries[each] for each in sorted({p for entry in entries for p in entry.closure})]
    sonames = sorted({soname for entry in entries for soname in entry.external})
    codes = [b.device_code for b in closure if not parts.is_nvidia_library(b.path)]
    runtimes = (re.search(r"libcudart[^/]*\.so\.(\d+)", b.path) for b in closure)
    compilers = [code.cuda for code in codes] + [match[1] for match in runtimes if match]
    versions = {v for b in closure for each in b.dynamic.needed_versions.values() for v in each}
    has_libstdcxx = any("libstdc++" in binary.name for binary in closure)
    series = re.search(r"cu(?:da)?_?(1\d\d)(?!\d)", path.rpartition("/")[2])
    return Needs(
        path,
        tags.cuda_from_tag(series[1]) if series else "",
        tuple(sonames),
        _imports(closure, sonames, list(binaries.values())),
        _newest(versions, "GLIBC_"),
        "" if has_libstdcxx else _newest(versions, "GLIBCXX_"),
        in_order({arch for code in codes for arch in code.cubins}),
        in_order({arch for code in codes for arch in code.ptx}),
        max(compilers, key=numbers, default=""),
    )


def _newest(versions: set[str], prefix: str) -> str:
    found = (v.removeprefix(prefix) for v in versions if re.fullmatch(rf"{prefix}[\d.]+", v))
    return max(found, key=numbers, default="")


def _imports(closure: list[Binary], sonames: list[str], own: list[Binary]) -> dict[str, str]:
    loose = frozenset().union(*(binary.imports.get("", ()) for binary in closure))
    for binary in own:
        loose = loose if "/stubs/" in binary.path else binary.exports.lacking(loose, "")
    found: dict[str, set[str]] = defaultdict(set)
    for soname in sonames:
        if host := link_names.host_of(soname):
            # A CPU build lacks whole libraries, so their names count among the exports.
            found[host.framework] |= {soname, *filter(re.compile(host.symbols).match, loose)}
        elif pattern := _DRIVER_SYMBOLS.get(link_names.stem(soname)):
            found[soname].update(filter(re.compile(pattern).match, loose))
        elif link_names.component_of(soname):
            for binary in closure:
                if soname in binary.dynamic.needed:
                    found[soname] |= cuda_imports(soname, binary, loose)
    return {library: " ".join(sorted(names)) for library, names in sorted(found.items()) if names}


def host_files(framework: str) -> str:
    """Return a pattern for the libraries of a framework that extensions link."""
    host = next(h for h in link_names.conventions().hosts if h.framework == framework)
    return host.linked_files or host.files


def framework_exports(
    framework: str, version: str, platform: str, hashes: str, contents: Contents
) -> tuple[ExportingRelease, set[str]]:
    host = next(h for h in link_names.conventions().hosts if h.framework == framework)
    is_wanted = re.compile(host.symbols).match
    tables = (names for b in contents.binaries for names in b.exports.by_version.values())
    symbols = {name for names in tables for name in names if is_wanted(name)}
    has_cxx11_abi = any(CXX11_ABI in symbol for symbol in symbols)
    release = ExportingRelease(version.partition("+")[0], platform, hashes, has_cxx11_abi)
    return release, symbols | {binary.soname for binary in contents.binaries}
