"""Match specs as people write them in environment files."""

from dataclasses import dataclass

import rattler
from rattler.exceptions import InvalidMatchSpecError


@dataclass(frozen=True)
class MatchSpec:
    name: str
    # In normal form, such as "==1.2", "1.2.*" or ">=1,<2"; empty if any will do.
    version: str
    build: str
    channel: str


def parse_match_spec(text: str) -> MatchSpec:
    """Raises ValueError for what is not one."""
    try:
        spec = rattler.MatchSpec(text)
    except InvalidMatchSpecError as error:
        raise ValueError(str(error)) from None
    version, build = (
        "" if part in (None, "*") else str(part) for part in (spec.version, spec.build)
    )
    return MatchSpec(spec.name.normalized, version, build, text.rpartition("::")[0].strip())
