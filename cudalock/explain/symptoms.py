"""This module picks loader errors out of a pasted log."""

import re
from typing import NamedTuple

_SYMBOL = r"(?P<symbol>[A-Za-z_]\w{0,2000})"
_SONAME = r"(?P<soname>lib[\w+-]{1,80}(?:\.\d{1,4})?\.so(?:\.\d{1,4}){0,4})"
_VERSION = r"(?P<version>\w[\w.]{0,80}\w)"
_FOLDER = r"(?:[^ ]{0,1000}/)?"
_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        # glibc 2.28 and later; then the two wordings before it.
        rf"undefined symbol:? '?{_SYMBOL}(?:, version {_VERSION})?",
        rf"symbol {_SYMBOL},? version {_VERSION} not defined in file {_SONAME}",
        rf"undefined reference to '{_SYMBOL}(?:@+{_VERSION})?'",
        rf"version '{_VERSION}' not found",
        rf"{_SONAME}(?:: cannot open shared object| => not found)",
        # TensorFlow, cuDNN, CTranslate2 and torch.
        rf"Could not (?:load|dlopen) (?:dynamic )?library '?{_FOLDER}{_SONAME}"
        # The cause that follows may be a symbol.
        r"(?![\w.]*'?[.;]? (?:Error|dlerror): \S{0,1000} ?undefined)",
        rf"Unable to load any of {{{_SONAME}",
        rf"Library {_SONAME} is not found",
        rf"(?:Failed to load library|dlopen failed for) '?{_SONAME}'?(?! with error: \S)",
        rf"{_SONAME}\.\*(?:\[0-9\])? not found in the system path",
    )
]


class Symptom(NamedTuple):
    symbol: str = ""
    soname: str = ""
    # A symbol's version. NVIDIA names each after its library's soname.
    version: str = ""


def symptoms(text: str) -> dict[Symptom, int]:
    """Return the loader errors of a flattened log, in its order, with where each first begins."""
    matches = sorted((m for p in _PATTERNS for m in p.finditer(text)), key=lambda m: m.start())
    found: dict[Symptom, int] = {}
    for match in matches:
        found.setdefault(Symptom(**match.groupdict("")), match.start())
    return found
