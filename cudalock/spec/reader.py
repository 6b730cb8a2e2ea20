"""This module turns spec.toml into `Spec` values."""

import re
import tomllib
import unicodedata
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from cudalock.errors import BadInput
from cudalock.findings import Code
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import VariantIndex
from cudalock.model import CPU, Target, numbers
from cudalock.spec import values
from cudalock.spec.builds import read_build
from cudalock.spec.model import DEFAULT_CHANNELS, Accepted, DeclaredMetadata, Listed, Spec
from cudalock.spec.schema import INDEX_KEYS, KEYS, MACHINE_KEYS, METADATA_KEYS
from cudalock.spec.table import Invalid, Table

SIZE_LIMIT = 256 << 10
_HOMES = {
    **dict.fromkeys(MACHINE_KEYS, "Move it under [machine]."),
    **dict.fromkeys(KEYS, "Move it above the first [table] heading."),
}


def read_spec(path: Path, catalog: Catalog) -> list[Spec]:
    try:
        with path.open("rb") as file:
            data = file.read(SIZE_LIMIT + 1)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        fix = 'Give the path of a spec. The smallest is: python = "3.12", framework = "torch".'
        raise BadInput(f"{path}: {error.strerror}", fix, Code.BAD_SPEC) from None
    if len(data) > SIZE_LIMIT:
        raise BadInput(f"{path}: a spec may be at most {SIZE_LIMIT >> 10} KiB", code=Code.BAD_SPEC)
    try:
        return parse_spec(data.decode("utf-8-sig"), catalog, str(path))
    except UnicodeDecodeError:
        fix = "Save it with the UTF-8 encoding (PowerShell's > writes UTF-16)."
        raise BadInput(f"{path}: the encoding is not UTF-8", fix, Code.BAD_SPEC) from None


def parse_spec(text: str, catalog: Catalog, file: str = "spec.toml") -> list[Spec]:
    """Return a `Spec` for each of [environments], or else one for the whole text."""
    try:
        document = tomllib.loads(text, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise BadInput(
            f"{file}: not valid TOML: {error}", _remedy(text, error), Code.BAD_SPEC
        ) from None
    top = Table(file, [("", document)]).allow((*KEYS, "environments"), _HOMES)
    environments = top.table("environments")
    specs = []
    for name in environments.names(values.environment_name):
        environments.table(name).allow(KEYS, _HOMES)
        merged = Table(file, [("", document), *environments.layers(name)])
        specs.append(_environment(merged, catalog, name))
    return specs or [_environment(top, catalog, "")]


def _remedy(text: str, error: Exception) -> str:
    """Word a fix from the character at the error, which is often invisible or pasted in."""
    place = re.search(r"line (\d+), column (\d+)", str(error))
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    if found == "\r":
        return "Its lines end in a carriage return alone. Save it with LF or CRLF line ends."
    if found == "`":
        return "Remove the Markdown fence."
    if not found.isascii():
        name = unicodedata.name(found, ascii(found)).lower()
        return f"There is a {name} there. Use plain spaces and straight quotes."
    return 'Put text and versions in straight quotes, as in cuda = "12.4.1".'


def _environment(table: Table, catalog: Catalog, name: str) -> Spec:
    index = table.table("index").allow(INDEX_KEYS, _HOMES)
    channels = tuple(c for c in table.each("channels", values.channel) if c != "nodefaults")
    spec = Spec(
        target=_target(table, catalog),
        name=name,
        framework=_frameworks(table, catalog),
        cuda=table.get("cuda", values.cuda, None),
        source=table.get("source", values.source, "pip"),
        packages=tuple(sorted(table.each("packages", values.requirement))),
        conda_packages=tuple(sorted(table.each("conda-packages", values.match_spec))),
        channels=channels or DEFAULT_CHANNELS,
        compiler=table.get("compiler", values.boolean, False),
        exclude_newer=table.get("exclude-newer", values.cutoff, None),
        index_url=index.get("url", values.url, None),
        variant_indexes={
            row.name: url
            for row in (catalog.indexes.variant_index if index.names(str) else ())
            if (url := index.get(row.name, partial(_variant_index, row), None))
        },
        package_indexes=_by_package(
            index.table("packages"), lambda t, key: t.get(key, values.url, "")
        ),
        find_links=index.each("find-links", values.url),
        builds=_by_package(table.table("build"), read_build),
        overrides=tuple(sorted(table.each("overrides", values.requirement))),
        exclude=tuple(sorted(table.each("exclude", values.package_name))),
        allow_build=tuple(sorted(table.each("allow-build", values.package_name))),
        metadata=_by_package(table.table("metadata"), _declared),
        accept=table.each("accept", _accepted),
        base_image=table.get("base-image", values.image, None),
        is_glibc_assumed="glibc" not in table.table("machine").names(str),
    )
    if not (spec.framework or spec.packages or spec.conda_packages):
        fix = 'Add framework = "torch", or `packages` or `conda-packages`.'
        raise table.error("framework", "there is nothing to lock", fix)
    if spec.target.platform == "osx-arm64" and spec.cuda != CPU:
        raise table.error("cuda", "there is no CUDA for osx-arm64", 'Write cuda = "cpu".')
    if spec.compiler and spec.cuda == CPU:
        raise table.error("compiler", 'nvcc cannot go with cuda = "cpu"', "Remove one of the two.")
    return spec


def _target(table: Table, catalog: Catalog) -> Target:
    python = table.get("python", values.python, "")
    machine = table.table("machine").allow(MACHINE_KEYS, _HOMES)
    if not python:
        raise table.error("python", "is required", 'Add python = "3.12" at the top.')
    gpus = {gpu for named in machine.each("gpus", partial(values.gpus, catalog)) for gpu in named}
    return Target(
        python,
        machine.get("platform", values.platform, "linux-64"),
        machine.get("glibc", values.glibc, "2.28"),
        machine.get("driver", values.driver, None),
        tuple(sorted(gpus, key=numbers)),
    )


def _frameworks(table: Table, catalog: Catalog) -> tuple[Listed, ...]:
    entries = table.each("framework", partial(values.framework, catalog))
    names = [entry.name for entry in entries]
    if twice := [name for name in names if names.count(name) > 1]:
        raise table.error("framework", f"{twice[0]} is listed twice", "Keep one entry.")
    return entries


def _variant_index(row: VariantIndex, value: Any) -> str | None:
    if isinstance(value, str) and value.lower() not in ("true", "false"):
        return values.url(value)
    return row.url if values.boolean(value) else None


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


def _accepted(value: Any) -> Accepted:
    fields = set(value) if isinstance(value, Mapping) else set()
    if not {"code", "reason"} <= fields <= {"code", "reason", "package"}:
        fix = 'Write { code = "missing-library", package = "name", reason = "why it is safe" }.'
        raise Invalid("each entry needs a code and a reason, and may name a package", fix)
    package = values.package_name(value["package"]) if "package" in value else ""
    return Accepted(values.text(value["code"]).lower(), values.text(value["reason"]), package)
