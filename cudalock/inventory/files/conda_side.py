"""conda entries as packages: which builds they are, and what they bring."""

import re
from dataclasses import replace

from cudalock.findings import Code
from cudalock.formats.read.listing import Entry
from cudalock.inventory import Package
from cudalock.inventory.files import channel_builds
from cudalock.inventory.files.survey import Survey
from cudalock.manifests.catalog import CONDA_MONOLITH, Catalog
from cudalock.manifests.dependencies import dependencies
from cudalock.manifests.schema import ANY_CUDA, Build, Framework
from cudalock.model import numbers

_CPU_BUILD = re.compile(r"cpu|^mkl_|^eigen_")
_CUDA_BUILD = re.compile(r"cuda|gpu|_cu\d")
_SERIES = re.compile(r"cu(?:da)?(1\d)\.?(\d)")
_LABEL = re.compile(r"label/cuda-([\d.]+)")
# What any CUDA build needs, where its framework's row names nothing.
_CORE = ("cudart", "cublas")


def toolkit_names(catalog: Catalog) -> tuple[str, ...]:
    return (*catalog.naming.conda_series_packages, *catalog.naming.conda_release_packages)


def conda_framework(catalog: Catalog, name: str) -> Framework | None:
    selectors = dependencies().conda_cpu | dependencies().conda_cuda
    if name in selectors:
        return catalog.frameworks[selectors[name]]
    return catalog.conda_framework_of(name)


def framework_of(catalog: Catalog, item: Entry | Package) -> Framework | None:
    is_conda = item.ecosystem == "conda"
    return conda_framework(catalog, item.name) if is_conda else catalog.framework_named(item.name)


def add_conda_packages(survey: Survey) -> None:
    catalog, toolkits = survey.catalog, toolkit_names(survey.catalog)
    by_framework: dict[str, list[Entry]] = {}
    for entry in survey.of("conda"):
        if entry.name in toolkits and not entry.version:
            labels = (
                _LABEL.search(name) for name in (entry.channel, *survey.environment.channels[:1])
            )
            version = next((label[1] for label in labels if label), "")
            entry = survey.require(replace(entry, version=version))
        survey.add(Package("conda", entry.name, entry.version))
        if framework := conda_framework(catalog, entry.name):
            by_framework.setdefault(framework.name, []).append(entry)
    for entry in survey.of("conda"):
        _expand_metapackage(survey, entry)
        is_cuda = entry.name in toolkits or catalog.conda_components(entry.name)
        if is_cuda and not entry.version:
            message = f"{entry} is not pinned, so its version is not checked"
            survey.report(entry, Code.UNCHECKED, "warning", message, "Pin it, as in name=12.4.")
    for name, entries in by_framework.items():
        _add_framework(survey, catalog.frameworks[name], entries)


def _expand_metapackage(survey: Survey, entry: Entry) -> None:
    known = dependencies()
    names = [*known.libraries] * (entry.name in known.conda_libraries)
    names += ["nvcc"] * (entry.name in known.conda_compilers)
    _imply(survey, entry, names)


def _imply(survey: Survey, entry: Entry, components: list[str]) -> None:
    if entry.coverage != "open":
        return
    for name in components:
        holders = survey.catalog.components[name].conda
        if not any(("conda", holder) in survey.packages for holder in holders):
            survey.add(Package("conda", holders[0], "", via=survey.packages["conda", entry.name]))
            survey.places.setdefault(holders[0], entry.place)


def _add_framework(survey: Survey, framework: Framework, entries: list[Entry]) -> None:
    known, names = dependencies(), {entry.name for entry in entries}
    carrier = framework.conda_carrier_name
    # `cpuonly` has a version of its own; pytorch-gpu has its framework's.
    holders = [e for e in entries if e.name == carrier or e.name.startswith(f"{carrier}-")]
    if not holders:
        return
    entry = min(holders, key=lambda holder: holder.name != carrier)
    if _CPU_BUILD.search(entry.build) or (names & known.conda_cpu.keys() and not entry.build):
        survey.cpu_builds.append((survey.packages["conda", entry.name], entry.coverage == "open"))
        return
    is_cuda = bool(_CUDA_BUILD.search(entry.build) or names & known.conda_cuda.keys())
    is_cuda |= not (framework.cpu or framework.companion_of)
    build = channel_builds.from_channel(survey, framework, entry)
    if build is None and is_cuda:
        build = _ordinary_build(survey, framework, entry)
    if build is None:
        if entry.coverage == "open" and not framework.companion_of:
            channel_builds.report_open_choice(survey, framework, entry)
        return
    lock = survey.environment.lock
    listed = framework.name in lock.frameworks if lock else entry.coverage == "open"
    survey.add(Package("conda", entry.name, entry.version, build, listed))
    survey.places.setdefault(build.package, entry.place)
    if ("conda", CONDA_MONOLITH) not in survey.packages and not framework.companion_of:
        _imply(survey, entry, [*(framework.needs or _CORE)])


def _ordinary_build(survey: Survey, framework: Framework, entry: Entry) -> Build:
    """It runs on the later series of its major too, so only the major counts."""
    catalog = survey.catalog
    tag = _SERIES.search(entry.build)
    beside = (survey.entries.get(("conda", name)) for name in toolkit_names(catalog))
    versions = (tag[1] if tag else "", *(other.version for other in beside if other))
    major = next((numbers(version)[0] for version in versions if numbers(version)), 0)
    is_known = bool(major and catalog.releases_within(str(major)))
    name = framework.carrier_name(major if is_known else catalog.releases[0].major)
    cuda = str(major) if is_known and not framework.any_cuda else ANY_CUDA
    source = entry.build or channel_builds.first_channel(survey, entry)
    return Build(name, entry.version, survey.platform, "conda", cuda, source, any_series=True)
