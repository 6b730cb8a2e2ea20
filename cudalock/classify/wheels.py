"""Describing one framework wheel from its own metadata and files.

The resolver runs this too, on releases that are newer than the manifests.
"""

import re
from collections.abc import Iterable, Iterator
from typing import IO, Protocol

from packaging.requirements import InvalidRequirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from cudalock.indexes.pypi.interpreter import Interpreter, parse_requirement
from cudalock.indexes.pypi.metadata import Metadata
from cudalock.manifests import demands
from cudalock.manifests.catalog import TOOLKIT_WHEEL, Catalog, major_in_name
from cudalock.manifests.schema import ANY_CUDA, UNKNOWN_CUDA, Build, Framework, Probe
from cudalock.model import CPU, numbers, series_of

_PROBE_LIMIT = 128 << 20
_SCAN_CHUNK = 1 << 20
_LIBRARY_NAME = re.compile(rb"lib(?:cu|nv)\w+\.so\.\d+(?:\.\d+)?(?=\0)|(?:cu|nv)\w+64_\d+\.dll")


class Archive(Protocol):
    """A wheel's files, zipped or installed."""

    def namelist(self) -> list[str]: ...
    def open(self, name: str, /) -> IO[bytes]: ...


def cuda_from_tag(text: str) -> str:
    """A CUDA version as builds spell it: 12.4, cu124, 112 (11.2) or 1201 (12.1)."""
    digits = text.removeprefix("cu")
    if not digits[:1].isdigit():
        return CPU
    if "." in digits:
        return series_of(digits)
    split = 1 if len(digits) == 2 else 2
    return f"{digits[:split]}.{int(digits[split:])}"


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
    """Without `archive`, only the metadata and the `cuda` that the caller knows are used."""
    framework = catalog.framework_of(package)
    assert framework is not None
    target = interpreter.target
    requires = _cuda_requirements(catalog, metadata, interpreter, [""])
    extras = _cuda_requirements(catalog, metadata, interpreter, framework.extras)
    extra_requires = tuple(text for text in extras if text not in requires)
    ranges = demands.component_ranges(catalog, (*requires, *extra_requires))
    wheel = _Wheel(catalog, framework, archive)
    if framework.any_cuda:
        needs = dict.fromkeys(sorted(framework.needs), "")
        return Build(package, version, target.platform, index, ANY_CUDA, file_name, needs=needs)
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
        return Build(package, version, target.platform, index, cuda, file_name)
    bundles = bundled_components(catalog, wheel.names)
    cudnn = _cudnn(catalog, package, version, target.platform, wheel, sonames, ranges)
    names = {*framework.needs, *sonames, *(["cudnn"] if cudnn and "cudnn" not in ranges else [])}
    needs = {
        name: sonames.get(name, "") if target.is_linux else ""
        for name in sorted(names - bundles.keys())
    }
    cubins, ptx = wheel.arches()
    return Build(
        *(package, version, target.platform, index, cuda, file_name),
        cudnn=cudnn,
        any_series=_takes_any_series(wheel, metadata),
        requires=requires,
        extra_requires=extra_requires,
        needs=needs,
        bundles=bundles,
        cubins=cubins,
        ptx=ptx,
    )


def _takes_any_series(wheel: "_Wheel", metadata: Metadata) -> bool:
    pin = re.compile(rf"{wheel.framework.companion_of}[ (]*==")
    is_pinned = any(map(pin.match, metadata.requires))
    return not is_pinned and wheel.first(wheel.framework.read_major_check) is not None


def _cuda_requirements(
    catalog: Catalog, metadata: Metadata, interpreter: Interpreter, extras: Iterable[str]
) -> tuple[str, ...]:
    found = set()
    for text in metadata.requires:
        try:
            requirement = parse_requirement(text)
        except InvalidRequirement:
            continue
        name = canonicalize_name(requirement.name)
        is_cuda = name == TOOLKIT_WHEEL or catalog.wheel_component(name)
        if is_cuda and any(interpreter.applies(requirement, extra) for extra in extras):
            listed = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
            found.add(f"{name}{listed}{requirement.specifier}")
    return tuple(sorted(found))


def _infer_cuda(
    catalog: Catalog, package: str, requirements: tuple[str, ...], sonames: dict[str, str]
) -> str | None:
    ranges = demands.component_ranges(catalog, requirements)
    pins = {name: pin for name, spec in ranges.items() if (pin := demands.exact_pin(spec))}
    # These three are numbered like the toolkit, cuBLAS only from 12.0 to 12.9.
    for name in ("cudart", "nvrtc", "cublas"):
        if name in pins and (name != "cublas" or numbers(pins[name])[0] == 12):
            return series_of(pins[name])
    parsed = [parse_requirement(text) for text in requirements]
    for requirement in parsed:
        if requirement.name == TOOLKIT_WHEEL and (pin := demands.exact_pin(requirement.specifier)):
            return series_of(pin)
    majors = [major_in_name(package), *(catalog.wheel_major(r.name) for r in parsed)]
    majors += [int(re.findall(r"\d+", sonames["cublas"])[-1])] if "cublas" in sonames else []
    return next((str(major) for major in majors if major), None)


def _without_evidence(file_name: str, wheel: "_Wheel", framework: Framework) -> str:
    if file_name.endswith("-any.whl") and not framework.same_series:
        return ANY_CUDA
    has_cuda_code = any(re.search(r"cuda[^/]*\.(so|dll)", name) for name in wheel.names)
    return UNKNOWN_CUDA if has_cuda_code else CPU


def _cudnn(
    catalog: Catalog,
    package: str,
    version: str,
    platform: str,
    wheel: "_Wheel",
    sonames: dict[str, str],
    ranges: dict[str, SpecifierSet],
) -> str:
    """The highest of the lower bounds that the files, the metadata and the curated rows give."""
    bounds = [".".join(filter(None, wheel.first(wheel.framework.read_cudnn) or ()))]
    bounds += re.findall(r"\d+", sonames.get("cudnn", ""))[-1:]
    bounds += [c.version for c in ranges.get("cudnn", ()) if c.operator in ("==", ">=", "~=")]
    bounds += [limit.cudnn for limit in catalog.limits(package, version, platform)]
    return series_of(max(bounds, key=numbers))


def _component_of(catalog: Catalog, file_name: str) -> str | None:
    match = re.fullmatch(r"lib(\w+)\.so[.\d]+|(\w+?)64_[\d_]+\.dll", file_name)
    stem = f"lib{match[1] or match[2]}" if match else None
    return next((c.name for c in catalog.components.values() if stem and c.library == stem), None)


def bundled_components(catalog: Catalog, paths: Iterable[str]) -> dict[str, str]:
    """Copies under their real names. A hash-renamed copy is private and matches nothing."""
    names = [path.rpartition("/")[2] for path in paths if ".so" in path or ".dll" in path]
    found = {component: name for name in names if (component := _component_of(catalog, name))}
    # cuDNN's front library is no use without the ones that it opens.
    if not any("cudnn_" in name for name in names):
        found.pop("cudnn", None)
    return dict(sorted(found.items()))


class _Wheel:
    """Runs a framework's probes over an archive."""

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
        """The CUDA libraries that the wheel's code links or opens, by component."""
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
        """Reads on only until the table of names has passed, which is often near the start."""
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

    def arches(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        listed = self.first(self.framework.read_arches) or ("",)
        cubins: set[str] = set()
        ptx: set[str] = set()
        for kind, major, minor in re.findall(r"(compute_|sm_|)(\d+)(\d[af]?)", listed[0]):
            (ptx if kind == "compute_" else cubins).add(f"{major}.{minor}")
        if self.framework.newest_arch_has_ptx:
            cubins |= ptx
            ptx |= set(sorted(cubins, key=numbers)[-1:])
        return tuple(sorted(sorted(cubins), key=numbers)), tuple(sorted(ptx, key=numbers))
