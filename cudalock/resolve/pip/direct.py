"""This module reads the one candidate of a requirement that names a URL or a local path."""

import re
from pathlib import Path
from urllib.parse import unquote

from msgspec.structs import replace
from packaging.version import Version

from cudalock.errors import BadInput, Unsatisfiable
from cudalock.findings import Code, error, phrase
from cudalock.indexes.pypi import git
from cudalock.indexes.pypi.metadata import UNKNOWN, Metadata, checked
from cudalock.indexes.pypi.pages import File
from cudalock.indexes.pypi.versions import file_version
from cudalock.indexes.redaction import without_credentials
from cudalock.resolve.context import Context
from cudalock.resolve.pip.candidate_filter import CandidateFilter
from cudalock.resolve.solver.model import Candidate
from cudalock.spec.model import is_path_url, path_url
from cudalock.spec.project import admits_python
from cudalock.spec.pyproject import absolute

# In the search, this stands for the version of a local package that only its build can tell.
UNSTATED = Version("0")


def direct_candidate(
    candidate_filter: CandidateFilter, name: str, url: str, extras: frozenset[str]
) -> tuple[Candidate, Metadata]:
    context, finder = candidate_filter.context, candidate_filter.finder
    spec = context.spec
    declared = spec.metadata.get(name)
    if is_path_url(url):
        file, metadata = _local(context, name, url)
        metadata = _with_build_system(name, Path(spec.folder, spec.local[name].path), metadata)
    else:
        commit = context.preferences.commits.get(without_credentials(url))
        address = git.at_revision(url, commit) if commit else url
        file, metadata = context.repository.direct(name, address, spec.allow_build)
    stated = (declared and declared.version) or metadata.version or file_version(name, file)
    stated = stated or (UNSTATED if is_path_url(url) else None)
    if not stated or not (declared or metadata.known):
        values = {"package": name, "which": f"at {url}" if is_path_url(url) else phrase("at-url")}
        raise Unsatisfiable([error(Code.UNKNOWN_METADATA, "only-in-code", **values)])
    version = Version(str(stated))
    if file.is_wheel:
        if finder.interpreter.wheel_rank(file.name) is None:
            about = {"package": name, "found": file.name, "target": spec.target}
            raise Unsatisfiable([error(Code.NO_WHEEL, "at-url", **about)])
        if rejection := candidate_filter.rejection(name, finder.release_of(version, file), extras):
            raise Unsatisfiable([rejection])
    if spec.stated_metadata(name, version):
        own = finder.metadata(name, version, file)
        metadata = replace(
            own, build_requires=metadata.build_requires, builds_against=metadata.builds_against
        )
    return Candidate(name, version, file, url), metadata


def _with_build_system(name: str, path: Path, metadata: Metadata) -> Metadata:
    from cudalock.indexes.pypi import source_trees

    if path.is_dir():
        return source_trees.with_build_system(metadata, source_trees.tree_files(path))
    if path.suffix == ".whl":
        return metadata
    with path.open("rb") as archive:
        own = source_trees.archived_metadata(name, archive, path.name)
    return replace(metadata, build_requires=own.build_requires, builds_against=own.builds_against)


def _local(context: Context, name: str, url: str) -> tuple[File, Metadata]:
    spec = context.spec
    package = spec.local.get(name)
    if package is None or path_url(package.path) != url:
        fix = "Correct the path, or name the package and its path in the spec."
        raise BadInput(f"{name} is to come from {unquote(url)}, where none was found", fix)
    if not admits_python(package.requires_python, spec.target.python):
        about = {"package": name, "version": f"at {url}", "required": package.requires_python}
        raise Unsatisfiable([error(Code.NO_WHEEL, "requires-python", **about)])
    path = absolute(Path(spec.folder, package.path))
    file = (
        File(path.name, path.as_uri(), package.sha256)
        if path.is_file()
        else File(name, path.as_uri())
    )
    if package.requires is not None:
        extras = re.findall(r'extra == "([^"]+)"', " ".join(package.requires))
        return file, Metadata(package.version, package.requires, tuple(extras))
    if name in spec.metadata or name not in spec.allow_build:
        return file, replace(UNKNOWN, version=package.version)
    if path.is_file():
        return file, context.repository.metadata(name, file, spec.allow_build)
    from cudalock.indexes.pypi.source_trees import built_metadata

    return file, context.repository.once(
        ("built", path), lambda: checked(built_metadata(name, path))
    )
