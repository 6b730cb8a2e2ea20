"""This is the one record of what an artifact's binaries need and provide.

It depends on the artifact alone, so it is found by the artifact's sha256; see sources.py.
"""

from collections.abc import Collection, Iterable, Iterator
from functools import cache

from msgspec.structs import replace

from cudalock.linking.symbol_hashes import HashedSymbols
from cudalock.manifests import link_names
from cudalock.manifests.schema import Row

# Under this key of `Needs.imports` are the symbols that only its other libraries can supply.
OTHER_LIBRARIES = ""


@cache
def names_in(text: str) -> frozenset[str]:
    """Return the symbols of a text that has spaces between them, as the record stores them."""
    return frozenset(text.split())


def linkable(paths: Iterable[str]) -> tuple[str, ...]:
    """Return the libraries that another package could name, leaving out private copies."""
    names = (path.rpartition("/")[2] for path in paths if ".libs/" not in path)
    return tuple(sorted({n for n in names if n.startswith("lib") and ".cpython-" not in n}))


class Needs(Row, frozen=True):
    """This is what some binaries need together, with the package's own libraries that they link."""

    # This is the binary that is opened, unless there are several.
    path: str = ""
    # The name of one of several alternatives can give a CUDA series.
    series: str = ""
    # These are the libraries that it links or opens, other than its own and the C runtime's.
    sonames: tuple[str, ...] = ()
    # Names with spaces between them, by a framework's name or a soname of CUDA or the driver.
    imports: dict[str, str] = {}
    glibc: str = ""
    libstdcxx: str = ""
    # This is the range of NumPy whose C interface it is compiled for, such as "<2".
    numpy: str = ""
    cubins: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    # This is the CUDA series that compiled it, or only the major, or empty if it has no CUDA.
    cuda: str = ""
    # These are the paths of all its binaries. The manifests leave them out.
    files: tuple[str, ...] = ()

    @property
    def cuda_sonames(self) -> list[str]:
        return [soname for soname in self.sonames if link_names.component_of(soname)]

    @property
    def other_sonames(self) -> list[str]:
        """These are from neither CUDA, the driver nor a framework."""
        return [soname for soname in self.sonames if link_names.is_other_library(soname)]

    @property
    def frameworks(self) -> list[str]:
        hosts = filter(None, map(link_names.host_of, self.sonames))
        return list(dict.fromkeys(host.framework for host in hosts))

    def sonames_of(self, framework: str) -> list[str]:
        hosts = {soname: link_names.host_of(soname) for soname in self.sonames}
        return [soname for soname, host in hosts.items() if host and host.framework == framework]

    @property
    def uses_cuda(self) -> bool:
        return bool(self.cuda or self.cubins or self.ptx or self.cuda_sonames)


class Part(Row, frozen=True):
    """A part of a package loads if any one of its alternatives does."""

    alternatives: tuple[Needs, ...]
    # The package imports without it.
    is_optional: bool = False


class LinkFacts(Row, frozen=True):
    parts: tuple[Part, ...] = ()
    # These are the libraries that other packages can link.
    provides: tuple[str, ...] = ()
    # By soname, these are the C names that its CUDA libraries export, with spaces between them.
    exports: dict[str, str] = {}
    # This is what a framework, or any other library of `provides`, exports. None is unknown.
    symbols: HashedSymbols | None = None
    # It is a framework or one of NVIDIA's libraries. Other manifests say which CUDA and which GPUs
    # those are for, so each part is one binary, with only what it needs of CUDA or a framework.
    is_of_the_stack: bool = False
    has_executable_stack: bool = False
    # It looks in NVIDIA's wheels by itself, and so needs no library path.
    finds_wheels: bool = False
    # One of its modules opens the driver by name, as a compiler of kernels does.
    opens_driver: bool = False
    # Its Python code always imports these packages, whether it declares them or not.
    imports: tuple[str, ...] = ()
    # If this says why binaries were not read, the rest is only a part of the truth.
    unread: str = ""
    # These binaries are for another kind of machine.
    foreign_files: tuple[str, ...] = ()
    has_only_foreign_files: bool = False

    @property
    def required_parts(self) -> list[Part]:
        return [part for part in self.parts if not part.is_optional]

    def all_needs(self) -> Iterator[Needs]:
        for part in self.parts:
            yield from part.alternatives

    @property
    def uses_cuda(self) -> bool:
        return any(needs.uses_cuda for needs in self.all_needs())

    @property
    def is_for_the_gpu(self) -> bool:
        """Tell whether it has anything to do with CUDA, the driver or a framework's ABI."""
        for needs in self.all_needs():
            if needs.uses_cuda or needs.frameworks or any(map(link_names.is_driver, needs.sonames)):
                return True
            if any(map(link_names.component_of, needs.imports)):
                return True
        return False

    @property
    def required_frameworks(self) -> set[str]:
        alternatives = (needs for part in self.required_parts for needs in part.alternatives)
        return {name for needs in alternatives for name in needs.frameworks}

    def as_optional(self) -> "LinkFacts":
        """Return the facts of a package that may fail to load, since nothing depends on that."""
        return replace(self, parts=tuple(replace(part, is_optional=True) for part in self.parts))

    def with_files(self, paths: Iterable[str]) -> "LinkFacts":
        """Add the libraries in the artifact's list of files, which has the links to them too."""
        return replace(self, provides=tuple(sorted({*self.provides, *linkable(paths)})))

    def fatal(self, broken: Collection[str]) -> set[str]:
        """Return those of the broken files for which a required part has no alternative left."""
        found: set[str] = set()
        for part in self.required_parts:
            hits = [set(needs.files).intersection(broken) for needs in part.alternatives]
            if all(hits):
                found.update(*hits)
        return found
