"""This module carries the settings of [tool.uv] into a spec, whose own keys win over them."""

import re
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from cudalock.findings import Code, Finding, note
from cudalock.spec import values
from cudalock.spec.cutoffs import cutoff, cutoff_or_none
from cudalock.spec.model import BuildSettings, DeclaredMetadata, Scoped, Spec
from cudalock.spec.pyproject import ProjectFile
from cudalock.spec.pyproject_tables import DEV, ForPackage, UvSettings
from cudalock.spec.table import Invalid

# These keys of [tool.uv] have no bearing on what a lock for one machine holds.
_IRRELEVANT = re.compile(
    r"environments|required-(environments|version)|fork-strategy|managed|add-bounds|build-backend"
    r"|(no-)?cache.*|compile-bytecode|concurrent-.*|link-mode|native-tls|system-certs|preview.*"
    r"|(python|pypy)-.*|publish-url|check-url|trusted-publishing|keyring-provider|pip|audit"
    r"|no-build-isolation.*|torch-backend"
)


def with_settings(spec: Spec, root: ProjectFile) -> Spec:
    uv, name = root.uv, values.package_name
    excluded = [name(each) for each in uv.exclude_dependencies if isinstance(each, str)]
    spec = replace(
        spec,
        exclude=tuple(sorted({*spec.exclude, *excluded})),
        scoped_overrides=scoped(uv.override_dependencies, values.requirement),
        scoped_exclusions=scoped(uv.exclude_dependencies, name),
        builds=_builds(uv) | spec.builds,
        reading_notes=(*spec.reading_notes, *_not_honoured(root)),
    )
    return _with_cutoffs(_with_metadata(spec, uv), uv)


def scoped(
    entries: Iterable[str | ForPackage], convert: Callable[[str], str]
) -> tuple[Scoped, ...]:
    """Return those of uv's overrides or exclusions that hold for one package's dependencies."""
    found = []
    for entry in entries:
        if isinstance(entry, ForPackage):
            name, version = values.package_name(entry.package.name), entry.package.version
            dependencies = tuple(map(convert, entry.dependencies))
            found.append(Scoped(name, dependencies, version and values.version(version)))
    return tuple(found)


def _builds(uv: UvSettings) -> dict[str, BuildSettings]:
    builds = {}
    for key in uv.extra_build_dependencies | uv.extra_build_variables:
        given = uv.extra_build_dependencies.get(key, ())
        texts = (each if isinstance(each, str) else each.requirement for each in given)
        builds[values.package_name(key)] = BuildSettings(
            tuple(map(values.requirement, texts)), uv.extra_build_variables.get(key, {})
        )
    return builds


def _with_metadata(spec: Spec, uv: UvSettings) -> Spec:
    stated: dict[str, list[DeclaredMetadata]] = {}
    for each in uv.dependency_metadata:
        if (name := values.package_name(each.name)) not in spec.metadata:
            requires = tuple(map(values.requirement, each.requires_dist))
            version = each.version and values.version(each.version)
            stated.setdefault(name, []).append(DeclaredMetadata(requires, version))
    return replace(
        spec,
        metadata={name: entries[0] for name, entries in stated.items()} | spec.metadata,
        more_metadata={name: tuple(rest) for name, (_, *rest) in stated.items() if rest},
    )


def _with_cutoffs(spec: Spec, uv: UvSettings) -> Spec:
    try:
        own = {
            values.package_name(n): cutoff_or_none(v) for n, v in uv.exclude_newer_package.items()
        }
        if spec.exclude_newer is None and uv.exclude_newer not in (None, False):
            general = cutoff(uv.exclude_newer)
            spec = replace(spec, exclude_newer=general.moment, cooldown=general.duration)
    except Invalid as problem:
        raise Invalid(f"uv's exclude-newer: {problem}", problem.fix) from None
    return replace(spec, package_cutoffs=own)


def _not_honoured(root: ProjectFile) -> Iterator[Finding]:
    honoured = set(UvSettings.__struct_encode_fields__)
    if root.uv.default_groups != (DEV,):
        honoured.remove("default-groups")
    keys = []
    for key in root.uv_table:
        if key not in honoured and not _IRRELEVANT.fullmatch(key):
            keys.append(f"tool.uv.{key}")
    if root.tool.poetry.group:
        keys.append("tool.poetry.group")
    tools = root.table.get("tool", {})
    keys += [f"tool.{name}" for name in ("pixi", "pdm") if name in tools]
    if keys:
        yield note(Code.NOT_CARRIED, "not-honoured", keys=keys)
