"""An extension is a compiled package, other than a framework, that uses CUDA or a framework.

curated/extensions.toml says which ones the manifests describe, and what their binaries cannot say.
"""

import re
from functools import cache

from cudalock.manifests import store
from cudalock.manifests.schema import Row


class Opened(Row, frozen=True):
    package: str
    versions: str
    sonames: tuple[str, ...]
    source: str


class ExtensionConventions(Row, frozen=True):
    """The comments in curated/extensions.toml explain these keys."""

    schema: int
    packages: tuple[str, ...]
    every_release: tuple[str, ...]
    conda_packages: tuple[str, ...]
    dependants: tuple[str, ...]
    much_bounded: tuple[str, ...]
    plain: tuple[str, ...]
    signs: str
    main_modules: str
    never_loaded: str
    other_vendors: str
    runtime: str
    any_series: dict[str, str]
    several_back_ends: tuple[str, ...]
    stub_builders: tuple[str, ...]
    libstdcxx: dict[str, str]
    debian: dict[str, str]
    supplied: dict[str, str]
    often_imported: dict[str, str]
    opened: tuple[Opened, ...]


@cache
def conventions() -> ExtensionConventions:
    return store.read_curated("extensions", ExtensionConventions)


def shows_signs(*texts: str) -> bool:
    """Tell whether a name, requirement, summary or path hints at CUDA or at a framework's ABI."""
    return any(re.search(conventions().signs, text.lower()) for text in texts)


def debian_package(soname: str) -> str:
    """Name the Debian package that holds a system library, or return "" if none is known to."""
    for names, package in conventions().debian.items():
        if re.fullmatch(names, soname):
            return package
    return ""
