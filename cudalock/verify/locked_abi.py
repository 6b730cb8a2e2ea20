"""Whether a lock's extensions fit its frameworks and its target, judged from their binaries."""

import re
from collections.abc import Iterator, Mapping

from cudalock.classify.binaries import Binary
from cudalock.findings import Code, Finding
from cudalock.inventory import Inventory, Package
from cudalock.manifests import link_names
from cudalock.manifests.link_names import HostFramework, component_of, host_of
from cudalock.model import numbers
from cudalock.rules.breaks import Break, graded
from cudalock.rules.extensions import abi_mismatch

Binaries = Mapping[Package, list[Binary]]


def hosts_needed(binaries: list[Binary]) -> set[HostFramework]:
    """The frameworks that a package is compiled against, other than itself."""
    needed = {host_of(name) for binary in binaries for name in binary.dynamic.needed}
    own = {host_of(binary.name) for binary in binaries}
    return {host for host in needed - own if host}


def _exports(binaries: list[Binary]) -> frozenset[str]:
    return frozenset().union(*(n for b in binaries for n in b.exports.by_version.values()))


def extension_mismatches(
    inventory: Inventory, binaries: Binaries, unread: set[HostFramework]
) -> Iterator[Finding]:
    """Frameworks in `unread` are in the lock, but their binaries could not be read."""
    by_soname = {b.soname: (package, b) for package in binaries for b in binaries[package]}
    for package, own in binaries.items():
        for host in hosts_needed(own) - unread:
            parts = {soname: pair for soname, pair in by_soname.items() if host_of(soname) == host}
            provider = next((owner for owner, _ in parts.values()), None)
            offered, wanted = _exports([b for _, b in parts.values()]), re.compile(host.symbols)
            users = {b.path: b for b in own if host in map(host_of, b.dynamic.needed)}
            breaks = []
            for path, binary in users.items():
                sonames = [name for name in binary.dynamic.needed if host_of(name) == host]
                # Other packages' libraries that it links can extend the framework's namespaces.
                linked = [by_soname[name][1] for name in binary.dynamic.needed if name in by_soname]
                missing = frozenset(filter(wanted.match, binary.imports.get("", ()))) - offered
                for other in (*own, *linked):
                    missing = other.exports.lacking(missing, "")
                if absent := [name for name in sonames if name not in parts]:
                    breaks.append(Break(package, path, absent[0], provider=provider))
                elif missing:
                    breaks.append(
                        Break(package, path, sonames[0], tuple(sorted(missing)), provider)
                    )
            fix = f"Use a build of {package.name} that was made for {provider}."
            for found, severity in graded(inventory, breaks, [(package, path) for path in users]):
                imports = filter(wanted.match, users[found.path].imports.get("", ()))
                yield abi_mismatch(found, severity, imports, offered, fix)


def newer_glibc(inventory: Inventory, binaries: Binaries) -> Iterator[Finding]:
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
        ]
        if needs and (newest := max(needs))[0][:2] > numbers(glibc):
            message = (
                f"{newest[2]} of {package} needs {newest[1]}, and the target has glibc {glibc}"
            )
            fix = "Set glibc under [machine] if the machine's is newer, or use an older build."
            yield Finding(Code.ABI_MISMATCH, "error", message, fix, package.name)
