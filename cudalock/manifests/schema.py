"""These are the rows of the manifests. docs/manifests.md describes the files."""

import re
from typing import Literal

from msgspec import Struct

from cudalock.findings import Code
from cudalock.model import numbers, series_of

HASH_DIGITS = 8
# Values of Build.cuda besides a version and "cpu".
ANY_CUDA = "any"
UNKNOWN_CUDA = "unknown"


class Row(Struct, frozen=True, omit_defaults=True, rename="kebab", forbid_unknown_fields=True):
    pass


class Component(Row, frozen=True):
    """A component is one CUDA library or tool, whatever packages it comes in."""

    name: str
    title: str
    # A "tool" may be newer than the release; an "independent" has versions of its own.
    kind: Literal["library", "tool", "independent"]
    wheel: str
    # The first name that is installed holds the files; later ones only depend on it.
    conda: tuple[str, ...]
    redist: tuple[str, ...] = ()
    library: str = ""
    majors: tuple[int, ...] = ()
    in_cudatoolkit: bool = False
    wheel_requires: tuple[str, ...] = ()

    def wheel_name(self, major: int) -> str:
        bare = major >= 13 and self.kind != "independent"
        return self.wheel if bare else f"{self.wheel}-cu{major}"

    def wheel_folder(self, major: int) -> str:
        """Return where NVIDIA's wheels usually put it, within site-packages."""
        own = self.wheel.removeprefix("nvidia-").replace("-", "_")
        return f"nvidia/cu{major}" if self.wheel_name(major) == self.wheel else f"nvidia/{own}"


class Components(Row, frozen=True):
    schema: int
    source: str
    follow_major: tuple[str, ...]
    beside_any_major: tuple[str, ...]
    conda_release_packages: tuple[str, ...]
    conda_series_packages: tuple[str, ...]
    conda_libraries: tuple[str, ...]
    conda_compilers: tuple[str, ...]
    runtime_libraries: tuple[str, ...]
    need_c_compiler: tuple[str, ...]
    overwrite_each_other: tuple[tuple[str, ...], ...]
    component: tuple[Component, ...]

    @property
    def conda_toolkits(self) -> tuple[str, ...]:
        return (*self.conda_series_packages, *self.conda_release_packages)


class ToolkitRow(Row, frozen=True):
    """This is what one source says of one release."""

    release: str
    source: str
    components: dict[str, str]
    # The components of which the source admits any later version of the same major.
    open_ended: tuple[str, ...] = ()


class CuratedToolkits(Row, frozen=True):
    schema: int
    toolkit: tuple[ToolkitRow, ...]


class ToolkitRelease(Row, frozen=True):
    """This is a toolkit release, merged from all sources."""

    version: str
    components: dict[str, str]
    sources: tuple[str, ...]
    # Component -> source -> version, where the sources differ.
    disagreements: dict[str, dict[str, str]]
    open_ended: tuple[str, ...] = ()

    @property
    def major(self) -> int:
        return numbers(self.version)[0]

    @property
    def series(self) -> str:
        return series_of(self.version)


class ProviderRow(Row, frozen=True):
    """This lists the shared libraries of a component in one Linux package."""

    package: str
    package_version: str
    component: str
    version: str
    folder: str
    sonames: tuple[str, ...]


class Build(Row, frozen=True):
    """A build is one binary release of a framework, for one platform, on one index."""

    package: str
    version: str
    platform: str
    index: str
    cuda: str
    source: str
    # The oldest cuDNN that it accepts; the major must be the same.
    cudnn: str = ""
    # Whether it checks only the CUDA major, and so runs on other series than its own.
    any_series: bool = False
    # Its declared CUDA wheels: always, and through the extras that cudalock turns on.
    requires: tuple[str, ...] = ()
    extra_requires: tuple[str, ...] = ()
    # Component -> soname ("" if not known), whether it declares them or not.
    needs: dict[str, str] = {}
    bundles: dict[str, str] = {}
    cubins: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    # The first digits of the sha256 of each wheel that the row describes, one wheel a Python.
    hashes: str = ""
    # Such as "cu126" or "cpu", where an index or a local version tells builds apart.
    variant: str = ""
    # The Pythons that it has wheels for. It is empty if any will do, or if they are not known.
    pythons: tuple[str, ...] = ()
    # What a companion declares of its framework, such as "==2.5.1".
    framework_range: str = ""

    @property
    def major(self) -> int | None:
        return next(iter(numbers(self.cuda)), None)

    @property
    def uses_cuda(self) -> bool:
        return bool(self.major or self.needs)

    def has_wheel_for(self, python: str) -> bool:
        return not self.pythons or series_of(python) in self.pythons

    def describes(self, sha256: str) -> bool:
        return sha256[:HASH_DIGITS] in self.hashes.split()

    def __str__(self) -> str:
        return f"{self.package} {self.version}"

    def __hash__(self) -> int:
        return hash((self.package, self.version, self.platform, self.index, self.variant))


class CuratedBuilds(Row, frozen=True):
    schema: int
    # The `source` of each row is a list of these keys.
    sources: dict[str, str]
    rows: tuple[Build, ...]


class VariantIndex(Row, frozen=True):
    """The comments in curated/indexes.toml explain these keys."""

    name: str
    title: str
    url: str
    packages: tuple[str, ...]
    without_local_version: tuple[str, ...]
    all_variants: str
    declared_since: str
    arm_declared_since: str
    other_projects: str
    declares: tuple[str, ...]


class FrameworkChannel(Row, frozen=True):
    name: str
    framework: str
    build_prefix: str
    selector: str
    selector_since: str
    loose_builds: tuple[str, ...]
    rivals: tuple[str, ...]

    @property
    def index(self) -> str:
        return f"conda/{self.name}"


class ImageNames(Row, frozen=True):
    nvidia: str
    unnamed_cudnn: str
    may_have_cuda: str


class Indexes(Row, frozen=True):
    schema: int
    variant_index: tuple[VariantIndex, ...]
    channel: tuple[FrameworkChannel, ...]
    images: ImageNames


class Probe(Row, frozen=True):
    """A probe is a regular expression to run over the wheel members whose names match `file`."""

    file: str
    pattern: str


class Framework(Row, frozen=True):
    """See the comments in curated/frameworks.toml."""

    name: str
    pip: str
    since: str
    aliases: tuple[str, ...] = ()
    binary_package: str = ""
    majors: tuple[int, ...] = ()
    adds: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    cpu: str = ""
    conda: str = ""
    conda_binary_package: str = ""
    conda_cpu: str = ""
    conda_cuda: str = ""
    cpu_selector: str = ""
    one_conda_build: bool = False
    conda_adds: tuple[str, ...] = ()
    module: str = ""
    is_cuda_build: str = ""
    imports_without_driver_since: str = "0"
    optional: bool = False
    runs_without_cuda: bool = False
    companion_of: str = ""
    same_series: bool = False
    any_cuda: bool = False
    needs: tuple[str, ...] = ()
    xla: bool = False
    compiles_kernels: bool = False
    ptx_to_driver: bool = False
    finds_wheels: bool = True
    read_cuda: tuple[Probe, ...] = ()
    read_major_check: tuple[Probe, ...] = ()
    read_cudnn: tuple[Probe, ...] = ()
    read_arches: tuple[Probe, ...] = ()
    read_soname_versions: tuple[Probe, ...] = ()
    scan: str = ""
    newest_arch_has_ptx: bool = False

    @property
    def conda_binary_name(self) -> str:
        return self.conda_binary_package or self.conda

    @property
    def is_often_for_the_cpu(self) -> bool:
        """Tell whether a dependency on its conda name says nothing of a wish for the GPU."""
        return self.optional or self.cpu not in ("", self.pip)

    def distribution(self, major: int) -> str:
        return self.pip.format(major=major).partition("[")[0]

    def binary_name(self, major: int) -> str:
        return self.binary_package.format(major=major) or self.distribution(major)


class Limit(Row, frozen=True):
    """A limit is a bound that a package needs and does not declare."""

    package: str
    versions: str
    source: str
    requires: str = ""
    since_python: str = ""
    cudnn: str = ""
    oldest_cuda: str = ""
    oldest_gpu: str = ""
    old_cxx_abi: bool = False
    new_abi_variants: tuple[str, ...] = ()
    executable_stack: bool = False
    platform: str = ""
    conda_build: str = ""
    # Components of which the wheel loads a copy with a new file name and the usual soname.
    renamed_copies: tuple[str, ...] = ()

    @property
    def bound(self) -> tuple[str, str]:
        """Return `requires` as a name and a range."""
        name, versions = re.split(r"(?=[<>=!])", self.requires, maxsplit=1)
        return name, versions


class Frameworks(Row, frozen=True):
    schema: int
    default: str
    framework: tuple[Framework, ...]
    limits: tuple[Limit, ...]


class KnownError(Row, frozen=True):
    """The comments in curated/errors.toml explain these keys."""

    code: Code
    pattern: str
    cause: str
    fix: str
    fix_for: dict[str, str] = {}
    is_vague: bool = False
    is_harmless: bool = False


class KnownErrors(Row, frozen=True):
    schema: int
    modules: dict[str, str]
    frameworks: dict[str, str]
    logged: tuple[KnownError, ...]
    libraries: tuple[KnownError, ...]
    symbols: tuple[KnownError, ...]


class Driver(Row, frozen=True):
    cuda: str
    linux: str
    source: str
    windows: str = ""


class Gpus(Row, frozen=True):
    capability: str
    names: tuple[str, ...]
    source: str


class GpuNames(Row, frozen=True):
    schema: int
    sources: dict[str, str]
    gpus: tuple[Gpus, ...]


class Arches(Row, frozen=True):
    cuda: str
    targets: tuple[str, ...]
    source: str


class GpuFloor(Row, frozen=True):
    component: str
    since: str
    oldest_gpu: str
    source: str


class GpuCeiling(Row, frozen=True):
    component: str
    before: str
    newest_gpu: str
    source: str


class Hardware(Row, frozen=True):
    schema: int
    sources: dict[str, str]
    jetson: tuple[str, ...]
    floors: tuple[Driver, ...]
    paired: tuple[Driver, ...]
    arches: tuple[Arches, ...]
    gpu_floors: tuple[GpuFloor, ...]
    gpu_ceilings: tuple[GpuCeiling, ...]
    jetson_since: dict[str, str]
