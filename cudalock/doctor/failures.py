"""The modelled loader's failures, as findings."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from cudalock.binaries.loader import Failure, Loaded
from cudalock.doctor.processes import Processes, Step
from cudalock.doctor.remedies import RELOCK, Remedies
from cudalock.doctor.winners import Shadows, why
from cudalock.findings import Code, Finding, Severity
from cudalock.inventory import Inventory, Package
from cudalock.manifests import link_names
from cudalock.manifests.link_names import component_of, host_of
from cudalock.rules.breaks import SYMBOLS_SHOWN, Break, first_with, graded, some
from cudalock.rules.extensions import abi_mismatch

# Stands for the owner of a file from outside the environment.
_NOBODY = Package("pypi", "", "")
_RUNTIME_VERSIONS = ("GLIBC", "CXXABI", "GCC")


class Failures:
    def __init__(
        self,
        processes: Processes,
        inventory: Inventory,
        shadows: Shadows,
        remedies: Remedies,
        program: Path | None,
    ) -> None:
        self._processes, self._stack, self._inventory = processes, processes.stack, inventory
        self._shadows, self._remedies, self._program = shadows, remedies, program

    def findings(self, steps: list[Step]) -> Iterator[Finding]:
        """With those about shadowing, which is an error only where it breaks a link."""
        sides: dict[Break, tuple[Loaded, Loaded | None]] = {}
        for step in steps:
            for failure in (f for f in step.load.failures if self._matters(step, f)):
                if failure.problem:
                    yield self._unreadable(failure)
                for found in self._breaks(failure):
                    sides.setdefault(
                        found, (failure.needer, failure.needer.needs.get(found.soname))
                    )
        examined = [(step.package, step.opened) for step in steps if step.package]
        at_fault: set[Loaded] = set()
        for found, grade in graded(self._inventory, sides, examined):
            severity = "error" if self._program else grade
            at_fault.update(filter(None, sides[found]) if severity == "error" else ())
            yield self._worded(found, severity, *sides[found])
        yield from self._shadows.findings(at_fault)

    def _matters(self, step: Step, failure: Failure) -> bool:
        name = failure.library.rpartition("/")[2]
        # The rules judge the driver, and what a framework opens by name.
        if link_names.is_driver(name) or (failure.kind == "not-found" and step.opened == name):
            return False
        # Plugins for MPI, RDMA and the like may lack their libraries.
        is_ours = component_of(name) or host_of(name) or failure.symbols
        return bool(self._program or is_ours or failure.version.startswith(_RUNTIME_VERSIONS))

    def _breaks(self, failure: Failure) -> Iterator[Break]:
        needer = failure.needer
        package, path = self._stack.owner(needer) or _NOBODY, str(needer.location)
        if failure.kind == "not-found":
            yield Break(package, path, failure.library, provider=self._provider_of(failure.library))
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
                provider = self._stack.owner(supplier) if supplier else None
                yield Break(package, path, library, tuple(sorted(symbols)), provider)

    def _provider_of(self, soname: str) -> Package | None:
        providers = self._inventory.providers.get(component_of(soname) or "", ())
        hosts = (p for p, host in self._processes.hosts.items() if host == host_of(soname))
        return providers[0].package if providers else next(hosts, None)

    def _worded(
        self, found: Break, severity: Severity, needer: Loaded, supplier: Loaded | None
    ) -> Finding:
        name = found.package.name
        if host_of(found.soname) and name:
            exports = supplier.file.exports.by_version.get("", ()) if supplier else ()
            imports = needer.file.imports.get("", ())
            return abi_mismatch(
                found, severity, imports, exports, self._remedies.rebuild(found.package)
            )
        who, fix = found.needer if name else found.path, self._fix(found, needer, supplier)
        if not found.symbols:
            lack = f"{found.provider} lacks" if found.provider else "the loader does not find"
            lack = "is not on its search path" if found.soname in self._stack.own else lack
            message = f"{who} needs {found.soname}, which {lack}"
            return Finding(Code.MISSING_LIBRARY, severity, message, fix, name)
        lack = "no loaded library has"
        if supplier:
            owner = f" of {found.provider}" if found.provider else ""
            lack = f"{supplier.location}{owner} lacks; {why(supplier)} picks that copy"
        is_runtime = found.symbols[0].removeprefix("version ").startswith(_RUNTIME_VERSIONS)
        message = f"{who} needs {some(found.symbols, SYMBOLS_SHOWN)}, which {lack}"
        return Finding(
            Code.ABI_MISMATCH if is_runtime else Code.MISSING_SYMBOL, severity, message, fix, name
        )

    def _fix(self, found: Break, needer: Loaded, supplier: Loaded | None) -> str:
        for side in (supplier, needer):
            if side in self._shadows.hidden:
                return self._shadows.fix(side)
        if self._program and not found.symbols and found.soname in self._stack.own:
            return self._remedies.run(str(self._program))
        if found.provider and (version := first_with(self._inventory, found)):
            return self._remedies.install(found.provider, version)
        component = None if supplier or found.provider else component_of(found.soname)
        return self._remedies.add(component, found.package) if component else RELOCK

    def _unreadable(self, failure: Failure) -> Finding:
        damaged = self._processes.unreadable.keys() & self._stack.own.get(failure.library, ())
        restores = (
            self._remedies.install(self._stack.owners[path], again=True) for path in damaged
        )
        fix = next(restores, "Delete or replace that file.")
        if failure.kind == "opaque":
            return Finding(
                Code.UNCHECKED, "warning", f"{failure.problem}, so it was not checked", fix
            )
        return Finding(
            Code.DAMAGED_LIBRARY, "error", f"{failure.problem}, and the loader stops there", fix
        )


def _library_of(symbol: str, needer: Loaded) -> str:
    """For an import without a version: the needed library that should have had it."""
    owner = link_names.owner_of(symbol)
    for name in needer.file.dynamic.needed:
        host = host_of(name)
        if owner and component_of(name) == owner.component:
            return name
        if not owner and host and link_names.symbols_of(frozenset([host])).match(symbol):
            return name
    return ""
