"""This module gives a spec the packages of its [project] table, and the project's Python."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from cudalock.findings import Code, Finding, note
from cudalock.indexes.pypi.interpreter import Interpreter
from cudalock.manifests.catalog import Catalog, major_in_name
from cudalock.model import CPU, series_of
from cudalock.spec import conflicts, values
from cudalock.spec.entries import package_entry
from cudalock.spec.location import read_text
from cudalock.spec.model import Listed, Spec
from cudalock.spec.overrides import name_in, overrides_of
from cudalock.spec.pyproject import ProjectFile, Written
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
        self,
        project: ProjectFile,
        table: Table,
        tracker: SourceTracker,
        interpreter: Interpreter,
        spec: Spec,
    ) -> None:
        self._project, self._table, self._spec = project, table, spec
        self._tracker, self._applies = tracker, interpreter.applies
        self._notes: list[Finding] = []

    def added_to_spec(self, catalog: Catalog) -> Spec:
        project, spec = self._project, self._spec
        if not admits_python(wanted := project.project.requires_python, spec.target.python):
            problem = f"the project requires Python {wanted}, not {spec.target.python}"
            raise project.error(
                problem, "Set `python` under [tool.cudalock] to one that it admits."
            )
        extras = self._chosen("extras", project.extras() or {})
        groups = self._groups(extras)
        found = {_MAIN: self._required(self._dependencies(), extras)}
        for name in groups:
            found[name] = self._required(project.group(name), (), name)
        followed = {*extras}
        # A workspace member may ask for an extra of the project.
        while more := sorted(self._tracker.own_extras - followed):
            followed.update(more)
            found[_MAIN] += self._required((), more)
        found[_MAIN] += self._added_by_overrides()
        if project.name and project.is_package:
            found[_MAIN].append(self._tracker.follow(project.name))
        found = {group: list(self._with_own_ranges(found[group])) for group in found}
        spec = _with_frameworks(spec, catalog, found)
        return replace(
            spec,
            packages=tuple(sorted({*spec.packages, *map(str, found.pop(_MAIN))})),
            groups={group: tuple(sorted(set(map(str, found[group])))) for group in sorted(found)},
            extras=tuple(sorted(extras)),
            reading_notes=(*spec.reading_notes, *self._notes),
        )

    def _dependencies(self) -> list[Written]:
        project = self._project
        if "project" not in project.table and not project.tool.poetry.dependencies:
            # The root of a workspace that is no project itself stands for all of its members.
            return [Written(name) for name in project.workspace.members]
        if project.project.dependencies and not project.name:
            raise project.error("[project] has no name", 'Add one, such as name = "app".')
        found = project.dependencies()
        if found is None and not self._table.names(str).keys() & {"packages", "framework"}:
            fix = "List them under [project], or as `packages` under [tool.cudalock]."
            raise project.error("[project] does not state the dependencies", fix)
        return [Written(text) for text in found or ()]

    def _chosen(self, key: str, known: Iterable[str]) -> tuple[str, ...]:
        names = self._table.each(key, values.package_name)
        for name in sorted(set(names).difference(known)):
            fix = did_you_mean(name, known) or f"It has: {', '.join(known) or 'none'}."
            raise self._table.error(key, f"the project has no {key[:-1]} {name}", fix)
        return names

    def _groups(self, extras: Collection[str]) -> list[str]:
        """Return the groups to lock. Unless the spec chooses, those that cannot be are left out."""
        project, python = self._project, self._spec.target.python
        is_chosen = "groups" in self._table.names(str)
        groups = []
        for name in self._chosen("groups", project.groups) if is_chosen else project.groups:
            wanted = project.python_of(name)
            if admits_python(wanted, python):
                groups.append(name)
            elif is_chosen:
                problem = f"the group {name} requires Python {wanted}, not {python}"
                raise project.error(problem, "Leave it out of `groups`, or change `python`.")
            else:
                self._notes.append(note(Code.NOT_CARRIED, "group-python", name=name, found=wanted))
        left_out = conflicts.groups_to_leave_out(project, extras, groups, are_chosen=is_chosen)
        if left_out:
            self._notes.append(note(Code.NOT_CARRIED, "conflicting-groups", names=left_out))
        return [name for name in groups if name not in left_out]

    def _required(
        self, entries: Iterable[Written], extras: Iterable[str], group: str = _MAIN
    ) -> list[Requirement]:
        """Return what the entries and the extras require of the target, after uv's overrides."""

        def applies(entry: Written) -> bool:
            return self._applies(package_entry(entry.text).requirement, entry.extra)

        python, found = self._spec.target.python, []
        entries = [each for each in entries if admits_python(each.requires_python, python)]
        for entry in self._project.with_own_extras(entries, extras, applies):
            groups = (entry.group, group) if entry.group else ()
            for text in self._overridden(entry):
                requirement = self._tracker.follow(text, entry.extra, groups)
                if self._applies(requirement, entry.extra):
                    requirement.marker = None
                    found.append(requirement)
        return found

    def _overridden(self, entry: Written) -> list[str]:
        overrides, release = overrides_of(self._spec), self._release()
        if entry.group:
            # A group is no part of the project's own metadata.
            return overrides.not_excluded(overrides.applied([entry.text]), *release)
        name = name_in(entry.text)
        return [text for text in overrides.applied([entry.text], *release) if name_in(text) == name]

    def _release(self) -> tuple[str, str]:
        return self._project.name, self._project.project.version

    def _added_by_overrides(self) -> list[Requirement]:
        """An override that is scoped to the project adds what the project does not require."""
        optional = [text for texts in (self._project.extras() or {}).values() for text in texts]
        stated = set(map(name_in, (*(self._project.dependencies() or ()), *optional)))
        added = overrides_of(self._spec).applied((), *self._release())
        return self._required([Written(text) for text in added if name_in(text) not in stated], ())

    def _with_own_ranges(self, requirements: list[Requirement]) -> Iterator[Requirement]:
        """The table's `overrides` and any exclusion hold for the project's own dependencies too."""
        spec = self._spec
        overrides = [Requirement(text) for text in spec.overrides]
        for each in requirements:
            for override in overrides if each.name not in spec.replaced else ():
                if override.name == each.name and self._applies(override):
                    each.url = override.url or each.url
                    each.specifier = SpecifierSet() if each.url else override.specifier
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
