"""This module carries what `prove` has left in a lock over to the next one."""

from msgspec.structs import replace
from packaging.version import Version

from cudalock.implied import ImpliedRequirement
from cudalock.indexes.pypi.metadata import Metadata
from cudalock.indexes.pypi.repository import Repository
from cudalock.lockfile import Environment
from cudalock.lockfile.proofs import BuiltMetadata
from cudalock.lockfile.queries import named
from cudalock.spec.model import Spec


def requirements_of(earlier: Environment | None) -> tuple[ImpliedRequirement, ...]:
    return tuple(lesson.requirement for lesson in earlier.learned) if earlier else ()


def trust_built_metadata(repository: Repository, earlier: Environment | None) -> None:
    for row in earlier.built_metadata if earlier else ():
        repository.built_metadata[row.sha256] = Metadata(
            row.version, row.requires, row.extras, build_requires=row.build_requires
        )


def carried_over(
    spec: Spec, repository: Repository, new: Environment, earlier: Environment | None
) -> Environment:
    """Return the new environment with the lessons, metadata and proof that still hold for it."""
    built = []
    for package in new.pypi:
        if found := repository.built_metadata.get(package.sha256):
            about = package.name, package.version, package.sha256
            built.append(BuiltMetadata(*about, found.requires, found.extras, found.build_requires))
    new = replace(new, built_metadata=tuple(built))
    if earlier is None:
        return new
    learned = tuple(each for each in earlier.learned if _still_holds(each.requirement, new))
    is_same = _what_runs(new) == _what_runs(earlier)
    is_proven = is_same and earlier.proof and earlier.proof.test == spec.test.digest
    return replace(new, learned=learned, proof=earlier.proof if is_proven else None)


def _still_holds(requirement: ImpliedRequirement, environment: Environment) -> bool:
    """A lesson belongs to the asker's release, or to the newer ones that it keeps out."""
    if not requirement.package:
        return bool(named(environment, requirement.name))
    for asker in named(environment, requirement.package):
        if requirement.binds(requirement.package, asker.version or "0"):
            return True
        if requirement.last_without:
            return Version(Version(asker.version).public) <= Version(requirement.last_without)
    return False


def _what_runs(environment: Environment) -> object:
    files = {(p.name, p.version, p.sha256 or p.url) for p in environment.packages}
    return environment.target, environment.variables, files
