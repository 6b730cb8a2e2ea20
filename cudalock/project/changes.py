"""This module says how a new lock differs from the one before it, and why each pin moved."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace
from packaging.version import Version

from cudalock.findings import Code, Finding, Severity, phrase, worded
from cudalock.lockfile import FORMAT, CondaPackage, Environment, Lock, PypiPackage, queries
from cudalock.lockfile.queries import PinChange
from cudalock.project.moving_over import ForeignLock
from cudalock.resolve.context import Preferences
from cudalock.resolve.environment import LockedEnvironment
from cudalock.resolve.pip import conflict_findings
from cudalock.resolve.pip.dependency_reader import described
from cudalock.resolve.solved import Solved


def other_bytes(
    old: Environment, new: Environment, kept: Preferences, upgraded: Collection[str]
) -> Iterator[Finding]:
    """A published file never changes, so one that has may be an attack or a broken mirror."""
    earlier = {package.file_name: package for package in old.files if package.sha256}
    for package in new.files:
        was = earlier.get(package.file_name)
        if (
            was is None
            or not package.key
            or package.sha256 in ("", was.sha256)
            or package.name in upgraded
        ):
            continue
        if was.key == package.key or _sources(old) == _sources(new):
            values = {"package": package, "required": was.sha256, "found": package.sha256}
            severity: Severity = "error" if was.key in kept.hashes else "warning"
            yield worded(
                severity, Code.HASH_MISMATCH, "other-bytes", name=package.file_name, **values
            )


def _sources(environment: Environment) -> list[object]:
    """A spec that names another index or URL may mean to get other bytes."""
    inputs = environment.inputs
    urls = [text for text in inputs.get("packages", ()) if "@" in text]
    return [urls, *(inputs[key] for key in sorted(inputs) if "index" in key or key == "channels")]


def explained(
    old: Environment, result: LockedEnvironment, kept: Preferences
) -> Iterator[PinChange]:
    new = result.environment
    causes = {queries.label_of(p): _cause(p, result, kept, old) for p in _moved(old, new)}
    locks = (Lock(FORMAT, (replace(each, name=new.name),)) for each in (old, new))
    for change in queries.changes(*locks):
        yield PinChange(**vars(change), cause=causes.get(change.subject, ""))


def from_foreign(lock: ForeignLock, result: LockedEnvironment) -> Iterator[PinChange]:
    """Yield the pins of another tool's lock that could not be kept."""
    for package in result.environment.pypi:
        version = lock.pins.pypi.get(package.name, package.version)
        if version and Version(version).public != Version(package.version).public:
            cause = _wheel_cause(replace(package, version=version, file=""), result.solved)
            subject = f"{package.name} (from {lock.name})"
            cause = cause or phrase("no-longer-fits", how="")
            yield PinChange(result.environment.name, subject, version, package.version, cause)


def _moved(old: Environment, new: Environment) -> Iterator[CondaPackage | PypiPackage]:
    now = {queries.label_of(package): package for package in new.packages}
    for was in old.packages:
        package = now.get(queries.label_of(was))
        if package and (package.version, package.file_name) != (was.version, was.file_name):
            yield was


def _cause(
    was: CondaPackage | PypiPackage, result: LockedEnvironment, kept: Preferences, old: Environment
) -> str:
    is_conda = isinstance(was, CondaPackage)
    if not was.key:
        return ""
    if not kept.version("conda" if is_conda else "pypi", was.name):
        return phrase("upgraded")
    solved = result.solved
    found = (
        _conda_cause(was, solved) if isinstance(was, CondaPackage) else _wheel_cause(was, solved)
    )
    has_new_spec = (old.inputs, old.target) != (
        result.environment.inputs,
        result.environment.target,
    )
    return found or phrase("spec-changed" if has_new_spec else "no-longer-fits", how="")


def _conda_cause(was: CondaPackage, solved: Solved) -> str:
    builds = {
        (record.version, record.build) for record in solved.context.channels.records(was.name)
    }
    return "" if (was.version, was.build) in builds else phrase("gone", version=was.version)


def _wheel_cause(was: PypiPackage, solved: Solved) -> str:
    name, version = was.name, Version(was.version)
    requirements = solved.solution.requirements[name]
    if solved.solution.candidates[name].url or was.requested:
        return ""
    if excluding := [each for each in requirements if not each.specifier.contains(version, True)]:
        how = described(excluding[0])
        return how if excluding[0].by else phrase("spec-changed", how=how)
    releases = solved.finder.releases(name, solved.release)
    release = next((each for each in releases if each.version == version), None)
    if release is None or not release.files:
        # It may be there still, but past exclude-newer or for another CUDA variant.
        is_elsewhere = version.local or any(
            file.name == was.file for file in solved.finder.page(name).files
        )
        return "" if is_elsewhere else phrase("gone", version=version)
    if release.file is None:
        return conflict_findings.uninstallable(solved.finder, name, release).message
    if release.file.yanked:
        return phrase("was-yanked", version=version)
    if rejection := solved.provider.rejection(name, release, requirements):
        return rejection.message
    stepped_back = solved.solution.stepped_back.get(name)
    if stepped_back and stepped_back.best.version == version:
        return "; ".join(map(described, stepped_back.clashes[:2]))
    return ""
