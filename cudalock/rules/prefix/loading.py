"""These rules report the failures of the modelled loader that this host has a part in.

Whether the environment's own packages link is the link judge's to say. What is left is a library
that the loader does not find, a copy from outside that wins, and a native program's start.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cudalock.findings import Code, Finding, error, phrase, warning
from cudalock.inventory import Inventory, Package
from cudalock.inventory.prefix.contents import PrefixContents
from cudalock.inventory.prefix.processes import Processes, Step
from cudalock.linking.judge import LinkError, LinkFault, other_abi
from cudalock.linking.loader import Failure, Loaded
from cudalock.linking.symbol_hashes import CXX11_ABI
from cudalock.manifests import link_names
from cudalock.manifests.link_names import component_of, host_of
from cudalock.rules import link_words
from cudalock.rules.link_words import BrokenLink
from cudalock.rules.prefix.remedies import RELOCK, Remedies
from cudalock.rules.prefix.shadowing import Shadows, why

# Stands for the owner of a file from outside the environment.
_NOBODY = Package("pypi", "", "")
_RUNTIME_VERSIONS = ("GLIBC", "CXXABI", "GCC")


@dataclass(frozen=True)
class LoadingRules:
    _processes: Processes
    _inventory: Inventory
    _shadows: Shadows
    _remedies: Remedies
    _program: Path | None

    @property
    def _contents(self) -> PrefixContents:
        return self._processes.contents

    def findings(self, steps: list[Step]) -> Iterator[Finding]:
        """Yield the failures, and then shadowing, which is an error only where it breaks a link."""
        needers: dict[BrokenLink, Loaded] = {}
        for step in steps:
            for failure in step.load.failures:
                if not self._matters(step, failure):
                    continue
                if failure.problem:
                    yield self._unreadable(failure)
                for link in self._links(failure):
                    needers.setdefault(link, failure.needer)
        groups = defaultdict(list)
        for link in self._fatal(list(needers)):
            if self._is_the_hosts_doing(link, needers[link]):
                groups[link.package, link.soname, link.fault].append(link)
        at_fault: set[Loaded] = set()
        for alike in groups.values():
            link = max(alike, key=lambda each: len(each.symbols))
            needer = needers[link]
            supplier = needer.needs.get(link.soname)
            at_fault.update(filter(None, (needer, supplier)))
            finding = self._worded(link, needer, supplier)
            is_shadowed = needer in self._shadows.hidden or supplier in self._shadows.hidden
            yield finding if is_shadowed else self._remedies.with_working_version(finding)
        yield from self._shadows.findings(at_fault)

    def _matters(self, step: Step, failure: Failure) -> bool:
        name = failure.library.rpartition("/")[2]
        # The rules judge the driver, and what a framework opens by name.
        if link_names.is_driver(name) or (failure.kind == "not-found" and step.opened == name):
            return False
        # Plugins for MPI, RDMA and the like may lack their libraries.
        is_ours = component_of(name) or host_of(name) or failure.symbols
        return bool(self._program or is_ours or failure.version.startswith(_RUNTIME_VERSIONS))

    def _fatal(self, links: list[BrokenLink]) -> Iterator[BrokenLink]:
        """Leave out the binaries that a package does without, or has a sound alternative to."""
        facts_of = {package: package.facts for package in self._inventory.packages}
        for link in links:
            facts = facts_of.get(link.package)
            if self._program or facts is None or not facts.parts:
                yield link
                continue
            root = f"{self._contents.installed[link.package].root}/"
            broken = {e.error.path.removeprefix(root) for e in links if e.package == link.package}
            path = link.error.path.removeprefix(root)
            is_described = any(path in needs.files for needs in facts.all_needs())
            # The facts of the stack leave out binaries that link no CUDA library.
            if path in facts.fatal(broken) or (facts.is_of_the_stack and not is_described):
                yield link

    def _is_the_hosts_doing(self, link: BrokenLink, needer: Loaded) -> bool:
        """It is not, if the copy that loads is the only one of its kind in the environment."""
        supplier = needer.needs.get(link.soname)
        if self._program or supplier is None or not link.package.name or link.provider is None:
            return True
        if host_of(link.soname):
            return link.provider not in self._processes.hosts
        owners = {self._contents.owners[path] for path in self._contents.own.get(link.soname, ())}
        return owners != {link.provider}

    def _links(self, failure: Failure) -> Iterator[BrokenLink]:
        needer = failure.needer
        package, path = self._contents.owner(needer) or _NOBODY, str(needer.location)
        if failure.kind == "not-found":
            absence = LinkError(LinkFault.ABSENT, path, failure.library)
            yield BrokenLink(package, absence, self._provider_of(failure.library))
        by_library = defaultdict(set)
        if failure.kind == "version":
            by_library[failure.library].add(f"version {failure.version}")
        for symbol in failure.symbols:
            by_library[failure.library or _library_of(symbol, needer)].add(symbol)
        for library, names in by_library.items():
            supplier, symbols = needer.needs.get(library), frozenset(names)
            if host_of(library):
                # An extension's other binaries may be loaded first, globally.
                for sibling in self._processes.binaries.get(package, ()):
                    symbols = sibling.exports.lacking(symbols, "")
            # Otherwise the symbols are those of a library that was not found.
            is_whole = self._program and needer.needs.keys() >= set(needer.file.dynamic.needed)
            if symbols and (supplier or is_whole):
                provider = self._contents.owner(supplier) if supplier else None
                lack = _lack(needer, supplier, library, tuple(sorted(symbols)))
                yield BrokenLink(package, lack, provider)

    def _provider_of(self, soname: str) -> Package | None:
        if providers := self._inventory.providers.get(component_of(soname) or ""):
            return providers[0].package
        return next(
            (p for p, host in self._processes.hosts.items() if host == host_of(soname)), None
        )

    def _worded(self, link: BrokenLink, needer: Loaded, supplier: Loaded | None) -> Finding:
        if host_of(link.soname) and link.package.name:
            return link_words.of_framework(link, "error", self._remedies.rebuild(link.package))
        about = link.fields | {"fix": self._fix(link, needer, supplier)}
        if not link.symbols:
            if link.soname in self._contents.own:
                return error(Code.MISSING_LIBRARY, "off-the-path", **about)
            if link.provider:
                return error(Code.MISSING_LIBRARY, "lacked", **about)
            return error(Code.MISSING_LIBRARY, "not-found", **about)
        lack = phrase("in-no-library")
        if supplier:
            lack = phrase("not-in-that-copy", copy=supplier, link=link, why=why(supplier))
        if link.symbols[0].removeprefix("version ").startswith(_RUNTIME_VERSIONS):
            return error(Code.ABI_MISMATCH, "not-loaded", lack=lack, **about)
        return error(Code.MISSING_SYMBOL, "not-loaded", lack=lack, **about)

    def _fix(self, link: BrokenLink, needer: Loaded, supplier: Loaded | None) -> str:
        for side in (supplier, needer):
            if side in self._shadows.hidden:
                return self._shadows.fix(side)
        if self._program and not link.symbols and link.soname in self._contents.own:
            return self._remedies.run(str(self._program))
        if link.provider and (version := link_words.first_with(self._inventory, link)):
            return self._remedies.install(link.provider, version)
        component = component_of(link.soname)
        if component and not (supplier or link.provider):
            return self._remedies.add(component, link.package)
        return RELOCK

    def _unreadable(self, failure: Failure) -> Finding:
        damaged = self._processes.unreadable.keys() & self._contents.own.get(failure.library, ())
        owners = (self._contents.owners[path] for path in damaged)
        fix = next((self._remedies.install(owner, again=True) for owner in owners), "")
        about = {"required": failure.library, "why": failure.problem, "fix": fix}
        if failure.kind == "opaque":
            return warning(Code.UNCHECKED, "opaque-library", **about)
        return error(Code.DAMAGED_LIBRARY, "stops-the-loader", **about)


def _lack(
    needer: Loaded, supplier: Loaded | None, library: str, symbols: tuple[str, ...]
) -> LinkError:
    wanted_abi = ""
    if supplier and host_of(library):
        exports = supplier.file.exports.by_version.get("", ())
        imports = " ".join(needer.file.imports.get("", ()))
        wanted_abi = other_abi(symbols, imports, has_cxx11_abi=any(CXX11_ABI in n for n in exports))
    fault = LinkFault.CXX_ABI if wanted_abi else LinkFault.SYMBOLS
    return LinkError(fault, str(needer.location), library, symbols, required=wanted_abi)


def _library_of(symbol: str, needer: Loaded) -> str:
    """Return the needed library that should have had an import which names no version."""
    owner = link_names.owner_of(symbol)
    for name in needer.file.dynamic.needed:
        host = host_of(name)
        if owner and component_of(name) == owner.component:
            return name
        if not owner and host and link_names.symbols_of(frozenset([host])).match(symbol):
            return name
    return ""
