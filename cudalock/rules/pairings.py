"""These rules say whether packages that are compiled against each other go together."""

from collections.abc import Iterator

from cudalock.classify import pins
from cudalock.findings import Code, Finding, error, warning
from cudalock.inventory import Inventory, Package
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import ANY_CUDA


def is_like_a_wheel(catalog: Catalog, package: Package) -> bool:
    """Tell whether its wheel's bounds hold. conda-forge compiles against its own choices."""
    if package.ecosystem == "pypi":
        return not package.is_rebuilt
    return bool(package.build and package.build.major and catalog.is_like_a_wheel(package.build))


def companions(inventory: Inventory) -> Iterator[Finding]:
    catalog = inventory.catalog
    for name, framework in catalog.frameworks.items():
        package, parent = inventory.find(name), inventory.find(framework.companion_of)
        if not (package and parent):
            continue
        is_wheel = package.ecosystem == "pypi"
        listed = pins.framework_range(catalog, name, package.version)
        wanted = package.build.framework_range if is_wheel and package.build else listed
        # What conda has already installed was a pair by its own metadata.
        is_bound = is_like_a_wheel(catalog, parent if package.is_open and not is_wheel else package)
        if is_bound and not parent.may_be(wanted):
            rows = (row for row in catalog.builds_named(name) if row.platform == "linux-64")
            fitting = [r for r in rows if r.framework_range and parent.may_be(r.framework_range)]
            about = {
                "package": parent,
                "required": wanted,
                "found": parent.version or parent.specifier,
            }
            other = fitting[-1] if fitting and parent.version else ""
            yield package.mark(
                error(
                    Code.COMPANION_MISMATCH,
                    "other-release",
                    required_by=package,
                    other=other,
                    **about,
                )
            )


def across_ecosystems(inventory: Inventory) -> Iterator[Finding]:
    """Yield a finding for each companion wheel whose framework comes from conda."""
    catalog = inventory.catalog
    by_name = {build.package: (package, build) for package, build in inventory.gpu_builds}
    for package, build in inventory.gpu_builds:
        if (name := catalog.companion_of(build.package)) not in by_name or build.cuda == ANY_CUDA:
            continue
        parent, parent_build = by_name[name]
        if package.ecosystem == "pypi" and parent.ecosystem == "conda":
            limits = catalog.limits(name, parent.version, build.platform)
            is_old = inventory.target.is_linux and any(limit.old_cxx_abi for limit in limits)
            about = {"package": package, "required": name, "found": parent}
            # A build that is not known may share the wheels' ABI.
            if is_old and parent_build.source and not catalog.is_like_a_wheel(parent_build):
                yield error(Code.ABI_MISMATCH, "conda-cxx-abi", **about)
            else:
                yield warning(Code.ABI_MISMATCH, "conda-framework", **about)
