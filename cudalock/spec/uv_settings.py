"""This module carries uv's indexes and settings into a spec, whose own keys win over them."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from msgspec.structs import replace

from cudalock.findings import Code, Finding, note, warning
from cudalock.manifests.catalog import Catalog
from cudalock.spec import values
from cudalock.spec.model import BuildSettings, DeclaredMetadata, Spec
from cudalock.spec.pyproject import ProjectFile
from cudalock.spec.pyproject_tables import DEV, UvIndex, UvSettings
from cudalock.spec.table import Invalid, Table

# These keys of [tool.uv] have no bearing on what a lock for one machine holds.
_IRRELEVANT = re.compile(
    r"environments|required-(environments|version)|fork-strategy|managed|add-bounds|build-backend"
    r"|(no-)?cache.*|compile-bytecode|concurrent-.*|link-mode|native-tls|system-certs|preview.*"
    r"|(python|pypy)-.*|publish-url|check-url|trusted-publishing|keyring-provider|pip"
    r"|no-build-isolation.*|dependency-groups"
)
_VARIANT = re.compile(r"/(cu\d{3}|cpu)$")


def with_settings(spec: Spec, root: ProjectFile) -> Spec:
    uv, name = root.uv, values.package_name
    stated = {
        name(each.name): DeclaredMetadata(
            tuple(map(values.requirement, each.requires_dist)),
            each.version and values.version(each.version),
        )
        for each in uv.dependency_metadata
    }
    builds = {
        name(key): BuildSettings(
            tuple(
                values.requirement(each if isinstance(each, str) else each.requirement)
                for each in uv.extra_build_dependencies.get(key, ())
            ),
            uv.extra_build_variables.get(key, {}),
        )
        for key in uv.extra_build_dependencies | uv.extra_build_variables
    }
    spec = replace(
        spec,
        exclude=tuple(sorted({*spec.exclude, *map(name, uv.exclude_dependencies)})),
        metadata=stated | spec.metadata,
        builds=builds | spec.builds,
        reading_notes=(*spec.reading_notes, *_not_honoured(spec, root)),
    )
    with suppress(Invalid):
        spec = replace(spec, exclude_newer=spec.exclude_newer or values.cutoff(uv.exclude_newer))
    return spec


def _not_honoured(spec: Spec, root: ProjectFile) -> Iterator[Finding]:
    given = root.table.get("tool", {}).get("uv", {})
    honoured = set(UvSettings.__struct_encode_fields__)
    if root.uv.default_groups != (DEV,):
        honoured.remove("default-groups")
    try:
        spec.exclude_newer or values.cutoff(root.uv.exclude_newer)
    except Invalid:
        honoured.remove("exclude-newer")
    keys = [
        f"tool.uv.{key}" for key in given if key not in honoured and not _IRRELEVANT.fullmatch(key)
    ]
    keys += ["tool.poetry.group"] * bool(root.tool.poetry.group)
    keys += ["tool.pixi"] * ("pixi" in root.table.get("tool", {}))
    keys += ["tool.pdm"] * ("pdm" in root.table.get("tool", {}))
    keys += ["uv.toml"] * (root.folder / "uv.toml").is_file()
    if keys:
        yield note(Code.NOT_CARRIED, "not-honoured", keys=keys)


def with_indexes(
    spec: Spec,
    table: Table,
    catalog: Catalog,
    project: ProjectFile | None,
    chosen: Mapping[str, UvIndex],
) -> Spec:
    """`chosen` has the index that a source names for each package."""
    files = dict.fromkeys((project, project.workspace.root)) if project else {}
    shared = [each for file in files for each in file.indexes if not each.explicit]
    shared += [UvIndex(url, format="flat") for file in files for url in file.uv.find_links]
    decided = table.table("index").names(str)
    for name, index in (*sorted(chosen.items()), *(("", each) for each in shared)):
        if not index.url or name in spec.package_indexes:
            continue
        if "://" not in index.url and not name:
            found = warning(Code.NOT_CARRIED, "local-index", found=index.url)
            spec = replace(spec, reading_notes=(*spec.reading_notes, found))
            continue
        try:
            url = values.url(_with_login(index))
        except Invalid as problem:
            raise Invalid(f"the index {index.name or index.url} {problem}", problem.fix) from None
        rows = catalog.indexes.variant_index
        row = catalog.variant_index_of(name) if name else next(iter(rows), None)
        if row and (variant := _VARIANT.search(url)) and index.format != "flat":
            if row.name not in decided:
                spec = replace(spec, variant_indexes={row.name: url} | spec.variant_indexes)
            spec = replace(spec, cuda=spec.cuda or values.cuda(variant[1]))
        elif index.format == "flat":
            notes = [warning(Code.NOT_CARRIED, "flat-source", package=name)] * bool(name)
            links = tuple(dict.fromkeys((*spec.find_links, url)))
            spec = replace(spec, find_links=links, reading_notes=(*spec.reading_notes, *notes))
        elif name:
            spec = replace(spec, package_indexes=spec.package_indexes | {name: url})
        elif index.default:
            spec = replace(spec, index_url=spec.index_url or url)
        else:
            spec = replace(spec, extra_indexes=(*spec.extra_indexes, url))
    return spec


def _with_login(index: UvIndex) -> str:
    """Refer to the variables that uv takes the index's login from, if they are set."""
    stem = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', index.name.upper())}"
    names = [f"{stem}_USERNAME", f"{stem}_PASSWORD"]
    login = [f"${{{name}}}" if name in os.environ else "" for name in names]
    if not any(login) or "@" in index.url:
        return index.url
    return index.url.replace("://", f"://{':'.join(login)}@", 1)
