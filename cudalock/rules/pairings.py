"""These rules say whether packages that are compiled against each other go together."""

from collections.abc import Iterator
from fnmatch import fnmatch

from cudalock.classify import pins
from cudalock.findings import Code, Finding, Severity, error, warning, worded
from cudalock.inventory import Inventory, Package
from cudalock.manifests.bounds import error_line, failures_of
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.extensions import conventions
from cudalock.manifests.schema import ANY_CUDA, Limit
from cudalock.model import numbers


def _is_like_a_wheel(catalog: Catalog, package: Package) -> bool:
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
        is_bound = _is_like_a_wheel(
            catalog, parent if package.is_open and not is_wheel else package
        )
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


def bounded(inventory: Inventory) -> Iterator[tuple[Package, Limit, Package]]:
    """Yield each package that has an undeclared bound, the bound, and the package that it binds."""
    catalog, platform = inventory.catalog, inventory.target.platform
    for package in inventory.packages:
        if numbers(package.version) and _is_like_a_wheel(catalog, package):
            build = package.build
            name, source = (build.package, build.source) if build else (package.name, "")
            for limit in catalog.limits(name, package.version, platform):
                applies = limit.requires and fnmatch(source, limit.conda_build or "*")
                if applies and (other := inventory.find(limit.bound[0])):
                    yield package, limit, other


def about_bound(package: Package, limit: Limit, other: Package) -> dict[str, object]:
    (name, wanted), found = limit.bound, other.version or other.specifier
    return {
        "package": name,
        "required": wanted,
        "found": found,
        "required_by": package,
        "other": other,
    }


def undeclared_bounds(inventory: Inventory) -> Iterator[Finding]:
    for package, limit, other in bounded(inventory):
        if other.may_be(limit.bound[1]):
            continue
        about = about_bound(package, limit, other)
        if limit.bound[0] in inventory.catalog.frameworks:
            yield other.mark(error(Code.COMPANION_MISMATCH, "undeclared-bound", **about))
        else:
            yield other.mark(error(Code.ABI_MISMATCH, "undeclared-bound", **about))


def measured_failures(inventory: Inventory) -> Iterator[Finding]:
    """An import that was seen to fail is an error. On an older framework it is only likely to."""
    for package in inventory.packages:
        for row in failures_of(inventory.catalog, package.name, package.version):
            other, seen = inventory.find(row.framework), numbers(row.framework_version)
            if other and (version := numbers(other.version))[1:] and version <= seen:
                is_sure = (
                    version[:2] == seen[:2] and package.name not in conventions().several_back_ends
                )
                about = {"package": package, "required": f"<={row.newest}", "found": other}
                severity: Severity = "error" if is_sure else "warning"
                yield package.mark(
                    worded(
                        severity,
                        Code.IMPORT_FAILED,
                        "measured",
                        row=row,
                        line=error_line(row),
                        **about,
                    )
                )
                break
