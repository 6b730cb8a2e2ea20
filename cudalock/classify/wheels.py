"""This module tells which build a framework's wheel is, from its row or from the wheel itself."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO, Protocol

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from cudalock.classify import pins, tags
from cudalock.classify.tags import cuda_from_tag
from cudalock.indexes.cache import Cache
from cudalock.indexes.pypi.interpreter import Interpreter, parse_requirement
from cudalock.indexes.pypi.metadata import Metadata
from cudalock.indexes.pypi.pages import File
from cudalock.manifests import demands
from cudalock.manifests.catalog import TOOLKIT_WHEEL, Catalog, major_in_name
from cudalock.manifests.schema import ANY_CUDA, HASH_DIGITS, UNKNOWN_CUDA, Build, Framework, Probe
from cudalock.model import CPU, numbers, series_of

logger = logging.getLogger(__name__)

_PROBE_LIMIT = 128 << 20
_SCAN_CHUNK = 1 << 20
_LIBRARY_NAME = re.compile(rb"lib(?:cu|nv)\w+\.so\.\d+(?:\.\d+)?(?=\0)|(?:cu|nv)\w+64_\d+\.dll")

# These are the compute capabilities of a build's cubins, and of its PTX.
Arches = tuple[tuple[str, ...], tuple[str, ...]]


class Archive(Protocol):
    """An archive holds a wheel's files, zipped or installed."""

    def namelist(self) -> list[str]: ...
    def open(self, name: str, /) -> IO[bytes]: ...


@dataclass(frozen=True)
class WheelFile:
    """This is one wheel of a framework. Its two callbacks run only if its row will not do."""

    name: str
    version: str
    file_name: str
    metadata: Callable[[], Metadata]
    open: Callable[[], AbstractContextManager[Archive | None]]
    url: str = ""
    sha256: str = ""
    # This is the folder that it came from, if that was on a variant index.
    variant: str = ""
    # An installed wheel has no hash to know it by, and costs little to read.
    is_installed: bool = False


def wheel_build(
    catalog: Catalog, wheel: WheelFile, interpreter: Interpreter, cache: Cache | None = None
) -> Build:
    """Return the manifests' row if it is for this very file, and otherwise read the wheel."""
    row = catalog.builds.get((wheel.name, wheel.version, interpreter.target.platform))
    if row and row.describes(wheel.sha256):
        return row
    variant = wheel.variant or tags.local_variant(wheel.version)
    cuda = cuda_from_tag(variant) if variant.startswith(("cu", CPU)) else None
    # What the manifests know of a release does not hold for another file of that version.
    index = "installed" if wheel.is_installed else "other" if row else "pypi"
    if wheel.variant and (home := catalog.variant_index_of(wheel.name)):
        index = home.name
    facts = catalog, wheel.name, wheel.version, wheel.file_name, wheel.metadata(), interpreter
    build = describe(*facts, None, index, cuda)
    # Another index can have other builds under PyPI's versions, and their pins tell them apart.
    if row and not wheel.variant and build.requires == row.requires:
        has_same_pins = build.extra_requires == row.extra_requires
        if wheel.is_installed or (has_same_pins and (row.requires or row.extra_requires)):
            return row

    def look_inside() -> Build:
        with wheel.open() as archive:
            return describe(*facts, archive, index, cuda)

    framework = catalog.framework_of(wheel.name)
    # A tagged wheel that declares its libraries bundles none, so there is nothing to look for.
    is_told = cuda and (cuda == CPU or build.requires or (framework and framework.companion_of))
    if wheel.is_installed or not is_told:
        # With other probes, or other metadata, the same file reads differently.
        key = repr((wheel.sha256 or wheel.url, framework, build))
        build = cache.remember("builds", key, Build, look_inside) if cache else look_inside()
    build = replace(build, variant=variant)
    if cuda and not build.cubins and (listed := pins.listed_variant(catalog, build)):
        build = replace(build, cubins=listed.cubins, ptx=listed.ptx)
    logger.debug("%s is not in the manifests; its CUDA is %s", wheel.file_name, build.cuda)
    return build


def as_row(build: Build, files: Sequence[File]) -> Build:
    """Return the build as the row for these wheels, which differ only in their Python."""
    wheel_tags = [tag for file in files for tag in parse_wheel_filename(file.name)[3]]
    is_bounded = all(tag.interpreter.startswith("cp") and tag.abi != "abi3" for tag in wheel_tags)
    pythons = {f"{tag.interpreter[2]}.{tag.interpreter[3:]}" for tag in wheel_tags if is_bounded}
    hashes = " ".join(sorted(file.sha256[:HASH_DIGITS] for file in files))
    return replace(build, hashes=hashes, pythons=tuple(sorted(pythons, key=numbers)))


def describe(
    catalog: Catalog,
    package: str,
    version: str,
    file_name: str,
    metadata: Metadata,
    interpreter: Interpreter,
    archive: Archive | None,
    index: str = "pypi",
    cuda: str | None = None,
) -> Build:
    """Read a wheel. Without `archive`, use only its metadata and the `cuda` that is given."""
    framework = catalog.framework_of(package)
    assert framework is not None
    target = interpreter.target
    declared = list(_requirements(metadata, interpreter, [""]))
    requires = _on_cuda(catalog, declared)
    extras = _on_cuda(catalog, _requirements(metadata, interpreter, framework.extras))
    extra_requires = tuple(text for text in extras if text not in requires)
    ranges = demands.component_ranges(catalog, (*requires, *extra_requires))
    wheel = _Probes(catalog, framework, archive)
    of_framework = (r.specifier for r in declared if r.name.lower() == framework.companion_of)
    pin = str(next(of_framework, "")).partition("+")[0]
    build = Build(package, version, target.platform, index, "", file_name, framework_range=pin)
    if framework.any_cuda:
        return replace(build, cuda=ANY_CUDA, needs=dict.fromkeys(sorted(framework.needs), ""))
    if cuda is None and (stated := wheel.first(framework.read_cuda)):
        cuda = cuda_from_tag(stated[0])
    sonames = {} if cuda == CPU else wheel.sonames()
    # Wheels for other platforms often copy the extras of linux-64's and hold no CUDA code.
    telling = (
        requires if framework.read_cuda and target.platform != "linux-64" else (*requires, *extras)
    )
    cuda = cuda or _infer_cuda(catalog, package, telling, sonames)
    cuda = cuda or _without_evidence(file_name, wheel, framework)
    if not numbers(cuda):
        return replace(build, cuda=cuda)
    bundles = bundled_components(catalog, wheel.names)
    # cuDNN must meet the highest of the bounds that the files, metadata and curated rows give.
    bounds = [".".join(filter(None, wheel.first(framework.read_cudnn) or ()))]
    bounds += re.findall(r"\d+", sonames.get("cudnn", ""))[-1:]
    bounds += [c.version for c in ranges.get("cudnn", ()) if c.operator in ("==", ">=", "~=")]
    bounds += [limit.cudnn for limit in catalog.limits(package, version, target.platform)]
    cudnn = series_of(max(bounds, key=numbers))
    names = {*framework.needs, *sonames, *(["cudnn"] if cudnn and "cudnn" not in ranges else [])}
    needs = {
        name: sonames.get(name, "") if target.is_linux else ""
        for name in sorted(names - bundles.keys())
    }
    cubins, ptx = wheel.arches()
    return replace(
        build,
        cuda=cuda,
        cudnn=cudnn,
        any_series=wheel.first(framework.read_major_check) is not None,
        requires=requires,
        extra_requires=extra_requires,
        needs=needs,
        bundles=bundles,
        cubins=cubins,
        ptx=ptx,
    )


def _requirements(
    metadata: Metadata, interpreter: Interpreter, extras: Iterable[str]
) -> Iterator[Requirement]:
    for text in metadata.requires:
        try:
            requirement = parse_requirement(text)
        except InvalidRequirement:
            continue
        if any(interpreter.applies(requirement, extra) for extra in extras):
            yield requirement


def _on_cuda(catalog: Catalog, requirements: Iterable[Requirement]) -> tuple[str, ...]:
    found = set()
    for requirement in requirements:
        name = canonicalize_name(requirement.name)
        if name == TOOLKIT_WHEEL or catalog.wheel_component(name):
            listed = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
            found.add(f"{name}{listed}{requirement.specifier}")
    return tuple(sorted(found))


def _infer_cuda(
    catalog: Catalog, package: str, requirements: tuple[str, ...], sonames: dict[str, str]
) -> str | None:
    ranges = demands.component_ranges(catalog, requirements)
    exact = {name: pin for name, spec in ranges.items() if (pin := demands.exact_pin(spec))}
    # These three are numbered like the toolkit, cuBLAS only from 12.0 to 12.9.
    for name in ("cudart", "nvrtc", "cublas"):
        if name in exact and (name != "cublas" or numbers(exact[name])[0] == 12):
            return series_of(exact[name])
    parsed = [parse_requirement(text) for text in requirements]
    for requirement in parsed:
        if requirement.name == TOOLKIT_WHEEL and (pin := demands.exact_pin(requirement.specifier)):
            return series_of(pin)
    majors = [major_in_name(package), *(catalog.wheel_major(r.name) for r in parsed)]
    if "cublas" in sonames:
        majors.append(int(re.findall(r"\d+", sonames["cublas"])[-1]))
    return next((str(major) for major in majors if major), None)


def _without_evidence(file_name: str, wheel: "_Probes", framework: Framework) -> str:
    if file_name.endswith("-any.whl") and not framework.same_series:
        return ANY_CUDA
    has_cuda_code = any(re.search(r"cuda[^/]*\.(so|dll)", name) for name in wheel.names)
    return UNKNOWN_CUDA if has_cuda_code else CPU


def _component_of(catalog: Catalog, file_name: str) -> str | None:
    match = re.fullmatch(r"lib(\w+)\.so[.\d]+|(\w+?)64_[\d_]+\.dll", file_name)
    stem = f"lib{match[1] or match[2]}" if match else None
    return next((c.name for c in catalog.components.values() if stem and c.library == stem), None)


def bundled_components(catalog: Catalog, paths: Iterable[str]) -> dict[str, str]:
    """Find the copies that have their real names. A hash-renamed copy is private."""
    names = [path.rpartition("/")[2] for path in paths if ".so" in path or ".dll" in path]
    found = {component: name for name in names if (component := _component_of(catalog, name))}
    # cuDNN's front library is no use without the ones that it opens.
    if not any("cudnn_" in name for name in names):
        found.pop("cudnn", None)
    return dict(sorted(found.items()))


def read_arches(catalog: Catalog, framework: Framework, archive: Archive) -> Arches:
    return _Probes(catalog, framework, archive).arches()


class _Probes:
    """This runs a framework's probes over an archive."""

    def __init__(self, catalog: Catalog, framework: Framework, archive: Archive | None) -> None:
        self.framework, self._archive = framework, archive
        self.names = sorted(archive.namelist()) if archive else []
        self._catalog = catalog

    def _matches(self, probes: Iterable[Probe]) -> Iterator[tuple[str, ...]]:
        for probe in probes:
            for member in filter(None, map(re.compile(probe.file).fullmatch, self.names)):
                if not probe.pattern:
                    yield member.groups("")
                    continue
                assert self._archive is not None
                with self._archive.open(member[0]) as content:
                    text = content.read(_PROBE_LIMIT).decode("latin-1")
                yield from (match.groups("") for match in re.finditer(probe.pattern, text))

    def first(self, probes: Iterable[Probe]) -> tuple[str, ...] | None:
        return next(self._matches(probes), None)

    def sonames(self) -> dict[str, str]:
        """Return the CUDA libraries that the wheel's code links or opens, by component."""
        found = {
            name.lower(): f"{self._catalog.components[name.lower()].library}.so.{version}"
            for name, version in self._matches(self.framework.read_soname_versions)
            if name.lower() in self.framework.needs
        }
        for name in self._scanned_names():
            if component := _component_of(self._catalog, name):
                found[component] = name
        return found

    def _scanned_names(self) -> list[str]:
        """Read on only until the table of names has passed, which is often near the start."""
        members = [
            n for n in self.names if self.framework.scan and re.fullmatch(self.framework.scan, n)
        ]
        if not members or self._archive is None:
            return []
        names: list[str] = []
        overlap = b""
        with self._archive.open(members[0]) as content:
            while chunk := content.read(_SCAN_CHUNK):
                is_last = any("cublas" in name for name in names)
                names += [name.decode() for name in _LIBRARY_NAME.findall(overlap + chunk)]
                overlap = chunk[-64:]
                if is_last:
                    break
        return names

    def arches(self) -> Arches:
        listed = self.first(self.framework.read_arches) or ("",)
        cubins: set[str] = set()
        ptx: set[str] = set()
        for kind, major, minor in re.findall(r"(compute_|sm_|)(\d+)(\d[af]?)", listed[0]):
            (ptx if kind == "compute_" else cubins).add(f"{major}.{minor}")
        if self.framework.newest_arch_has_ptx:
            cubins |= ptx
            ptx |= set(sorted(cubins, key=numbers)[-1:])
        return tuple(sorted(sorted(cubins), key=numbers)), tuple(sorted(ptx, key=numbers))
