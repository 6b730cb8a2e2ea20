"""This module keeps apart the extras and groups that `conflicts` under [tool.uv] names."""

from collections.abc import Collection, Iterator

from packaging.utils import canonicalize_name

from cudalock.spec.pyproject import ProjectFile
from cudalock.spec.pyproject_tables import DEV

# This is "extra" or "group", and a name.
_Side = tuple[str, str]


def groups_to_leave_out(
    project: ProjectFile, extras: Collection[str], groups: Collection[str], *, are_chosen: bool
) -> list[str]:
    """Return the groups that cannot be locked with the rest, or raise if one of them must be.

    A group takes the side of every group that it includes. Those that uv installs by default stay.
    """
    if not project.workspace.root.uv.conflicts:
        return []
    sides = {name: {("group", each) for each in project.reached_from(name)} for name in groups}
    defaults = project.uv.default_groups
    staying = {DEV} if isinstance(defaults, str) else {DEV, *map(canonicalize_name, defaults)}
    fixed = {("extra", name) for name in extras}
    for name in groups:
        if are_chosen or name in staying:
            fixed |= sides[name]
    left_out = set()
    for conflict in _conflicts(project):
        if len(conflict & fixed) > 1:
            named = " and ".join(f"the {kind} {name}" for kind, name in sorted(conflict & fixed))
            fix = "Choose one with `extras` or `groups`, or give each an environment."
            raise project.error(f"tool.uv.conflicts says that {named} exclude each other", fix)
        if len(conflict & fixed.union(*sides.values())) > 1:
            left_out |= {name for name in groups if sides[name] & (conflict - fixed)}
    return sorted(left_out)


def _conflicts(project: ProjectFile) -> Iterator[set[_Side]]:
    for entries in project.workspace.root.uv.conflicts:
        conflict: set[_Side] = set()
        for entry in entries:
            if canonicalize_name(entry.get("package", project.name)) == project.name:
                conflict |= {(kind, canonicalize_name(name)) for kind, name in entry.items()}
        yield conflict
