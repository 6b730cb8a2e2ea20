"""This module parses conda match specs, as people write them and as packages declare them."""

import re
from dataclasses import dataclass
from functools import cache

import rattler
from rattler.exceptions import InvalidMatchSpecError, InvalidVersionError

_ADDRESS = re.compile(r"(\w+://|\$)\S+")
_version_spec = cache(rattler.VersionSpec)
_version = cache(rattler.Version)


@dataclass(frozen=True)
class MatchSpec:
    """A part is empty if the spec leaves it open."""

    name: str
    # In normal form, such as "==1.2", "1.2.*" or ">=1,<2".
    version: str
    build: str
    channel: str

    def admits(self, version: str) -> bool:
        try:
            return not self.version or _version_spec(self.version).matches(_version(version))
        except InvalidVersionError:
            return False


@cache
def parse_match_spec(text: str) -> MatchSpec:
    """Parse the text, or raise ValueError if it is not a match spec."""
    # py-rattler cannot parse every login or variable in the address of a channel.
    channel, _, rest = text.rpartition("::")
    try:
        spec = rattler.MatchSpec(rest if _ADDRESS.fullmatch(channel.strip()) else text)
    except InvalidMatchSpecError as error:
        raise ValueError(str(error)) from None
    version, build = (
        "" if part in (None, "*") else str(part) for part in (spec.version, spec.build)
    )
    return MatchSpec(spec.name.normalized, version, build, channel.strip())
