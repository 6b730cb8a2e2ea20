"""This flow writes a first spec, from this host or from an existing file."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from cudalock.errors import BadInput
from cudalock.findings import Code, Finding, note, phrase
from cudalock.host import Gpu, Host, read_host
from cudalock.indexes.cache import own_manifests
from cudalock.init import pyproject
from cudalock.init.conversion import convert
from cudalock.init.draft import Draft
from cudalock.inventory.files.reading import option, public, read_all
from cudalock.manifests.catalog import Catalog
from cudalock.model import CPU
from cudalock.spec import parse_spec, values
from cudalock.spec.table import Invalid


@dataclass(frozen=True)
class NewSpec:
    path: Path
    text: str
    # What was guessed, dropped or could not be carried over.
    findings: tuple[Finding, ...]


def init_spec(
    path: str | PathLike[str] = "spec.toml",
    *,
    from_file: str | PathLike[str] | None = None,
    python: str | None = None,
) -> NewSpec:
    """Write a spec from an environment file, or else for this host.

    A `path` named pyproject.toml gets a [tool.cudalock] table for this host, and keeps the rest.
    Raises BadInput if any other `path` exists, or if `from_file` cannot be converted.
    """
    path, catalog = Path(path), Catalog(own_manifests())
    version = option("python", values.python, python)
    if path.name == pyproject.PYPROJECT.name:
        if from_file is not None:
            fix = "Leave out --from: the table takes its packages from [project]."
            raise BadInput(f"{from_file} cannot be converted into {path}", fix, Code.USAGE)
        draft = _for_host(catalog, read_host(), version)
        text = pyproject.add_table(catalog, path, draft, version)
        return NewSpec(path, text, tuple(draft.findings))
    if from_file is None:
        draft = _for_host(catalog, read_host(), version)
    else:
        draft = convert(catalog, read_all(catalog, [Path(from_file)])[0], version, path.parent)
    text = draft.text()
    # A path that does not exist yet has its warning, and does not stop the rest being converted.
    if not any(finding.component == "path" for finding in draft.findings):
        parse_spec(text, catalog, f"the spec made from {from_file or 'this host'}", path=path)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        file = path.open("x", encoding="utf-8", newline="\n")
    except FileExistsError:
        fix = "Move it away, or choose another name with -o."
        raise BadInput(f"{path} already exists", fix, Code.FILE_IN_THE_WAY) from None
    try:
        with file:
            file.write(text)
    except OSError:
        path.unlink()
        raise
    return NewSpec(path, text, tuple(map(public, draft.findings)))


def _for_host(catalog: Catalog, host: Host, python: str) -> Draft:
    name = catalog.default_framework.name
    draft = Draft(python or "{}.{}".format(*sys.version_info), [name])
    if host.platform is None:
        draft.findings.append(note(Code.UNCHECKED, "host-platform", platform=draft.platform))
        return draft
    draft.platform, draft.glibc = host.platform, host.glibc or ""
    if host.platform.startswith("osx"):
        draft.cuda = CPU
        return draft
    if index := catalog.variant_index_of(name):
        on_pypi = {build.platform for build in catalog.builds_named(name) if build.major}
        draft.variant_indexes[index.name] = host.platform not in on_pypi
    with suppress(Invalid):
        draft.driver = values.driver(host.driver or "")
    names = {gpu: _spelling(catalog, gpu) for gpu in host.gpus}
    draft.gpus = list(dict.fromkeys(filter(None, names.values())))
    unknown = [gpu.name for gpu in names if not names[gpu]]
    problems = [phrase("unknown-host-gpu", name=name) for name in unknown]
    for why in [host.problem] if host.problem else problems:
        draft.findings.append(note(Code.UNCHECKED, "no-limit", why=why))
    return draft


def _spelling(catalog: Catalog, gpu: Gpu) -> str:
    """Return the GPU's name, unless cudalock would take that for another capability."""
    with suppress(Invalid):
        if gpu.capability in ("", values.gpu(catalog, gpu.name)):
            return gpu.name
    return gpu.capability
