"""This module gives a spec the packages of its [project] table, and the project's Python."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from cudalock.findings import Code, note
from cudalock.indexes.pypi.interpreter import Interpreter
from cudalock.manifests.catalog import Catalog, major_in_name
from cudalock.model import CPU, series_of
from cudalock.spec import values
from cudalock.spec.location import read_text
from cudalock.spec.model import Listed, Spec
from cudalock.spec.pyproject import ProjectFile
from cudalock.spec.pyproject_tables import DEV
from cudalock.spec.sources import SourceTracker
from cudalock.spec.table import Invalid, Table, did_you_mean

_PYTHONS = [f"3.{minor}" for minor in range(6, 30)]
# This stands for what is installed whichever groups are chosen.
_MAIN = ""


def default_python(project: ProjectFile) -> str:
    """Return the version in .python-version, or else the oldest that `requires-python` admits."""
    for folder in (project.folder, project.workspace.root.folder):
        path = folder / ".python-version"
        text = read_text(path).removeprefix("\ufeff") if path.is_file() else ""
        # The file may instead name a pyenv environment, which tells no version.
        if found := re.search(r"(?m)^\s*(?:c?python[@-]?)?(3\.\d+(?:\.\d+)?t?)", text):
            with suppress(Invalid):
                return values.python(found[1])
    wanted = project.project.requires_python
    return next((each for each in _PYTHONS if wanted and admits_python(wanted, each)), "")


def admits_python(requires_python: str, python: str) -> bool:
    """A version such as "3.11" is admitted if any of its patch releases is."""
    version = python.removesuffix("t")
    exact = f"=={version}.*" if version == series_of(version) else f"=={version}"
    try:
        return not (SpecifierSet(requires_python) & exact).is_unsatisfiable()
    except InvalidSpecifier:
        return True  # as pip does


class ProjectPackages:
    """It collects what the project requires in one environment, by group."""

    def __init__(
        self, project: ProjectFile, table: Table, tracker: SourceTracker, interpreter: Interpreter
    ) -> None:
        self._project, self._table = project, table
        self._tracker, self._applies = tracker, interpreter.applies
        self._extras = project.extras()

    def added_to(self, spec: Spec, catalog: Catalog) -> Spec:
        project = self._project
        if not admits_python(wanted := project.project.requires_python, spec.target.python):
            problem = f"the project requires Python {wanted}, not {spec.target.python}"
            raise project.error(
                problem, "Set `python` under [tool.cudalock] to one that it admits."
            )
        extras = self._chosen("extras", self._extras or {})
        groups, left_out = self._groups(extras)
        found = {_MAIN: list(self._expanded(self._dependencies(), extras))}
        found |= {name: list(self._expanded(entries, ())) for name, entries in groups.items()}
        followed = {*extras}
        # A workspace member may ask for an extra of the project.
        while more := sorted(self._tracker.own_extras - followed):
            followed.update(more)
            found[_MAIN] += self._expanded((), more)
        if project.name and project.is_package:
            found[_MAIN].append(self._tracker.follow(project.name))
        found = {group: list(self._overridden(spec, found[group])) for group in found}
        spec = _with_frameworks(spec, catalog, found)
        notes = [note(Code.NOT_CARRIED, "conflicting-groups", names=left_out)] * bool(left_out)
        return replace(
            spec,
            packages=tuple(sorted({*spec.packages, *map(str, found.pop(_MAIN))})),
            groups={group: tuple(sorted(set(map(str, found[group])))) for group in sorted(found)},
            extras=tuple(sorted(extras)),
            reading_notes=(*spec.reading_notes, *notes),
        )

    def _dependencies(self) -> list[tuple[str, str]]:
        project = self._project
        if "project" not in project.table and not project.tool.poetry.dependencies:
            # The root of a workspace that is no project itself stands for all of its members.
            return [(name, "") for name in project.workspace.members]
        if project.project.dependencies and not project.name:
            raise project.error("[project] has no name", 'Add one, such as name = "app".')
        found = project.dependencies()
        if found is None and not self._table.names(str).keys() & {"packages", "framework"}:
            fix = "List them under [project], or as `packages` under [tool.cudalock]."
            raise project.error("[project] does not state the dependencies", fix)
        return [(text, "") for text in found or ()]

    def _chosen(self, key: str, known: Iterable[str]) -> tuple[str, ...]:
        names = self._table.each(key, values.package_name)
        for name in sorted(set(names).difference(known)):
            fix = did_you_mean(name, known) or f"It has: {', '.join(known) or 'none'}."
            raise self._table.error(key, f"the project has no {key[:-1]} {name}", fix)
        return names

    def _groups(self, extras: Iterable[str]) -> tuple[dict[str, list[tuple[str, str]]], list[str]]:
        """Return the groups to lock, and those that are left out since they conflict."""
        project, groups = self._project, self._project.groups()
        is_chosen = "groups" in self._table.names(str)
        active = {("extra", name) for name in extras}
        active |= {("group", n) for n in (self._chosen("groups", groups) if is_chosen else groups)}
        left_out, usual = set(), {DEV, *project.uv.default_groups}
        for conflict in project.workspace.root.uv.conflicts:
            own = (each for each in conflict if each.get("package", project.name) == project.name)
            sides = {(k, values.package_name(v)) for each in own for k, v in each.items()} & active
            if len(sides) > 1 and not is_chosen:
                left_out |= {name for kind, name in sides if kind == "group" and name not in usual}
                sides -= {("group", name) for name in left_out}
            if len(sides) > 1:
                named = " and ".join(f"the {kind} {name}" for kind, name in sorted(sides))
                fix = "Choose one with `extras` or `groups`, or give each an environment."
                raise project.error(f"tool.uv.conflicts says that {named} exclude each other", fix)
        kept = {n: groups[n] for n in groups if ("group", n) in active and n not in left_out}
        return kept, sorted(left_out)

    def _expanded(
        self, entries: Iterable[tuple[str, str]], extras: Iterable[str]
    ) -> Iterator[Requirement]:
        """Yield what applies to the target. An entry like `myproject[gpu]` gives that extra's."""
        queue = [(text, "", group) for text, group in entries]
        seen: set[str] = set()

        def add(names: Iterable[str]) -> None:
            for extra in sorted(set(names) - seen):
                if extra not in (self._extras or {}):
                    raise self._project.error(f"the project states no extra {extra}")
                seen.add(extra)
                queue.extend((text, extra, "") for text in (self._extras or {})[extra])

        add(extras)
        for text, extra, group in queue:
            asked = set(self._tracker.own_extras)
            requirement = self._tracker.follow(text, extra, group)
            if not self._applies(requirement, extra):
                continue
            if requirement.name == self._project.name:
                self._tracker.own_extras = asked
                add(requirement.extras)
            else:
                requirement.marker = None
                yield requirement

    def _overridden(self, spec: Spec, requirements: list[Requirement]) -> Iterator[Requirement]:
        """As in uv, an override or an exclusion holds for the project's own dependencies too."""
        overrides = [Requirement(text) for text in spec.overrides]
        for each in requirements:
            for override in overrides:
                if override.name == each.name and self._applies(override):
                    each.specifier, each.url = override.specifier, override.url or each.url
                    each.specifier = SpecifierSet() if each.url else each.specifier
            if each.name not in spec.exclude:
                yield each


def _with_frameworks(spec: Spec, catalog: Catalog, found: dict[str, list[Requirement]]) -> Spec:
    """Move the frameworks out of `found`. One that the table has under `packages` stays."""
    listed = {entry.name: entry for entry in spec.framework}
    plain = {Requirement(text).name for text in spec.packages}
    plain |= {each.name for requirements in found.values() for each in requirements if each.url}
    for group, requirements in found.items():
        for each in list(requirements):
            row = catalog.framework_of(each.name) or catalog.frameworks.get(each.name)
            names = (row.name, row.distribution(major_in_name(each.name) or 0)) if row else ()
            if row is None or each.name not in names or each.name in plain:
                continue
            if spec.cuda == CPU and not row.cpu:
                continue
            entry = replace(values.framework(catalog, str(each)), groups=(group,) * bool(group))
            listed[entry.name] = joined(listed.get(entry.name, entry), entry)
            requirements.remove(each)
    # A companion follows its framework, wherever an alphabetical list has put it.
    ranked = sorted(
        listed.values(), key=lambda e: (bool(e.groups), bool(catalog.companion_of(e.name)))
    )
    first = [listed[entry.name] for entry in spec.framework]
    return replace(spec, framework=(*first, *(entry for entry in ranked if entry not in first)))


def joined(one: Listed, other: Listed) -> Listed:
    return Listed(
        one.name,
        str(SpecifierSet(one.specifier) & other.specifier),
        tuple(sorted({*one.extras, *other.extras})),
        one.major or other.major,
        tuple(sorted({*one.groups, *other.groups})) if one.groups and other.groups else (),
    )
