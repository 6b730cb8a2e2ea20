"""This module turns the modelled loader's failures into findings."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cudalock.binaries.loader import Failure, Loaded
from cudalock.findings import Code, Finding, Severity, error, phrase, warning, worded
from cudalock.inventory import Inventory, Package
from cudalock.inventory.prefix.contents import PrefixContents
from cudalock.inventory.prefix.processes import Processes, Step
from cudalock.manifests import link_names
from cudalock.manifests.link_names import component_of, host_of
from cudalock.rules.abi import abi_mismatch
from cudalock.rules.link_errors import LinkError, first_with, graded, optional_binaries
from cudalock.rules.prefix.remedies import RELOCK, Remedies
from cudalock.rules.prefix.shadowing import Shadows, why

# Stands for the owner of a file from outside the environment.
_NOBODY = Package("pypi", "", "")
_RUNTIME_VERSIONS = ("GLIBC", "CXXABI", "GCC")


@dataclass(frozen=True)
class Failures:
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
        sides: dict[LinkError, tuple[Loaded, Loaded | None]] = {}
        for step in steps:
            for failure in (f for f in step.load.failures if self._matters(step, f)):
                if failure.problem:
                    yield self._unreadable(failure)
                needer = failure.needer
                for found in self._link_errors(failure):
                    sides.setdefault(found, (needer, needer.needs.get(found.soname)))
        examined = [(step.package, step.opened) for step in steps if step.package]
        at_fault: set[Loaded] = set()
        optional = set() if self._program else self._optional({found.package for found in sides})
        for found, grade in graded(self._inventory, sides, examined, optional):
            severity = "error" if self._program else grade
            at_fault.update(filter(None, sides[found]) if severity == "error" else ())
            finding = self._worded(found, severity, *sides[found])
            is_shadowed = not self._shadows.hidden.keys().isdisjoint(sides[found])
            yield finding if is_shadowed else self._remedies.with_working_version(finding)
        yield from self._shadows.findings(at_fault)

    def _optional(self, packages: set[Package]) -> set[tuple[Package, str]]:
        found = set()
        for package in packages & self._processes.binaries.keys():
            installed = self._contents.installed[package]
            files = self._processes.binaries[package].items()
            own = {path.removeprefix(f"{installed.root}/"): file.dynamic for file, path in files}
            relative = optional_binaries(self._inventory, package, installed.requires, own)
            found |= {(package, f"{installed.root}/{path}") for _, path in relative}
        return found

    def _matters(self, step: Step, failure: Failure) -> bool:
        name = failure.library.rpartition("/")[2]
        # The rules judge the driver, and what a framework opens by name.
        if link_names.is_driver(name) or (failure.kind == "not-found" and step.opened == name):
            return False
        # Plugins for MPI, RDMA and the like may lack their libraries.
        is_ours = component_of(name) or host_of(name) or failure.symbols
        return bool(self._program or is_ours or failure.version.startswith(_RUNTIME_VERSIONS))

    def _link_errors(self, failure: Failure) -> Iterator[LinkError]:
        needer = failure.needer
        package, path = self._contents.owner(needer) or _NOBODY, str(needer.location)
        if failure.kind == "not-found":
            yield LinkError(
                package, path, failure.library, provider=self._provider_of(failure.library)
            )
        by_library = defaultdict(set)
        if failure.kind == "version":
            by_library[failure.library].add(f"version {failure.version}")
        for symbol in failure.symbols:
            by_library[failure.library or _library_of(symbol, needer)].add(symbol)
        for library, names in by_library.items():
            supplier, symbols = needer.needs.get(library), frozenset(names)
            # An extension's other binaries may be loaded first, globally.
            for sibling in self._processes.binaries.get(package, ()) if host_of(library) else ():
                symbols = sibling.exports.lacking(symbols, "")
            # Otherwise the symbols are those of a library that was not found.
            is_whole = self._program and needer.needs.keys() >= set(needer.file.dynamic.needed)
            if symbols and (supplier or is_whole):
                provider = self._contents.owner(supplier) if supplier else None
                yield LinkError(package, path, library, tuple(sorted(symbols)), provider)

    def _provider_of(self, soname: str) -> Package | None:
        providers = self._inventory.providers.get(component_of(soname) or "", ())
        hosts = (p for p, host in self._processes.hosts.items() if host == host_of(soname))
        return providers[0].package if providers else next(hosts, None)

    def _worded(
        self, found: LinkError, severity: Severity, needer: Loaded, supplier: Loaded | None
    ) -> Finding:
        if host_of(found.soname) and found.package.name:
            exports = supplier.file.exports.by_version.get("", ()) if supplier else ()
            imports, fix = needer.file.imports.get("", ()), self._remedies.rebuild(found.package)
            return abi_mismatch(found, severity, imports, exports, fix)
        about = found.fields | {"fix": self._fix(found, needer, supplier)}
        if not found.symbols:
            if found.soname in self._contents.own:
                return worded(severity, Code.MISSING_LIBRARY, "off-the-path", **about)
            if found.provider:
                return worded(severity, Code.MISSING_LIBRARY, "lacked", **about)
            return worded(severity, Code.MISSING_LIBRARY, "not-found", **about)
        lack = phrase("in-no-library")
        if supplier:
            lack = phrase("not-in-that-copy", copy=supplier, link=found, why=why(supplier))
        if found.symbols[0].removeprefix("version ").startswith(_RUNTIME_VERSIONS):
            return worded(severity, Code.ABI_MISMATCH, "not-loaded", lack=lack, **about)
        return worded(severity, Code.MISSING_SYMBOL, "not-loaded", lack=lack, **about)

    def _fix(self, found: LinkError, needer: Loaded, supplier: Loaded | None) -> str:
        for side in (supplier, needer):
            if side in self._shadows.hidden:
                return self._shadows.fix(side)
        if self._program and not found.symbols and found.soname in self._contents.own:
            return self._remedies.run(str(self._program))
        if found.provider and found.symbols and (version := first_with(self._inventory, found)):
            return self._remedies.install(found.provider, version)
        component = None if supplier or found.provider else component_of(found.soname)
        return self._remedies.add(component, found.package) if component else RELOCK

    def _unreadable(self, failure: Failure) -> Finding:
        damaged = self._processes.unreadable.keys() & self._contents.own.get(failure.library, ())
        owners = (self._contents.owners[path] for path in damaged)
        fix = next((self._remedies.install(owner, again=True) for owner in owners), "")
        about = {"required": failure.library, "why": failure.problem, "fix": fix}
        if failure.kind == "opaque":
            return warning(Code.UNCHECKED, "opaque-library", **about)
        return error(Code.DAMAGED_LIBRARY, "stops-the-loader", **about)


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
