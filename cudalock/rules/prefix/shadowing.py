"""These rules say which copy of each CUDA library the loader picks, and where that is wrong."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from cudalock.findings import Code, Finding, Severity, error, warning, worded
from cudalock.inventory import Package
from cudalock.inventory.prefix.contents import PrefixContents
from cudalock.inventory.prefix.processes import Step
from cudalock.linking.loader import Loaded
from cudalock.manifests.link_names import component_of, conventions, is_driver
from cudalock.rules.prefix.remedies import Remedies


@dataclass(frozen=True)
class ResolvedLibrary:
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


def resolved_libraries(contents: PrefixContents, loaded: list[Loaded]) -> list[ResolvedLibrary]:
    """List the copies that win. A soname appears twice if two processes pick different files."""
    found: dict[tuple[str, Path], ResolvedLibrary] = {}
    for each in loaded:
        if component_of(each.name) or is_driver(each.name):
            owner = str(contents.owner(each) or "")
            library = ResolvedLibrary(each.soname, str(each.location), why(each), owner)
            found.setdefault((each.soname, each.location.resolve()), library)
    return [found[key] for key in sorted(found)]


class Shadows:
    """These are files from outside that load in place of the environment's."""

    def __init__(
        self,
        contents: PrefixContents,
        loaded: list[Loaded],
        remedies: Remedies,
        variables: Mapping[str, str],
        program: Path | None,
    ) -> None:
        self._remedies, self._variables, self._program = remedies, variables, program
        # The package whose copy each one hides.
        self.hidden: dict[Loaded, Package] = {}
        for each in loaded:
            own = contents.own.get(each.soname) or contents.own.get(each.name)
            # A package's private copy, and a second provider, are no intruders.
            if own and not (contents.owner(each) or any(map(each.location.samefile, own))):
                self.hidden[each] = contents.owners[own[0]]

    def findings(self, at_fault: Container[Loaded]) -> Iterator[Finding]:
        """`at_fault` holds the files on either side of a link that fails."""
        groups = defaultdict(list)
        for loaded in self.hidden:
            groups[loaded.location.parent, loaded.route].append(loaded)
        for (folder, _), group in groups.items():
            first, names = group[0], dict.fromkeys(loaded.name for loaded in group)
            about = {"package": self.hidden[first], "required": names, "found": folder}
            about |= {"why": why(first), "fix": self.fix(first)}
            if any(loaded in at_fault for loaded in group):
                yield error(Code.SHADOWED_LIBRARY, "breaks-a-link", **about)
            else:
                yield warning(Code.SHADOWED_LIBRARY, "from-outside", **about)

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


def off_the_path(
    contents: PrefixContents, steps: list[Step], remedies: Remedies
) -> Iterator[Finding]:
    """Report libraries that the environment has, where a package that needs them does not look."""
    unfound: dict[Package, list[str]] = defaultdict(list)
    # Such a package looks for the libraries that it uses; the rest it may no longer need.
    looks_for_wheels = set()
    for step in steps:
        package = step.package
        if package is None or (package in contents.providers and not package.build):
            continue
        framework = contents.inventory.catalog.framework_of(package.name)
        has_finder = not contents.installed[package].requires.isdisjoint(conventions().finders)
        if not (has_finder or (framework and framework.finds_wheels)):
            names = (loaded.name for loaded in step.load.new if loaded.route == "fallback")
            unfound[package] += filter(component_of, names)
            if "/" not in step.opened and any(root.through for root in step.load.scope[:1]):
                looks_for_wheels.add(package)
    for package, missed in unfound.items():
        if missed:
            severity: Severity = "note" if package in looks_for_wheels else "warning"
            about = {"package": package, "required": dict.fromkeys(missed), "fix": remedies.run()}
            yield worded(severity, Code.MISSING_LIBRARY, "only-if-loaded", **about)
