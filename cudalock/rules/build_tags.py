"""These rules hold a prebuilt extension to the CUDA, torch and C++ ABI that its tag names."""

from collections.abc import Iterator

from msgspec.structs import replace

from cudalock.classify.tags import BuildTag, build_tag
from cudalock.findings import Code, Finding, error
from cudalock.inventory import Inventory, Package
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import ToolkitRelease
from cudalock.model import CPU, numbers


def other_cuda(
    package: Package, tag: BuildTag, release: ToolkitRelease | None
) -> Iterator[Finding]:
    """A build for another series of the same major is judged by its symbols."""
    about = {"package": package, "required": tag.cuda, "found": release.series if release else CPU}
    if tag.cuda == CPU and release:
        yield error(Code.CPU_BUILD, "tagged", package=package, found=CPU)
    elif numbers(tag.cuda) and release is None:
        yield error(Code.CUDA_BUILD, "in-a-cpu-lock", **about)
    elif release and numbers(tag.cuda)[:1] not in ((), (release.major,)):
        yield error(Code.MIXED_CUDA_MAJORS, "build-major", **about)


def has_cxx11_abi(catalog: Catalog, version: str, variant: str, platform: str) -> bool:
    """Tell which C++ ABI the wheel of the default framework has, on PyPI or in a variant."""
    limits = catalog.limits(catalog.default_framework.name, version, platform)
    return not any(each.old_cxx_abi and variant not in each.new_abi_variants for each in limits)


def is_tagged(catalog: Catalog, name: str) -> bool:
    """Tell whether a package's local version is a build tag. A framework's is a variant."""
    return not (catalog.framework_with_part(name) or catalog.wheel_component(name))


def unfit(inventory: Inventory) -> Iterator[Finding]:
    catalog, name = inventory.catalog, inventory.catalog.default_framework.name
    for package in inventory.packages:
        if "+" not in package.version or not is_tagged(catalog, package.name):
            continue
        tag, framework = build_tag(package.version), inventory.find(name)
        build = framework.build if framework else None
        if inventory.release or (build and build.cuda == CPU):
            for finding in other_cuda(package, tag, inventory.release):
                # Its operators then run only on the CPU.
                is_mild = finding.code == Code.CPU_BUILD
                yield package.mark(replace(finding, severity="warning") if is_mild else finding)
        if framework is None or not tag.torch:
            continue
        about = {"package": package, "required": f"{name}=={tag.torch}.*", "found": framework}
        if not framework.may_be(f"=={tag.torch}.*"):
            yield package.mark(error(Code.ABI_MISMATCH, "tagged-framework", **about))
        elif tag.has_cxx11_abi is not None and build:
            is_rebuilt = framework.ecosystem == "conda" and not catalog.is_like_a_wheel(build)
            has = is_rebuilt or has_cxx11_abi(catalog, build.version, build.variant, build.platform)
            if has != tag.has_cxx11_abi:
                about |= {"wants": int(tag.has_cxx11_abi), "has": int(has)}
                yield package.mark(error(Code.ABI_MISMATCH, "tagged-abi", **about))
