"""Which copy of each CUDA library the loader picks, why, and where that is not the right one."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from cudalock.binaries.loader import Loaded
from cudalock.doctor.processes import Step
from cudalock.doctor.remedies import Remedies
from cudalock.findings import Code, Finding, Severity
from cudalock.inventory import Package
from cudalock.inventory.prefix.stack import Stack
from cudalock.manifests.link_names import component_of, conventions, is_driver
from cudalock.rules.breaks import some

_LIBRARIES_SHOWN = 5


@dataclass(frozen=True)
class Winner:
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


def winners(stack: Stack, loaded: list[Loaded]) -> list[Winner]:
    """A soname appears twice if two processes pick different files."""
    found: dict[tuple[str, Path], Winner] = {}
    for each in loaded:
        if component_of(each.name) or is_driver(each.name):
            winner = Winner(
                each.soname, str(each.location), why(each), str(stack.owner(each) or "")
            )
            found.setdefault((each.soname, each.location.resolve()), winner)
    return [found[key] for key in sorted(found)]


class Shadows:
    """Files from outside that load in place of the environment's."""

    def __init__(
        self,
        stack: Stack,
        loaded: list[Loaded],
        remedies: Remedies,
        variables: Mapping[str, str],
        program: Path | None,
    ) -> None:
        self._remedies, self._variables, self._program = remedies, variables, program
        # The package whose copy each one hides.
        self.hidden: dict[Loaded, Package] = {}
        for each in loaded:
            own = stack.own.get(each.soname) or stack.own.get(each.name)
            # A package's private copy, and a second provider, are no intruders.
            if own and not (stack.owner(each) or any(map(each.location.samefile, own))):
                self.hidden[each] = stack.owners[own[0]]

    def findings(self, at_fault: Container[Loaded]) -> Iterator[Finding]:
        """`at_fault` holds the files on either side of a link that fails."""
        groups = defaultdict(list)
        for loaded in self.hidden:
            groups[loaded.location.parent, loaded.route].append(loaded)
        for (folder, _), group in groups.items():
            names = some(dict.fromkeys(loaded.name for loaded in group), _LIBRARIES_SHOWN)
            first, is_broken = group[0], any(loaded in at_fault for loaded in group)
            message = f"{why(first)} makes {names} load from {folder}, not from the environment"
            message += ", and the mixture does not link" if is_broken else ""
            severity: Severity = "error" if is_broken else "warning"
            yield Finding(
                Code.SHADOWED_LIBRARY, severity, message, self.fix(first), self.hidden[first].name
            )

    def fix(self, loaded: Loaded) -> str:
        run = self._remedies.run(str(self._program or "python"))
        # A program may need that folder for its other libraries.
        if loaded.route not in self._variables or self._program:
            return run
        # All at once, since one export would undo another.
        files = [each.location for each in self.hidden if each.route == loaded.route]
        entries = files if loaded.route == "LD_PRELOAD" else [file.parent for file in files]
        without = self._remedies.without(loaded.route, self._variables[loaded.route], entries)
        return f"{without}  # or: {run}"


def off_the_path(stack: Stack, steps: list[Step], remedies: Remedies) -> Iterator[Finding]:
    """Libraries that the environment has, where a package that needs them does not look."""
    unfound: dict[Package, list[str]] = defaultdict(list)
    # Such a package looks for the libraries that it uses; the rest it may no longer need.
    looks_for_wheels = set()
    for step in steps:
        package = step.package
        if package is None or (package in stack.providers and not package.build):
            continue
        framework = stack.inventory.catalog.framework_of(package.name)
        has_finder = not stack.installed[package].requires.isdisjoint(conventions().finders)
        if not (has_finder or (framework and framework.finds_wheels)):
            names = (loaded.name for loaded in step.load.new if loaded.route == "fallback")
            unfound[package] += filter(component_of, names)
            if "/" not in step.opened and any(root.through for root in step.load.scope[:1]):
                looks_for_wheels.add(package)
    for package, missed in unfound.items():
        if missed:
            listed = some(dict.fromkeys(missed), _LIBRARIES_SHOWN)
            message = f"{package} finds the environment's {listed} only if already loaded"
            severity: Severity = "note" if package in looks_for_wheels else "warning"
            yield Finding(Code.MISSING_LIBRARY, severity, message, remedies.run(), package.name)
