"""An extension is a compiled package, other than a framework, that uses CUDA or a framework.

extensions.json says what the binaries of the most used ones need. Each package's rows stay encoded
until they are asked for.
"""

from collections.abc import Iterator
from functools import cache, cached_property, lru_cache

import msgspec
from msgspec.structs import replace

from cudalock.manifests import link_names, store
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import HASH_DIGITS, SCHEMA, Row
from cudalock.manifests.spans import SymbolTables

FILE_NAME = "extensions.json"


class Needs(Row, frozen=True):
    """This is what some binaries need together, with the package's own libraries that they link."""

    # Only one of several alternatives has a path, and the CUDA series that its name gives.
    path: str = ""
    series: str = ""
    # These are the libraries that it links or opens, other than its own and the C runtime's.
    sonames: tuple[str, ...] = ()
    # Names with spaces between them, by a framework's name or a soname of CUDA or the driver.
    imports: dict[str, str] = {}
    glibc: str = ""
    libstdcxx: str = ""
    cubins: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    # This is the CUDA series that compiled it, or only the major, or empty if it has no CUDA.
    cuda: str = ""

    @property
    def cuda_sonames(self) -> list[str]:
        return [soname for soname in self.sonames if link_names.component_of(soname)]

    @property
    def frameworks(self) -> list[str]:
        hosts = filter(None, map(link_names.host_of, self.sonames))
        return list(dict.fromkeys(host.framework for host in hosts))

    @property
    def uses_cuda(self) -> bool:
        return bool(self.cuda or self.cubins or self.ptx or self.cuda_sonames)


class Part(Row, frozen=True):
    """A part of a package loads if any one of its alternatives does."""

    alternatives: tuple[Needs, ...]
    # The package imports without it.
    is_optional: bool = False


class Extension(Row, frozen=True):
    parts: tuple[Part, ...] = ()
    # These are the libraries that other packages can link.
    provides: tuple[str, ...] = ()
    has_executable_stack: bool = False
    # It looks in NVIDIA's wheels by itself, and so needs no library path.
    finds_wheels: bool = False
    # Its Python code always imports these packages, whether it declares them or not.
    imports: tuple[str, ...] = ()
    # If this says why its binaries were not read, nothing else is known.
    unread: str = ""

    @property
    def uses_cuda(self) -> bool:
        return any(needs.uses_cuda for part in self.parts for needs in part.alternatives)


class ExtensionRow(Row, frozen=True):
    version: str
    platform: str
    # These are the first digits of the sha256 of each file that the row describes.
    hashes: str
    extension: Extension
    # Only a conda package has this.
    build: str = ""


class ExtensionManifest(Row, frozen=True):
    schema: int
    date: str
    sources: tuple[str, ...]
    symbols: dict[str, str]
    # Each holds a list of rows, oldest first. A conda package's name has "conda " before it.
    packages: dict[str, msgspec.Raw]


class Opened(Row, frozen=True):
    package: str
    versions: str
    sonames: tuple[str, ...]
    source: str


class ExtensionConventions(Row, frozen=True):
    """The comments in curated/extensions.toml explain these keys."""

    schema: int
    packages: tuple[str, ...]
    conda_packages: tuple[str, ...]
    dependants: tuple[str, ...]
    plain: frozenset[str]
    signs: str
    main_modules: str
    never_loaded: str
    other_vendors: str
    runtime: str
    optional: tuple[str, ...]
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


class Extensions:
    def __init__(self, manifest: ExtensionManifest) -> None:
        self.manifest = manifest
        self._tables = SymbolTables(manifest.symbols)
        self._rows: dict[str, list[ExtensionRow]] = {}
        self._expanded: dict[int, Extension] = {}
        # By library and spans. Most releases import what the one before them did.
        self._names: dict[tuple[str, str], str] = {}

    def rows(self, package: str) -> list[ExtensionRow]:
        """Return the rows as they are stored. `expanded` gives their symbols' names."""
        if package not in self._rows:
            encoded = self.manifest.packages.get(package, b"[]")
            self._rows[package] = msgspec.json.decode(encoded, type=list[ExtensionRow])
        return self._rows[package]

    def of_file(self, package: str, sha256: str) -> Extension | None:
        rows = (row for row in self.rows(package) if sha256[:HASH_DIGITS] in row.hashes.split())
        return next(map(self.expanded, rows), None)

    def of_release(self, package: str, version: str, platform: str) -> Extension | None:
        """Where no hash is at hand, PyPI's wheel of that version is taken to be meant."""
        spellings = (version, f"{version}.0", f"{version}.0.0")
        rows = (r for r in self.rows(package) if r.version in spellings and r.platform == platform)
        return next(map(self.expanded, rows), None)

    def newest_first(self, package: str, platform: str) -> Iterator[tuple[str, Extension]]:
        for row in reversed(self.rows(package)):
            if row.platform == platform:
                yield row.version, self.expanded(row)

    def expanded(self, row: ExtensionRow) -> Extension:
        if id(row) not in self._expanded:
            parts = tuple(
                replace(part, alternatives=tuple(map(self._with_names, part.alternatives)))
                for part in row.extension.parts
            )
            self._expanded[id(row)] = replace(row.extension, parts=parts)
        return self._expanded[id(row)]

    def _with_names(self, needs: Needs) -> Needs:
        for key in needs.imports.items() - self._names.keys():
            self._names[key] = " ".join(sorted(self._tables.names(link_names.stem(key[0]), key[1])))
        return replace(needs, imports={key[0]: self._names[key] for key in needs.imports.items()})

    @cached_property
    def wheel_names(self) -> list[str]:
        return [name for name in self.manifest.packages if not name.startswith("conda ")]


@lru_cache(maxsize=2)
def extensions_of(catalog: Catalog) -> Extensions:
    empty = ExtensionManifest(SCHEMA, "", (), {}, {})
    return Extensions(store.newest(catalog.own_folder, FILE_NAME, ExtensionManifest) or empty)
