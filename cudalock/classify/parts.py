"""This module tells which of a package's binaries it loads, and which it can do without."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from cudalock.binaries.elf import Dynamic
from cudalock.manifests import link_names
from cudalock.manifests.extensions import conventions


@dataclass(frozen=True)
class EntryBinary:
    """An entry is a binary that no other one of its package links, and so is opened for itself."""

    path: str
    # These are the entry and the package's own libraries that it brings in.
    closure: tuple[str, ...]
    # These are the sonames that they need from elsewhere.
    external: tuple[str, ...]

    @property
    def frameworks(self) -> set[str]:
        return {host.framework for host in map(link_names.host_of, self.external) if host}


@dataclass(frozen=True)
class Group:
    """The package loads one of these entries, which differ only in the numbers in their paths."""

    entries: list[EntryBinary]
    is_optional: bool


def is_nvidia_library(path: str) -> bool:
    """This counts a private copy too, whose name has a hash in it."""
    name = re.sub(r"(-[0-9a-f]{8})+(?=\.so)|\.[0-9a-f]{8}(?=\.so)", "", path.rpartition("/")[2])
    return link_names.component_of(name) is not None


def variant_key(path: str) -> str:
    """Return what a binary's path shares with those of its alternatives."""
    return re.sub(r"_cu1\d(?!\d)|\d+", "", path)


def groups(
    name: str,
    requires: Collection[str],
    binaries: Mapping[str, Dynamic],
    with_device_code: Collection[str] = (),
) -> list[Group]:
    """`requires` names what the package declares, and `binaries` holds its files by path."""
    alike = defaultdict(list)
    for entry in _entries(binaries):
        alike[variant_key(entry.path)].append(entry)

    def kinds(entries: list[EntryBinary]) -> set[str]:
        found = {framework for entry in entries for framework in entry.frameworks}
        has_code = any(path in with_device_code for entry in entries for path in entry.closure)
        sonames = [soname for entry in entries for soname in entry.external]
        links_cuda = any(link_names.component_of(s) or link_names.is_driver(s) for s in sonames)
        return found | ({"cuda"} if has_code or links_cuda else set())

    needed = [kinds(entries) for entries in alike.values()]
    # What a package declares, is named for, or mostly consists of, it cannot do without.
    essential = {
        kind
        for kind in set().union(*needed)
        if kind in name or kind in requires or 2 * sum(kind in n for n in needed) >= len(needed)
    }
    is_named_for_cuda = re.search(conventions().signs, " ".join([name, *requires]))
    essential |= {"cuda"} if is_named_for_cuda else set()
    for entries, own in zip(alike.values(), needed, strict=True):
        if re.search(conventions().main_modules, entries[0].path):
            essential |= own if own - {"cuda"} else set()
    # With modules for several frameworks, it opens each only for the users of that framework.
    if len(frameworks := set().union(*needed) - {"cuda"}) > 1:
        essential -= {each for each in frameworks if each not in name and each not in requires}
    optional = re.compile("|".join(f"(?:{pattern})" for pattern in conventions().optional))
    return [
        Group(entries, not own <= essential or bool(optional.search(entries[0].path)))
        for entries, own in zip(alike.values(), needed, strict=True)
    ]


def optional_paths(
    name: str, requires: Collection[str], binaries: Mapping[str, Dynamic]
) -> set[str]:
    """Return the binaries that an import of the package does not depend on."""
    required = (g for g in groups(name, requires, binaries) if not g.is_optional)
    return set(binaries) - {path for g in required for e in g.entries for path in e.closure}


def _entries(binaries: Mapping[str, Dynamic]) -> list[EntryBinary]:
    known = conventions()
    copies = defaultdict(list)
    for path, dynamic in binaries.items():
        if "/stubs/" not in path:
            for name in {path.rpartition("/")[2], dynamic.soname} - {""}:
                copies[name].append(path)
    linked = {soname for dynamic in binaries.values() for soname in dynamic.needed}
    inner = {path for soname in linked for path in copies.get(soname, ())}
    entries = []
    for path in sorted(binaries.keys() - inner):
        closure, external = [path], []
        for each in closure:
            for soname in binaries[each].needed:
                if soname not in copies:
                    external.append(soname)
                elif (own := _nearest(copies[soname], each)) not in closure:
                    closure.append(own)
        external = sorted({s for s in external if not re.fullmatch(known.runtime, s)})
        is_foreign = any(re.search(known.other_vendors, text) for text in (path, *external))
        if not (is_foreign or re.search(known.never_loaded, path) or is_nvidia_library(path)):
            entries.append(EntryBinary(path, tuple(closure), tuple(external)))
    return entries


def _nearest(paths: list[str], needer: str) -> str:
    """A wheel may hold a folder for each CUDA, with libraries of the same names in each."""
    return max(paths, key=lambda path: len(set(path.split("/")) & set(needer.split("/"))))
