"""This flow writes a first spec, from this host or from an existing file."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from cudalock.errors import BadInput
from cudalock.findings import Code, Finding, note, phrase
from cudalock.host import Gpu, Host, read_host
from cudalock.init import clone, pyproject
from cudalock.init.conversion import convert
from cudalock.init.draft import Draft
from cudalock.inventory.files.reading import option, public, read_all
from cudalock.manifests.catalog import Catalog, open_catalog
from cudalock.model import CPU
from cudalock.spec import parse_spec, values
from cudalock.spec.overrides import name_in
from cudalock.spec.pyproject import ProjectFile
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
    """Write a spec from an environment file, or else for the code in its folder and this host.

    A `path` named pyproject.toml gets a [tool.cudalock] table, and keeps the rest.
    Raises BadInput if any other `path` exists, or if `from_file` cannot be converted.
    """
    path, catalog = Path(path), open_catalog()
    version = option("python", values.python, python)
    if path.name == pyproject.PYPROJECT.name:
        if from_file is not None:
            fix = "Leave out --from: the table takes its packages from [project]."
            raise BadInput(f"{from_file} cannot be converted into {path}", fix, Code.USAGE)
        draft = _for_project(catalog, path, version)
        _add_machine(catalog, draft, read_host())
        return NewSpec(path, pyproject.add_table(path, draft), tuple(map(public, draft.findings)))
    if path.exists():
        raise _in_the_way(path)
    if from_file is None:
        draft = _for_folder(catalog, path.parent, version)
        _add_machine(catalog, draft, read_host())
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
        raise _in_the_way(path) from None
    try:
        with file:
            file.write(text)
    except OSError:
        path.unlink()
        raise
    return NewSpec(path, text, tuple(map(public, draft.findings)))


def _in_the_way(path: Path) -> BadInput:
    fix = "Move it away, or choose another name with -o."
    return BadInput(f"{path} already exists", fix, Code.FILE_IN_THE_WAY)


def _for_project(catalog: Catalog, path: Path, python: str) -> Draft:
    pyproject.require_no_table(path)
    findings: list[Finding] = []
    listings = []
    if not pyproject.states_dependencies(path):
        listings = clone.needs_of(catalog, path.parent, findings)
    for listing in listings:
        listing.requires_python = ProjectFile(path).project.requires_python
    if listings:
        draft = convert(catalog, listings, python, path.parent)
    elif "pixi" in ProjectFile(path).table.get("tool", {}):
        draft = pyproject.table_for_pixi(catalog, path, python)
    else:
        draft = pyproject.table_for(catalog, path, python)
    draft.findings[:0] = findings
    return draft


def _for_folder(catalog: Catalog, folder: Path, python: str) -> Draft:
    findings: list[Finding] = []
    if listings := clone.needs_of(catalog, folder, findings):
        draft = convert(catalog, listings, python, folder)
    else:
        draft = Draft(python or "{}.{}".format(*sys.version_info), [catalog.default_framework.name])
    draft.findings[:0] = findings
    return draft


def _add_machine(catalog: Catalog, draft: Draft, host: Host) -> None:
    if host.platform is None:
        draft.findings.append(note(Code.UNCHECKED, "host-platform", platform=draft.platform))
        return
    draft.platform, draft.glibc = host.platform, host.glibc or ""
    if host.platform.startswith("osx"):
        draft.cuda, draft.is_cuda_guessed = CPU, False
        return
    for name in (*map(name_in, draft.framework), *draft.frameworks_of_project):
        index = catalog.variant_index_of(name)
        on_pypi = {build.platform for build in catalog.builds_named(name) if build.major}
        if index and name == index.packages[0] and host.platform not in on_pypi:
            draft.variant_indexes.setdefault(index.name, draft.source == "pip")
    with suppress(Invalid):
        draft.driver = values.driver(host.driver or "")
    names = {gpu: _spelling(catalog, gpu) for gpu in host.gpus}
    draft.gpus = list(dict.fromkeys(filter(None, names.values())))
    unknown = [gpu.name for gpu in names if not names[gpu]]
    problems = [phrase("unknown-host-gpu", name=name) for name in unknown]
    for why in [host.problem] if host.problem else problems:
        draft.findings.append(note(Code.UNCHECKED, "no-limit", why=why))


def _spelling(catalog: Catalog, gpu: Gpu) -> str:
    """Return the GPU's name, unless cudalock would take that for another capability."""
    with suppress(Invalid):
        if gpu.capability in ("", values.gpu(catalog, gpu.name)):
            return gpu.name
    return gpu.capability
