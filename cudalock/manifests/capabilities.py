"""curated/capabilities.toml says which parts of the driver a container has to ask for."""

import re
from collections.abc import Collection

from cudalock.manifests import store
from cudalock.manifests.schema import Row


class DriverCapability(Row, frozen=True):
    name: str
    sonames: str
    source: str
    packages: str = ""


class _Capabilities(Row, frozen=True):
    schema: int
    capability: tuple[DriverCapability, ...]


def capabilities_for(packages: Collection[str], sonames: Collection[str]) -> list[str]:
    """Name those that the packages, or the libraries that their binaries use, need."""
    found = []
    for row in store.read_curated("capabilities", _Capabilities).capability:
        is_linked = any(re.fullmatch(row.sonames, soname) for soname in sonames)
        if is_linked or any(re.fullmatch(row.packages, name) for name in packages):
            found.append(row.name)
    return found
