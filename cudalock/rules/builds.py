"""Whether framework builds fit a release, get what they need, and agree with each other."""

from collections.abc import Iterator

from cudalock.inventory import Inventory, Provider
from cudalock.manifests import demands
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import ANY_CUDA, UNKNOWN_CUDA, Build, Release
from cudalock.model import CPU, Finding, numbers

# Codes that only say "this build is for another CUDA".
OTHER_CUDA = ("mixed-cuda-majors", "release-skew")


def fit(catalog: Catalog, build: Build, release: Release | None) -> Iterator[Finding]:
    """What stands between the build and the release, from the manifests alone."""

    def error(code: str, message: str) -> Finding:
        return Finding(code, "error", f"{build} {message}", package=build.package)

    framework = catalog.framework_of(build.package)
    if build.cuda == ANY_CUDA:
        return
    if build.cuda == UNKNOWN_CUDA:
        message = f"{build} does not say which CUDA it was built for"
        yield Finding("unchecked", "warning", message, package=build.package)
    elif release is None:
        if build.major and not (framework and framework.runs_without_cuda):
            yield error("cuda-build", f'is a CUDA {build.cuda} build, and cuda = "cpu"')
    elif build.cuda == CPU:
        yield error("cpu-build", f"for {build.platform} is a CPU build")
    elif build.major != release.major:
        yield error("mixed-cuda-majors", f"is built for CUDA {build.cuda}")
    elif (fixed := demands.fixed_releases(catalog, build)) is not None and release not in fixed:
        same_series = fixed and fixed[0].series == release.series
        yield error(
            "release-skew", f"is built for CUDA {fixed[0].version if same_series else build.cuda}"
        )
    else:
        yield from (error("release-skew", text) for text in _range_misses(catalog, build, release))
        for name, soname in build.needs.items():
            shipped = catalog.sonames(name, release.components.get(name, "0"))
            if soname and shipped and soname not in shipped:
                ships = f"CUDA {release.version} ships {', '.join(sorted(shipped))}"
                yield error("missing-library", f"loads {soname}, but {ships}")


def _range_misses(catalog: Catalog, build: Build, release: Release) -> Iterator[str]:
    for limit in catalog.limits(build.package, build.version, build.platform):
        if numbers(release.version) < numbers(limit.oldest_cuda):
            yield f"needs CUDA {limit.oldest_cuda} or later"
    for name, specifier in demands.declared_ranges(catalog, build).items():
        component, version = catalog.components[name], release.components.get(name)
        if version is None or demands.exact_pin(specifier):
            continue
        offered = (
            demands.tool_versions(catalog, release, name) if component.kind == "tool" else [version]
        )
        if not any(map(specifier.contains, offered)):
            yield f"needs {component.title} {specifier}, and CUDA {release.version} has {version}"


def unfit(inventory: Inventory) -> Iterator[Finding]:
    for _, build in inventory.builds:
        yield from fit(inventory.catalog, build, inventory.release)


def shortfalls(catalog: Catalog, build: Build, provider: Provider) -> Iterator[Finding]:
    """Whether the provider's copy of a component will do for the build."""
    name, title = provider.component.name, provider.component.title
    if not provider.version:
        return
    soname, shipped = build.needs.get(name), catalog.sonames(name, provider.version)
    wanted = demands.accepted_range(catalog, build, name, provider.package.ecosystem)
    if soname and shipped and soname not in shipped:
        problem = f"loads {soname}, but {provider} ships {', '.join(sorted(shipped))}"
    elif not wanted.contains(provider.version, prereleases=True):
        problem = f"needs {title} {wanted}, but {provider} has {provider.version}"
    else:
        return
    yield Finding("missing-library", "error", f"{build} {problem}", package=build.package)


def unmet_needs(inventory: Inventory) -> Iterator[Finding]:
    catalog = inventory.catalog
    for package, build in inventory.builds if inventory.release else ():
        declared = demands.component_ranges(catalog, build.requires)
        for name in dict.fromkeys((*build.needs, *declared)):
            if providers := inventory.providers.get(name):
                yield from shortfalls(catalog, build, providers[0])
            else:
                what = build.needs.get(name) or catalog.components[name].title
                message = f"{package} needs {what}, which nothing provides"
                yield Finding("missing-library", "error", message, package=package.name)
        framework = catalog.framework_of(build.package)
        if framework and framework.xla and "nvcc" not in inventory.providers:
            message = f"{package} needs ptxas and libdevice for XLA, and no package here has them"
            fix = "Use CUDA 11.7 or later, or put a toolkit's ptxas on PATH."
            yield Finding("missing-library", "warning", message, fix, package.name)


def companions(inventory: Inventory) -> Iterator[Finding]:
    catalog = inventory.catalog
    by_name = {build.package: (package, build) for package, build in inventory.builds}
    for package, build in inventory.builds:
        framework = catalog.framework_of(build.package)
        if not framework or framework.companion_of not in by_name or build.cuda == ANY_CUDA:
            continue
        parent, parent_build = by_name[framework.companion_of]
        if package.ecosystem == "pypi" and parent.ecosystem == "conda":
            limits = catalog.limits(parent_build.package, parent.version, build.platform)
            breaks = inventory.target.is_linux and any(limit.old_cxx_abi for limit in limits)
            message = f"the {package} wheel was compiled against the {parent_build.package} wheel"
            message += f", whose C++ ABI differs from {parent}" if breaks else f", not {parent}"
            fix = "Take both from the same source."
            yield Finding(
                "abi-mismatch", "error" if breaks else "warning", message, fix, package.name
            )
