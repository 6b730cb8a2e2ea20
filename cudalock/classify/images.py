"""This module tells what a base image holds, from its name."""

import re
from dataclasses import dataclass, field, replace

from cudalock.findings import Place
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import ToolkitRelease


@dataclass(frozen=True)
class System:
    """A system lies under an environment. It is a base image, this host, or not known."""

    name: str = "the machine"
    # It is known to have these components, whose versions are "" where those are not known.
    components: dict[str, str] = field(default_factory=dict)
    # Whether it is known to have no others.
    is_known: bool = False
    # The GPUs of this host were found there, which does not show that the user wants them used.
    is_host: bool = False
    # The loader takes these sonames from the host, whatever the environment has.
    loaded_libraries: frozenset[str] = frozenset()
    # This names a base image that has or may have CUDA. Only NVIDIA's tell their release.
    image: str = ""
    release: ToolkitRelease | None = None
    flavour: str = ""
    place: Place | None = None


def image_system(
    catalog: Catalog, image: str, *, is_altered: bool = False, is_fully_read: bool = True
) -> System:
    """Describe an image. It `is_altered` if later steps of a Dockerfile may add CUDA libraries."""
    patterns = catalog.indexes.images
    tag = re.fullmatch(patterns.nvidia, image)
    if not (tag and (releases := catalog.releases_within(tag["release"]))):
        return System(image=image if re.search(patterns.may_have_cuda, image.lower()) else "")
    release, flavour = releases[0], tag["flavour"]
    names = ["cudart"] if flavour == "base" else [*catalog.naming.runtime_libraries, "nccl"]
    if flavour != "base" and "nvjitlink" in release.components:
        names.append("nvjitlink")
    if flavour == "devel":
        names += ["nvcc", "cupti"]
    components = {name: release.components.get(name, "") for name in names}
    if tag["cudnn"] is not None:
        components["cudnn"] = tag["cudnn"] or patterns.unnamed_cudnn
    system = System(
        image, dict.fromkeys(components, ""), image=image, release=release, flavour=flavour
    )
    if is_altered:
        return system
    return replace(
        system, name=f"the base image {image}", components=components, is_known=is_fully_read
    )
