"""This module holds the packages of a conda channel as plain values."""

import re
from dataclasses import dataclass
from functools import cached_property

import rattler

from cudalock.errors import NetworkError
from cudalock.indexes.conda.match_specs import MatchSpec, parse_match_spec

# These end up in YAML and explicit files, so nothing else is let in.
_SAFE = re.compile(r"[\w.+!-]+", re.ASCII)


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
    uploaded: float | None
    # This is `url` with nothing in it that came from the user's own settings.
    locked_url: str

    @cached_property
    def dependencies(self) -> list[MatchSpec]:
        return [parse_match_spec(text) for text in self.depends]

    def depends_on(self, name: str) -> bool:
        return any(dependency.name == name for dependency in self.dependencies)


def to_record(source: rattler.RepoDataRecord, channel: str, url: str, locked_url: str) -> Record:
    name, version, build = source.name.normalized, str(source.version), str(source.build)
    if not all(map(_SAFE.fullmatch, (name, version, build, source.subdir, source.file_name))):
        raise NetworkError(f"channel {channel} lists a malformed package: {source.file_name!r}")
    return Record(
        name,
        version,
        build,
        channel,
        source.subdir,
        url,
        (source.sha256 or b"").hex(),
        (source.md5 or b"").hex(),
        source.size,
        source.timestamp is not None,
        tuple(source.depends),
        source.timestamp.timestamp() if source.timestamp else None,
        locked_url,
    )
