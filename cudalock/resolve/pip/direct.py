"""This module reads the one candidate of a requirement that names a URL."""

from packaging.version import Version

from cudalock.errors import Unsatisfiable
from cudalock.findings import Code, error, phrase
from cudalock.indexes.pypi import git
from cudalock.indexes.pypi.metadata import Metadata
from cudalock.indexes.pypi.versions import file_version
from cudalock.indexes.redaction import without_credentials
from cudalock.resolve.pip.candidate_filter import CandidateFilter
from cudalock.resolve.solver.model import Candidate


def direct_candidate(
    candidate_filter: CandidateFilter, name: str, url: str, extras: frozenset[str]
) -> tuple[Candidate, Metadata]:
    context, finder = candidate_filter.context, candidate_filter.finder
    spec = context.spec
    declared = spec.metadata.get(name)
    commit = context.preferences.commits.get(without_credentials(url))
    address = git.at_revision(url, commit) if commit else url
    file, metadata = context.repository.direct(name, address, spec.allow_build)
    stated = (declared and declared.version) or metadata.version or file_version(name, file)
    if not stated or not (declared or metadata.known):
        values = {"package": name, "which": phrase("at-url")}
        raise Unsatisfiable([error(Code.UNKNOWN_METADATA, "only-in-code", **values)])
    version = Version(str(stated))
    if file.is_wheel:
        if finder.interpreter.wheel_rank(file.name) is None:
            about = {"package": name, "found": file.name, "target": spec.target}
            raise Unsatisfiable([error(Code.NO_WHEEL, "at-url", **about)])
        if rejection := candidate_filter.rejection(name, finder.release_of(version, file), extras):
            raise Unsatisfiable([rejection])
    metadata = finder.metadata(name, version, file) if declared else metadata
    return Candidate(name, version, file, url), metadata
