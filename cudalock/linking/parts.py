"""This module tells which of a package's binaries it loads, and which it can do without."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from cudalock.linking.elf import Dynamic
from cudalock.linking.facts import Needs, Part
from cudalock.manifests import link_names
from cudalock.manifests.extensions import conventions, shows_signs

_CUDA = "cuda"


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


def variant_key(path: str) -> str:
    """Return what a binary's path shares with those of its alternatives.

    A build for one CUDA major and a copy with no major in its name are alternatives too.
    """
    return re.sub(r"[-_.]?cu(da)?_?1\d{1,2}(?!\d)/?|\d+", "", path)


def of_single_binaries(binaries: Iterable[Needs]) -> tuple[Part, ...]:
    """Make a part of each binary and its alternatives, as the stack's facts have them."""
    alike = defaultdict(list)
    for needs in binaries:
        alike[variant_key(needs.path)].append(needs)
    return tuple(Part(tuple(own), link_names.is_optional(own[0].path)) for own in alike.values())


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

    kinds = [_kinds(entries, with_device_code) for entries in alike.values()]
    essential = _essential_kinds(name, requires, list(alike.values()), kinds)
    return [
        Group(entries, not own <= essential or link_names.is_optional(entries[0].path))
        for entries, own in zip(alike.values(), kinds, strict=True)
    ]


def _kinds(entries: list[EntryBinary], with_device_code: Collection[str]) -> set[str]:
    """Return the frameworks that the entries link, and "cuda" if they use that."""
    found = {framework for entry in entries for framework in entry.frameworks}
    has_code = any(path in with_device_code for entry in entries for path in entry.closure)
    sonames = [soname for entry in entries for soname in entry.external]
    if has_code or any(link_names.component_of(s) or link_names.is_driver(s) for s in sonames):
        found.add(_CUDA)
    return found


def _essential_kinds(
    name: str, requires: Collection[str], alike: list[list[EntryBinary]], kinds: list[set[str]]
) -> set[str]:
    """What a package declares, is named for, or mostly consists of, it cannot do without."""
    every_kind = set().union(*kinds)
    declared = {kind for kind in every_kind if kind in name or kind in requires}
    usual = {kind for kind in every_kind if 2 * sum(kind in own for own in kinds) >= len(kinds)}
    essential = declared | usual
    if shows_signs(name, *requires):
        essential.add(_CUDA)
    for entries, own in zip(alike, kinds, strict=True):
        is_main_module = re.search(conventions().main_modules, entries[0].path)
        if is_main_module and own - {_CUDA}:
            essential |= own
    # With modules for several frameworks, it opens each only for the users of that framework.
    frameworks = every_kind - {_CUDA}
    if len(frameworks) > 1:
        essential -= frameworks - declared
    return essential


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
        external = sorted({s for s in external if not link_names.is_runtime(s)})
        is_foreign = any(re.search(known.other_vendors, text) for text in (path, *external))
        is_unused = is_foreign or re.search(known.never_loaded, path)
        if not (is_unused or link_names.is_nvidia_library(path)):
            entries.append(EntryBinary(path, tuple(closure), tuple(external)))
    return entries


def _nearest(paths: list[str], needer: str) -> str:
    """A wheel may hold a folder for each CUDA, with libraries of the same names in each."""
    return max(paths, key=lambda path: len(set(path.split("/")) & set(needer.split("/"))))
