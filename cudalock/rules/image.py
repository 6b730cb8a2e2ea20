"""A Dockerfile's base image as a provider of CUDA libraries."""

import re
from collections.abc import Iterator

from cudalock.findings import Code, Finding
from cudalock.formats.read.listing import Image
from cudalock.inventory import Inventory, System
from cudalock.inventory.files.survey import Survey
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.dependencies import dependencies
from cudalock.manifests.schema import ToolkitRelease
from cudalock.rules import machine

_NVIDIA = re.compile(
    r"(?:.*/)?nvidia/cuda:(?P<release>\d+\.\d+(?:\.\d+)?)-(?:cudnn(?P<cudnn>\d*)-)?"
    r"(?P<flavour>base|runtime|devel)\b.*"
)
_MAY_HAVE_CUDA = re.compile(r"cuda|cudnn|^nvcr\.io/|pytorch/|[-:]gpu\b|[-:]cu1\d\d|\$")
# Tags stopped naming cuDNN's major once it was 9.
_UNNAMED_CUDNN = "9"


def _release(catalog: Catalog, image: Image) -> tuple[re.Match[str], ToolkitRelease] | None:
    tag = _NVIDIA.fullmatch(image.name)
    releases = catalog.releases_within(tag["release"]) if tag else []
    return (tag, releases[0]) if tag and releases else None


def system_of(catalog: Catalog, image: Image | None, *, is_fully_read: bool) -> System:
    known = image and _release(catalog, image)
    if not (image and known):
        return System()
    tag, release = known
    names = ["cudart"] if tag["flavour"] == "base" else [*dependencies().libraries, "nccl"]
    names += ["nvjitlink"] * (tag["flavour"] != "base" and "nvjitlink" in release.components)
    names += ["nvcc", "cupti"] * (tag["flavour"] == "devel")
    components = {name: release.components.get(name, "") for name in names}
    if tag["cudnn"] is not None:
        components["cudnn"] = tag["cudnn"] or _UNNAMED_CUDNN
    if image.is_altered:
        return System(image.name, dict.fromkeys(components, ""))
    return System(f"the base image {image.name}", components, is_known=is_fully_read)


def image_findings(survey: Survey, inventory: Inventory) -> Iterator[Finding]:
    image, catalog = survey.environment.image, survey.catalog
    if image is None or inventory.system is None:
        return
    known = _release(catalog, image)
    if known is None:
        if _MAY_HAVE_CUDA.search(image.name.lower()):
            message = f"what the base image {image.name} holds is not known"
            fix = "Run `cudalock doctor` in the built image."
            yield image.place.finding(Code.UNCHECKED, "warning", message, fix)
        return
    tag, release = known
    for finding in machine.fit(catalog, release, inventory.target, None):
        if finding.code == Code.DRIVER_TOO_OLD:
            message = f"the base image: {finding.message}"
            yield image.place.finding(finding.code, finding.severity, message, finding.fix)
    shared = [p for name in inventory.system.components for p in inventory.providers.get(name, ())]
    owners = [p.package.via or p.package for p in shared if p.component.library]
    if owners := [*owners, *survey.self_contained]:
        message = (
            f"the base image has CUDA {release.version}'s libraries, and {owners[0]} brings "
            "its own; LD_LIBRARY_PATH decides which are loaded"
        )
        fix = "Use a plain base such as python or ubuntu: the host supplies the driver."
        if tag["flavour"] == "devel":
            fix += " If you compile extensions, keep this one for a build stage."
        is_small = tag["flavour"] == "base"
        yield image.place.finding(
            Code.DUPLICATE_LIBRARY, "note" if is_small else "warning", message, fix
        )
    ours = inventory.release
    if tag["flavour"] == "devel" and owners and ours and ours.major != release.major:
        message = (
            f"the base image's nvcc is CUDA {release.series}, and the packages are {ours.series}"
        )
        fix = f"To compile extensions, use a CUDA {ours.series} devel image."
        yield image.place.finding(Code.COMPILER_MISMATCH, "warning", message, fix)
