"""conda packages as plain values, and match specs."""

import re
from dataclasses import dataclass
from functools import cache, cached_property

import rattler
from rattler.exceptions import InvalidMatchSpecError, InvalidVersionError

from cudalock.errors import NetworkError
from cudalock.indexes.http import without_credentials

# These end up in YAML and explicit files, so nothing else is let in.
_SAFE = re.compile(r"[\w.+!-]+", re.ASCII)


@dataclass(frozen=True)
class Dependency:
    name: str
    version: str | None
    channel: str | None

    def admits(self, version: str) -> bool:
        try:
            return self.version is None or _version_spec(self.version).matches(_version(version))
        except InvalidVersionError:
            return False


_version_spec = cache(rattler.VersionSpec)
_version = cache(rattler.Version)


@cache
def parse_spec(text: str) -> Dependency:
    """Raises ValueError for what is not a match spec."""
    try:
        spec = rattler.MatchSpec(text)
    except InvalidMatchSpecError as error:
        raise ValueError(str(error)) from None
    channel = text.rpartition("::")[0] or None
    return Dependency(spec.name.normalized, spec.version, channel)


@dataclass(frozen=True)
class Record:
    name: str
    version: str
    build: str
    channel: str
    subdir: str
    url: str
    sha256: str
    md5: str
    size: int | None
    is_dated: bool
    depends: tuple[str, ...]

    @cached_property
    def dependencies(self) -> list[Dependency]:
        return [parse_spec(text) for text in self.depends]

    def depends_on(self, name: str) -> bool:
        return any(dependency.name == name for dependency in self.dependencies)


def to_record(source: rattler.RepoDataRecord, channel: str) -> Record:
    name, version, build = source.name.normalized, str(source.version), str(source.build)
    if not all(map(_SAFE.fullmatch, (name, version, build, source.subdir, source.file_name))):
        raise NetworkError(f"channel {channel} lists a malformed package: {source.file_name!r}")
    return Record(
        name,
        version,
        build,
        channel,
        source.subdir,
        without_credentials(source.url),
        (source.sha256 or b"").hex(),
        (source.md5 or b"").hex(),
        source.size,
        source.timestamp is not None,
        tuple(source.depends),
    )
