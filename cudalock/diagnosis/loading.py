"""What the modelled processes show: which copy of each library wins, and what will not link."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from cudalock.diagnosis.extensions import abi_mismatch
from cudalock.diagnosis.processes import Processes, Step
from cudalock.diagnosis.remedies import RELOCK, Remedies
from cudalock.inventory import Inventory, Package
from cudalock.linking.loader import Failure, Loaded
from cudalock.manifests import link_names
from cudalock.manifests.link_names import component_of, host_of
from cudalock.model import Finding, Severity
from cudalock.rules.breaks import SYMBOLS_SHOWN, Break, first_with, graded, some

_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD")


@dataclass(frozen=True)
class Winner:
    """The copy of a CUDA library that the loader picks."""

    soname: str
    path: str
    why: str
    # Empty for a file from outside the environment.
    package: str


def why(loaded: Loaded) -> str:
    if loaded.through:
        return f"{loaded.route} of {loaded.through.name}"
    wordings = {"default": "a system folder", "path": "its path", "fallback": "its path"}
    return wordings.get(loaded.route, loaded.route)


def _soname(loaded: Loaded) -> str:
    return loaded.file.dynamic.soname or loaded.name


def _tidy(loaded: Loaded) -> Path:
    return Path(loaded.origin).resolve() / loaded.name


class Loading:
    def __init__(
        self,
        processes: Processes,
        steps: list[Step],
        inventory: Inventory,
        variables: Mapping[str, str],
        program: Path | None,
    ) -> None:
        self._processes, self._stack, self._steps = processes, processes.stack, steps
        self._inventory, self._variables, self._program = inventory, variables, program
        self._remedies = Remedies(self._stack.installation, inventory)
        self._loaded = [loaded for step in steps for loaded in step.load.new]
        self._shadows = [loaded for loaded in self._loaded if self._shadowed_by(loaded)]
        # The files on either side of a link that fails.
        self._at_fault: set[Loaded] = set()

    def winners(self) -> list[Winner]:
        found: dict[tuple[str, Path], Winner] = {}
        for loaded in self._loaded:
            soname, path = _soname(loaded), _tidy(loaded)
            if component_of(loaded.name) or link_names.is_driver(soname):
                owner = str(self._stack.owner(loaded.path) or "")
                found.setdefault(
                    (soname, path.resolve()), Winner(soname, str(path), why(loaded), owner)
                )
        return [found[key] for key in sorted(found)]

    def findings(self) -> list[Finding]:
        return [*self._unlinked(), *self._shadowing(), *self._off_the_path()]

    def _shadowed_by(self, loaded: Loaded) -> str | None:
        """The environment's copy, if this is another."""
        own = self._stack.own.get(_soname(loaded)) or self._stack.own.get(loaded.name)
        if not own or any(Path(path).samefile(loaded.path) for path in own):
            return None
        # A package's private copy, and a second provider, are no intruders.
        return None if self._stack.owner(loaded.path) else own[0]

    def _unlinked(self) -> Iterator[Finding]:
        sources: dict[Break, tuple[Failure, Loaded | None]] = {}
        for step in self._steps:
            for failure in step.load.failures:
                if failure.kind == "unreadable" and self._matters(step, failure):
                    message = f"the loader stops at {failure.library}: {failure.problem}"
                    yield Finding("damaged-library", "error", message, self._restore(failure))
                elif self._matters(step, failure):
                    for found, supplier in self._breaks(step, failure):
                        sources.setdefault(found, (failure, supplier))
        examined = [(step.package, step.opened) for step in self._steps if step.package]
        for found, severity in graded(self._inventory, sources, examined):
            failure, supplier = sources[found]
            yield self._worded(found, "error" if self._program else severity, failure, supplier)

    def _matters(self, step: Step, failure: Failure) -> bool:
        name = failure.library.rpartition("/")[2]
        if link_names.is_driver(name):
            # With no driver nothing is wrong with the environment; an old one lacks symbols.
            return failure.kind == "symbol" and name in failure.needer.needs
        if failure.kind == "not-found" and step.opened == name:
            # The rules judge what a framework opens by name and nothing has.
            return False
        is_ours = component_of(name) or host_of(name)
        return bool(self._program or is_ours or failure.kind in ("symbol", "version"))

    def _breaks(self, step: Step, failure: Failure) -> Iterator[tuple[Break, Loaded | None]]:
        needer, owner = failure.needer, self._stack.owner(failure.needer.path)
        path = str(_tidy(needer))
        package = owner or Package("pypi", "", "")
        by_library = defaultdict(list)
        for symbol in sorted(failure.symbols):
            by_library[failure.library or self._library_of(symbol, needer)].append(symbol)
        if failure.kind == "version":
            by_library[failure.library].append(f"version {failure.version}")
        if failure.kind == "not-found":
            provider = self._provider_of(failure.library)
            yield Break(package, path, failure.library, provider=provider), None
        for library, symbols in by_library.items():
            supplier = needer.needs.get(library)
            if host_of(library) and step.package:
                # Its other binaries may be loaded first, globally.
                siblings = (file.exports for file in self._processes.binaries[step.package])
                for exports in siblings:
                    symbols = sorted(exports.lacking(frozenset(symbols), ""))
            is_whole = needer.needs.keys() >= set(needer.file.dynamic.needed)
            if symbols and (supplier or (self._program and is_whole)):
                provider = self._stack.owner(supplier.path) if supplier else None
                yield Break(package, path, library, tuple(symbols), provider), supplier

    def _library_of(self, symbol: str, needer: Loaded) -> str:
        """For an import without a version: the needed library that should have had it."""
        owner = link_names.owner_of(symbol)
        for name in needer.file.dynamic.needed:
            host = host_of(name)
            if owner and component_of(name) == owner.component:
                return name
            if not owner and host and link_names.symbols_of(frozenset([host])).match(symbol):
                return name
        return ""

    def _provider_of(self, soname: str) -> Package | None:
        providers = self._inventory.providers.get(component_of(soname) or "", ())
        hosts = (p for p, host in self._processes.hosts.items() if host == host_of(soname))
        return providers[0].package if providers else next(hosts, None)

    def _worded(
        self, found: Break, severity: Severity, failure: Failure, supplier: Loaded | None
    ) -> Finding:
        needer, name = failure.needer, found.package.name
        if host_of(found.soname) and name:
            exports = supplier.file.exports.by_version.get("", ()) if supplier else ()
            options = "--force-reinstall", "--no-deps", "--no-build-isolation"
            rebuild = self._remedies.pip("install", *options, "--no-binary", name, name)
            fix = RELOCK if found.package.build or found.package.ecosystem == "conda" else rebuild
            return abi_mismatch(found, severity, needer.file.imports.get("", ()), exports, fix)
        who = found.needer if name else found.path
        shadows = [loaded for loaded in (supplier, needer) if loaded in self._shadows and loaded]
        self._at_fault.update(shadows if severity == "error" else ())
        version = first_with(self._inventory, found)
        if shadows:
            fix = self._unshadow(shadows[0])
        elif found.provider and version:
            fix = self._remedies.install(found.provider, version)
        else:
            fix = RELOCK
        if not found.symbols:
            if self._program and found.soname in self._stack.own:
                fix = self._remedies.run(str(self._program))
            lack = f"{found.provider} lacks" if found.provider else "the loader does not find"
            lack = "is not on its search path" if found.soname in self._stack.own else lack
            message = f"{who} needs {found.soname}, which {lack}"
            return Finding("missing-library", severity, message, fix, name)
        lack = "no loaded library has"
        if supplier:
            owner = f" of {found.provider}" if found.provider else ""
            lack = f"{_tidy(supplier)}{owner} lacks; {why(supplier)} picks that copy"
        code = "missing-symbol" if component_of(found.soname) or failure.symbols else "abi-mismatch"
        message = f"{who} needs {some(found.symbols, SYMBOLS_SHOWN)}, which {lack}"
        return Finding(code, severity, message, fix, name)

    def _restore(self, failure: Failure) -> str:
        paths = self._stack.own.get(failure.library, ())
        owner = next((self._stack.owners[path] for path in paths if path in failure.problem), None)
        return (
            self._remedies.install(owner, again=True) if owner else "Delete or replace that file."
        )

    def _shadowing(self) -> Iterator[Finding]:
        groups: dict[tuple[Path, str], list[Loaded]] = defaultdict(list)
        for loaded in self._shadows:
            groups[_tidy(loaded).parent, why(loaded)].append(loaded)
        for (folder, route), group in groups.items():
            names = some(dict.fromkeys(loaded.name for loaded in group), 5)
            is_broken = not self._at_fault.isdisjoint(group)
            message = f"{route} makes {names} load from {folder}, not from the environment"
            message += ", and the mixture does not link" if is_broken else ""
            owner = self._stack.owners[self._shadowed_by(group[0]) or ""].name
            severity: Severity = "error" if is_broken else "warning"
            yield Finding("shadowed-library", severity, message, self._unshadow(group[0]), owner)

    def _unshadow(self, loaded: Loaded) -> str:
        run = self._remedies.run(str(self._program or "python"))
        if loaded.route not in _VARIABLES or self._program:
            return run
        entry = Path(loaded.path if loaded.route == "LD_PRELOAD" else loaded.origin)
        value = self._variables.get(loaded.route, "")
        return f"{self._remedies.without(loaded.route, value, entry)}  # or: {run}"

    def _off_the_path(self) -> Iterator[Finding]:
        """Libraries that the environment has, where a package that needs them does not look."""
        unfound: dict[Package, list[str]] = defaultdict(list)
        # Such a package looks for the libraries that it uses; the rest it may no longer need.
        looks_for_wheels = set()
        for step in self._steps:
            package = step.package
            if package is None or (package in self._stack.providers and not package.build):
                continue
            framework = self._inventory.catalog.framework_of(package.name)
            if not (framework and framework.finds_wheels):
                names = (n.name for n in step.load.new if n.route == "fallback")
                unfound[package] += filter(component_of, names)
                if "/" not in step.opened and any(root.through for root in step.load.scope[:1]):
                    looks_for_wheels.add(package)
        for package, missed in unfound.items():
            if missed:
                message = (
                    f"{package} does not find the environment's {some(dict.fromkeys(missed))} "
                    "unless something has loaded them first"
                )
                severity: Severity = "note" if package in looks_for_wheels else "warning"
                yield Finding(
                    "missing-library", severity, message, self._remedies.run(), package.name
                )
