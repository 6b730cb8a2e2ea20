"""These rules name what a Dockerfile's packages need of the system, and its image lacks."""

from collections.abc import Iterator

from cudalock.findings import Code, Finding, Severity, warning, worded
from cudalock.formats.read.listing import Image
from cudalock.inventory import Inventory
from cudalock.inventory.files.builder import InventoryBuilder
from cudalock.manifests import base_images, compilers
from cudalock.manifests.extensions import debian_package
from cudalock.rules import linkage
from cudalock.rules.files.installing import source_builds


def gaps(builder: InventoryBuilder, inventory: Inventory) -> Iterator[Finding]:
    image = builder.environment.image
    # conda can supply any of these, and so can a script.
    if image is None or image.has_unread_steps or builder.of("conda"):
        return
    yield from _libraries(image, inventory)
    yield from _for_triton(image, inventory)
    if not image.has_copied_packages:
        yield from _for_builds(image, builder, inventory)


def _lacks(image: Image, need: str) -> bool:
    return base_images.lacks(image.name, image.system_packages, need)


def _libraries(image: Image, inventory: Inventory) -> Iterator[Finding]:
    wanted: dict[str, dict[str, str]] = {}
    for package, soname in linkage.system_libraries(inventory):
        if _lacks(image, debian := debian_package(soname)):
            wanted.setdefault(package.name, {}).setdefault(debian, soname)
    for name, sonames in wanted.items():
        package = inventory.by_name["pypi", name]
        about = {"package": package, "required": [*sonames.values()], "debian": [*sonames]}
        yield package.mark(warning(Code.SYSTEM_LIBRARY, "not-in-image", found=image.name, **about))


def _for_triton(image: Image, inventory: Inventory) -> Iterator[Finding]:
    """triton compiles a launcher in C for each kernel, when that is first used."""
    triton = inventory.by_name.get(("pypi", compilers.TRITON))
    if triton is None or not _lacks(image, "gcc"):
        return
    needed = ["gcc", "libc6-dev"]
    if _lacks(image, "python-dev"):
        needed.append("python3-dev")
    # torch brings it to everyone, and uses it only for torch.compile.
    is_only_torchs = triton.via is not None and triton.via.name == "torch"
    severity: Severity = "note" if is_only_torchs else "warning"
    about = {"package": triton, "required": needed, "found": image.name}
    yield triton.mark(worded(severity, Code.SYSTEM_LIBRARY, "no-compiler", **about))


def _for_builds(image: Image, builder: InventoryBuilder, inventory: Inventory) -> Iterator[Finding]:
    if _lacks(image, "nvcc") and not image.is_altered and "nvcc" not in inventory.providers:
        for entry in source_builds(builder):
            yield entry.mark(warning(Code.SOURCE_BUILD, "no-nvcc", package=entry, found=image.name))
    from_git = [entry for entry in builder.written if entry.url.startswith("git+")]
    if from_git and _lacks(image, "git"):
        about = {"package": from_git[0], "found": image.name}
        yield from_git[0].mark(warning(Code.SYSTEM_LIBRARY, "no-git", **about))
