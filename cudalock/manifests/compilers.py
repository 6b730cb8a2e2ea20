"""compilers/ says what the compilers that run at a first kernel were seen to accept.

curated/compilers.toml says which packages run them.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Literal, Protocol, TypeVar

from packaging.version import Version

from cudalock.manifests import store
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import Row
from cudalock.manifests.store import RowTable
from cudalock.model import numbers, series_of

TRITON = "triton"


class CompilerRow(Row, frozen=True):
    """This is what one wheel's compiler did, or what its LTO IR needed."""

    package: str
    version: str
    sha256: str
    # These are the GPUs that it compiled for, under the CUDA series that made the code.
    gpus: dict[str, tuple[str, ...]] = {}
    # This is the oldest nvJitLink that linked the wheel's LTO IR.
    linker: str = ""

    def cuda_for(self, gpu: str) -> str:
        """Return the CUDA series that compiles for the GPU, or "" if the GPU is rejected."""
        return next((series for series, gpus in self.gpus.items() if gpu in gpus), "")


class CompilerUse(Row, frozen=True):
    """The comments in curated/compilers.toml explain these keys."""

    packages: tuple[str, ...]
    compiler: Literal["triton", "nvrtc", "nvjitlink", "ptxas", "nvcc"]
    source: str
    part: str = ""
    libraries: tuple[str, ...] = ()


class CompilerConventions(Row, frozen=True):
    schema: int
    oldest_triton_gpu: str
    with_lto_ir: dict[str, str]
    use: tuple[CompilerUse, ...]


@cache
def conventions() -> CompilerConventions:
    return store.read_curated("compilers", CompilerConventions)


def uses_of(package: str) -> list[CompilerUse]:
    return [use for use in conventions().use if package in use.packages]


def runs_nvcc(package: str) -> bool:
    return any(use.compiler == "nvcc" for use in uses_of(package))


def included_libraries(package: str) -> list[str]:
    """Name the components whose headers the package needs when it compiles its kernels."""
    return [name for use in uses_of(package) for name in use.libraries]


COMPILERS = RowTable(
    "compilers", CompilerRow, lambda row: (row.package, Version(row.version)), is_split=True
)


def rows_of(catalog: Catalog, package: str) -> list[CompilerRow]:
    """Return the package's measured releases, oldest first."""
    key = COMPILERS.name, package
    if key not in catalog.derived:
        catalog.derived[key] = catalog.store.rows(COMPILERS, package)
    found: list[CompilerRow] = catalog.derived[key]
    return found


def row_of(catalog: Catalog, package: str, version: str) -> CompilerRow | None:
    """Return the row of this release, or else of the newest patch of its series."""
    rows = rows_of(catalog, package)
    same = [row for row in rows if numbers(row.version) == numbers(version)]
    near = [row for row in rows if series_of(row.version) == series_of(version)]
    return (same or near)[-1] if near else None


def is_newer_than_rows(catalog: Catalog, package: str, version: str) -> bool:
    rows = rows_of(catalog, package)
    return bool(rows) and numbers(version)[:2] > numbers(rows[-1].version)[:2]


class _Release(Protocol):
    @property
    def version(self) -> str: ...


R = TypeVar("R", bound=_Release)


def range_where(rows: Sequence[R], fits: Callable[[R], bool]) -> str | None:
    """Return a range of the releases that fit, or None if none does. `rows` are oldest first.

    A release beyond either end is taken to be like the one at that end.
    """
    good = [index for index, row in enumerate(rows) if fits(row)]
    if not good:
        return None
    first, last = good[0], good[-1]
    terms = [f"!={rows[index].version}" for index in range(first, last) if index not in good]
    if first > 0:
        terms.insert(0, f">={rows[first].version}")
    if last + 1 < len(rows):
        terms.append(f"<{rows[last + 1].version}")
    return ",".join(terms)
