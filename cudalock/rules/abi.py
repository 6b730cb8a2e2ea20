"""These rules say, from their binaries, whether extensions fit their frameworks and the target."""

import re
from collections.abc import Container, Iterable, Iterator, Mapping

from cudalock.classify.binaries import Binary
from cudalock.findings import Code, Finding, Severity, error, note, phrase, worded
from cudalock.inventory import Inventory, Package
from cudalock.manifests import link_names
from cudalock.manifests.link_names import HostFramework, component_of, host_of
from cudalock.model import numbers
from cudalock.rules.link_errors import LinkError, graded

# libstdc++ names its newer std::string so, in every symbol that takes or returns one.
_NEW_ABI = "cxx11"
Binaries = Mapping[Package, list[Binary]]


def abi_mismatch(
    found: LinkError, severity: Severity, imports: Iterable[str], exports: Iterable[str], fix: str
) -> Finding:
    """Say why a binary does not fit its framework, given all its imports and all the exports."""
    if found.provider is None:
        return note(Code.MISSING_LIBRARY, "no-framework", **found.fields)
    has_new = any(_NEW_ABI in symbol for symbol in exports)
    wants_new = any(_NEW_ABI in symbol for symbol in imports)
    wants_old = not wants_new and any("Ss" in symbol for symbol in found.symbols)
    about = found.fields | {"fix": fix, "wants": int(wants_new), "has": int(has_new)}
    if found.symbols and (wants_old if has_new else wants_new):
        return worded(severity, Code.ABI_MISMATCH, "cxx-abi", **about)
    return worded(severity, Code.ABI_MISMATCH, "other-build", **about)


def hosts_needed(binaries: list[Binary]) -> set[HostFramework]:
    """Return the frameworks that a package is compiled against, other than itself."""
    needed = {host_of(name) for binary in binaries for name in binary.dynamic.needed}
    own = {host_of(binary.name) for binary in binaries}
    return {host for host in needed - own if host}


def _exports(binaries: list[Binary]) -> frozenset[str]:
    return frozenset().union(*(n for b in binaries for n in b.exports.by_version.values()))


def extension_mismatches(
    inventory: Inventory,
    binaries: Binaries,
    unread: set[HostFramework],
    optional: Container[tuple[Package, str]],
) -> Iterator[Finding]:
    """Frameworks in `unread` are in the lock, but their binaries could not be read."""
    by_soname = {b.soname: (package, b) for package in binaries for b in binaries[package]}
    for package, own in binaries.items():
        for host in hosts_needed(own) - unread:
            parts = {soname: pair for soname, pair in by_soname.items() if host_of(soname) == host}
            provider = next((owner for owner, _ in parts.values()), None)
            offered, wanted = _exports([b for _, b in parts.values()]), re.compile(host.symbols)
            users = {b.path: b for b in own if host in map(host_of, b.dynamic.needed)}
            errors = []
            for path, binary in users.items():
                sonames = [name for name in binary.dynamic.needed if host_of(name) == host]
                # Other packages' libraries that it links can extend the framework's namespaces.
                linked = [by_soname[name][1] for name in binary.dynamic.needed if name in by_soname]
                missing = frozenset(filter(wanted.match, binary.imports.get("", ()))) - offered
                for other in (*own, *linked):
                    missing = other.exports.lacking(missing, "")
                if absent := [name for name in sonames if name not in parts]:
                    errors.append(LinkError(package, path, absent[0], provider=provider))
                elif missing:
                    symbols = tuple(sorted(missing))
                    errors.append(LinkError(package, path, sonames[0], symbols, provider))
            fix = phrase("build-for-framework", package=package, provider=provider)
            examined = [(package, path) for path in users]
            for found, severity in graded(inventory, errors, examined, optional):
                imports = filter(wanted.match, users[found.path].imports.get("", ()))
                yield abi_mismatch(found, severity, imports, offered, fix)


def newer_glibc(
    inventory: Inventory, binaries: Binaries, optional: Container[tuple[Package, str]]
) -> Iterator[Finding]:
    """A wheel tagged linux_x86_64, as many CUDA extensions are, promises nothing about glibc."""
    glibc = inventory.target.glibc
    for package, own in binaries.items():
        users = [b for b in own if any(component_of(n) or host_of(n) for n in b.dynamic.needed)]
        needs = [
            (numbers(version.removeprefix("GLIBC_")), version, binary.name)
            for binary in users
            for versions in binary.dynamic.needed_versions.values()
            for version in versions
            if version.startswith("GLIBC_") and not link_names.is_optional(binary.path)
            if (package, binary.path) not in optional
        ]
        if needs and (newest := max(needs))[0][:2] > numbers(glibc):
            about = {
                "package": package,
                "component": "glibc",
                "required": newest[1],
                "found": glibc,
            }
            yield error(Code.ABI_MISMATCH, "newer-glibc", file=newest[2], **about)
