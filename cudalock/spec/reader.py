"""This module turns spec.toml, or [tool.cudalock] in pyproject.toml, into `Spec` values."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace
from packaging.requirements import Requirement

from cudalock.errors import BadInput
from cudalock.findings import Code
from cudalock.indexes.pypi.interpreter import Interpreter
from cudalock.indexes.redaction import without_credentials
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import VariantIndex
from cudalock.model import CPU, DEFAULT_GLIBC, Target, numbers
from cudalock.spec import uv_settings, values
from cudalock.spec.builds import read_build
from cudalock.spec.cutoffs import cutoff
from cudalock.spec.location import PYPROJECT, parse_toml, read_text
from cudalock.spec.model import (
    DEFAULT_CHANNELS,
    MAIN_INDEX,
    Accepted,
    Cutoff,
    DeclaredMetadata,
    Listed,
    Spec,
    SpecTest,
)
from cudalock.spec.project import ProjectPackages, default_python, joined
from cudalock.spec.project_indexes import ProjectIndexes
from cudalock.spec.pyproject import ProjectFile, absolute
from cudalock.spec.pyproject_tables import UvIndex, UvSettings
from cudalock.spec.schema import INDEX_KEYS, KEYS, MACHINE_KEYS, METADATA_KEYS, TEST_KEYS
from cudalock.spec.sources import SourceTracker
from cudalock.spec.table import Invalid, Table, normal_key

T = TypeVar("T")
_HOMES = {
    **dict.fromkeys(MACHINE_KEYS, "Move it under [machine]."),
    **dict.fromkeys(KEYS, "Move it above the first [table] heading."),
}


def read_spec(path: Path, catalog: Catalog) -> list[Spec]:
    return parse_spec(read_text(path), catalog, str(path))


def parse_spec(
    text: str, catalog: Catalog, file: str = "spec.toml", *, path: Path | None = None
) -> list[Spec]:
    """Return a `Spec` for each of [environments], or else one for the whole text.

    Messages call the text `file`. Local packages are found from `path`, which is `file` by default.
    """
    path, document = path or Path(file), parse_toml(text, file)
    project, prefix = None, ""
    if is_project(path, document):
        project, prefix = ProjectFile(path, document), "tool.cudalock."
        document = own_table(document, file)
    top = Table(file, [(prefix, document)]).allow((*KEYS, "environments"), _HOMES)
    environments, tables = top.table("environments"), {}
    for name in environments.names(values.environment_name):
        environments.table(name).allow(KEYS, _HOMES)
        tables[name] = Table(file, [(prefix, document), *environments.layers(name)])
    specs = []
    for name, table in (tables or {"": top}).items():
        spec = _environment(table, catalog, name, project)
        try:
            spec = _with_packages(spec, table, catalog, path.parent, project)
        except Invalid as problem:
            message = without_credentials(f"{file}: {problem}")
            raise BadInput(message, problem.fix, Code.BAD_SPEC) from None
        _refuse_contradictions(spec, table, is_project=project is not None)
        specs.append(spec)
    return specs


def is_project(path: Path, document: Mapping[str, Any]) -> bool:
    tools = document.get("tool")
    return path.name == PYPROJECT or (isinstance(tools, dict) and "cudalock" in tools)


def own_table(document: Mapping[str, Any], file: str) -> dict[str, Any]:
    table = document.get("tool", {}).get("cudalock")
    if not isinstance(table, dict):
        fix = "Add that table, which may be empty, or run `cudalock init`."
        raise BadInput(f"{file} has no [tool.cudalock]", fix, Code.BAD_SPEC)
    return table


def _extended(table: Table, key: str, convert: Callable[[Any], T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys((*table.each(key, convert), *table.each(f"add-{key}", convert))))


def _with_packages(
    spec: Spec, table: Table, catalog: Catalog, folder: Path, project: ProjectFile | None
) -> Spec:
    """Add the requirements of the table and of its project, each with its source."""
    interpreter = Interpreter(spec.target)
    tracker = SourceTracker(folder, interpreter, project)
    uv = project.workspace.root.uv if project else UvSettings()

    packages = _extended(table, "packages", tracker.follow)
    own = table.each("overrides", tracker.limit)
    general = (tracker.limit(text) for text in uv.override_dependencies if isinstance(text, str))
    of_uv = [each for each in general if each.name not in {other.name for other in own}]
    spec = replace(
        spec,
        packages=_texts(packages),
        folder=str(absolute(folder)),
        overrides=_texts((*of_uv, *own)),
        replaced=tuple(sorted({each.name for each in of_uv})),
    )
    if project:
        spec = uv_settings.with_settings(spec, project.workspace.root)
        spec = ProjectPackages(project, table, tracker, interpreter, spec).added_to_spec(catalog)
    limits = (
        *map(tracker.limit, uv.constraint_dependencies),
        *table.each("constraints", tracker.limit),
    )
    local, held = tracker.finish()
    spec = replace(spec, local=local, constraints=tuple(sorted({*_texts(limits), *held})))
    decided = table.table("index").names(str)
    return ProjectIndexes(spec, catalog, decided).added(project, tracker.indexes)


def _texts(requirements: Iterable[Requirement]) -> tuple[str, ...]:
    return tuple(sorted(set(map(str, requirements))))


def _environment(table: Table, catalog: Catalog, name: str, project: ProjectFile | None) -> Spec:
    """Read the keys that do not lead to other files."""
    index = table.table("index")
    variants = catalog.indexes.variant_index if index.names(str) else ()
    index.allow(dict.fromkeys((*INDEX_KEYS, *(row.name for row in variants))), _HOMES)
    channels = tuple(c for c in table.each("channels", values.channel) if c != "nodefaults")
    newest = table.get("exclude-newer", cutoff, Cutoff())
    own_sources = _by_package(index.table("packages"), lambda t, key: t.get(key, _own_source, None))
    return Spec(
        target=_target(table, catalog, project),
        name=name,
        framework=_frameworks(table, catalog),
        cuda=table.get("cuda", values.cuda, None),
        source=table.get("source", values.source, "pip"),
        conda_packages=tuple(sorted(_extended(table, "conda-packages", values.match_spec))),
        channels=channels or DEFAULT_CHANNELS,
        compiler=table.get("compiler", values.boolean, False),
        same_framework=table.get("same-framework", values.boolean, False),
        exclude_newer=newest.moment,
        cooldown=newest.duration,
        index_url=index.get("url", values.location, None),
        variant_indexes={
            row.name: url
            for row in variants
            if (url := index.get(row.name, partial(_variant_index, row), None))
        },
        package_indexes={name: source.url for name, source in own_sources.items()},
        find_links=index.each("find-links", values.location),
        other_indexes=index.each("extra", values.location),
        flat_indexes=tuple(sorted({each.url for each in own_sources.values() if each.is_flat})),
        variables=table.get("variables", _variables, {}),
        builds=_by_package(table.table("build"), read_build),
        exclude=tuple(sorted(table.each("exclude", values.package_name))),
        allow_build=tuple(sorted(table.each("allow-build", values.package_name))),
        metadata=_by_package(table.table("metadata"), _declared),
        accept=table.each("accept", _accepted),
        base_image=table.get("base-image", values.image, None),
        test=_test(table.table("test").allow(TEST_KEYS, _HOMES)),
        is_glibc_assumed="glibc" not in table.table("machine").names(str),
    )


def _refuse_contradictions(spec: Spec, table: Table, *, is_project: bool) -> None:
    for key in () if is_project else sorted(table.names(str).keys() & {"extras", "groups"}):
        raise table.error(key, "only a project has them", "Use [tool.cudalock] in pyproject.toml.")
    if not (spec.framework or spec.packages or spec.conda_packages or is_project):
        fix = 'Add framework = "torch", or `packages` or `conda-packages`.'
        raise table.error("framework", "there is nothing to lock", fix)
    if spec.target.platform == "osx-arm64" and spec.cuda != CPU:
        raise table.error("cuda", "there is no CUDA for osx-arm64", 'Write cuda = "cpu".')
    if spec.compiler and spec.cuda == CPU:
        raise table.error("compiler", 'nvcc cannot go with cuda = "cpu"', "Remove one of the two.")


def _target(table: Table, catalog: Catalog, project: ProjectFile | None) -> Target:
    python = table.get("python", values.python, "") or (default_python(project) if project else "")
    machine = table.table("machine").allow(MACHINE_KEYS, _HOMES)
    if not python:
        raise table.error("python", "is required", 'Add python = "3.12" at the top.')
    gpus = {gpu for named in machine.each("gpus", partial(values.gpus, catalog)) for gpu in named}
    return Target(
        python,
        machine.get("platform", values.platform, "linux-64"),
        machine.get("glibc", values.glibc, DEFAULT_GLIBC),
        machine.get("driver", values.driver, None),
        tuple(sorted(gpus, key=numbers)),
    )


def _frameworks(table: Table, catalog: Catalog) -> tuple[Listed, ...]:
    """As under `add-packages`, an added entry narrows one that is already there."""
    found: dict[str, Listed] = {}
    for key in ("framework", "add-framework"):
        entries = table.each(key, partial(values.framework, catalog))
        names = [entry.name for entry in entries]
        if twice := [name for name in names if names.count(name) > 1]:
            raise table.error(key, f"{twice[0]} is listed twice", "Keep one entry.")
        found |= {e.name: joined(found[e.name], e) if e.name in found else e for e in entries}
    return tuple(found.values())


def _variant_index(row: VariantIndex, value: Any) -> str | None:
    if isinstance(value, str) and value.lower() not in ("true", "false"):
        return values.url(value)
    return row.url if values.boolean(value) else None


def _own_source(value: Any) -> UvIndex:
    if isinstance(value, Mapping) and list(map(normal_key, value)) == ["find-links"]:
        return UvIndex(values.location(*value.values()), format="flat")
    if values.text(value).lower() == MAIN_INDEX:
        return UvIndex(MAIN_INDEX)
    return UvIndex(values.location(value))


def _variables(value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise Invalid("must be a table", 'Write it like { NCCL_DEBUG = "INFO" }.')
    return {name: values.variable(name, value[name]) for name in sorted(value)}


def _by_package(table: Table, read: Callable[[Table, str], Any]) -> dict[str, Any]:
    names = table.names(values.package_name)
    return {names[key]: read(table, key) for key in sorted(names)}


def _declared(parent: Table, key: str) -> DeclaredMetadata:
    table = parent.table(key).allow(METADATA_KEYS)
    if "requires" not in table.names(str):
        raise parent.error(key, "has no `requires`", "Write requires = [] if it needs nothing.")
    return DeclaredMetadata(
        table.each("requires", values.requirement), table.get("version", values.version, "")
    )


def _test(table: Table) -> SpecTest:
    return SpecTest(table.each("imports", _module_name), table.each("commands", _command))


def _module_name(value: Any) -> str:
    name = values.text(value)
    if not all(part.isidentifier() for part in name.split(".")):
        fix = 'Write it like "torch.nn". A statement goes under `commands`, after `python -c`.'
        raise Invalid(f"{name!r} is not the name of a module", fix)
    return name


def _command(value: Any) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise Invalid(f"{value!r} is not a command", 'Write it like "python train.py --help".')
    return value.replace("\r\n", "\n").strip()


def _accepted(value: Any) -> Accepted:
    fields = set(value) if isinstance(value, Mapping) else set()
    if not {"code", "reason"} <= fields <= {"code", "reason", "package"}:
        fix = 'Write { code = "missing-library", package = "name", reason = "why it is safe" }.'
        raise Invalid("each entry needs a code and a reason, and may name a package", fix)
    package = values.package_name(value["package"]) if "package" in value else ""
    return Accepted(values.text(value["code"]).lower(), values.text(value["reason"]), package)
