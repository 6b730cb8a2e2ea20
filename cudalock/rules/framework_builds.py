"""These rules say whether framework builds fit a release and get the libraries that they need."""

from collections.abc import Container, Iterator

from cudalock.findings import Code, Finding, Severity, error, warning, worded
from cudalock.inventory import Inventory, Package, Provider, may_be
from cudalock.manifests import demands
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import ANY_CUDA, UNKNOWN_CUDA, Build, ToolkitRelease
from cudalock.model import CPU, Ecosystem, numbers
from cudalock.rules.policy import Policy

# These codes only say that a build is for another CUDA.
OTHER_CUDA = (Code.MIXED_CUDA_MAJORS, Code.RELEASE_SKEW)
# This is what XLA's finding requires, which tells it from those about libraries.
PTXAS = "ptxas"


def fit(
    catalog: Catalog,
    build: Build,
    release: ToolkitRelease | None,
    present: Container[str] = (),
    *,
    is_exact: bool = True,
) -> Iterator[Finding]:
    """Yield what stands between the build and the release, from the manifests alone.

    The `present` components are judged by their own versions instead, in `unmet_needs`.
    """
    framework = catalog.framework_of(build.package)
    about = {"package": build, "required": build.cuda, "found": release.version if release else CPU}
    if build.cuda == ANY_CUDA:
        return
    if build.cuda == UNKNOWN_CUDA:
        yield warning(Code.UNCHECKED, "cuda-not-stated", package=build)
    elif release is None:
        if build.major and not (framework and framework.runs_without_cuda):
            yield error(Code.CUDA_BUILD, "in-a-cpu-lock", **about)
    elif build.cuda == CPU:
        yield error(Code.CPU_BUILD, "in-a-cuda-lock", package=build, found=CPU)
    elif build.major != release.major:
        yield error(Code.MIXED_CUDA_MAJORS, "build-major", **about)
    elif is_for_other_release(catalog, build, release, is_exact=is_exact):
        fixed = demands.fixed_releases(catalog, build, is_exact=is_exact)
        if fixed and fixed[0].series == release.series:
            about["required"] = fixed[0].version
        yield error(Code.RELEASE_SKEW, "build-release", **about)
    else:
        yield from _misses(catalog, build, release, present)


def is_for_other_release(
    catalog: Catalog, build: Build, release: ToolkitRelease, *, is_exact: bool = True
) -> bool:
    """Tell whether a CUDA build is tied to another major, or to other releases of this one."""
    if build.major != release.major:
        return build.major is not None
    fixed = demands.fixed_releases(catalog, build, is_exact=is_exact)
    return fixed is not None and release not in fixed


def _misses(
    catalog: Catalog, build: Build, release: ToolkitRelease, present: Container[str]
) -> Iterator[Finding]:
    for limit in catalog.limits(build.package, build.version, build.platform):
        if numbers(release.version) < numbers(oldest := limit.oldest_cuda):
            yield error(
                Code.RELEASE_SKEW,
                "oldest-cuda",
                package=build,
                required=oldest,
                found=release.version,
            )
    for name, wanted in demands.declared_ranges(catalog, build).items():
        component, version = catalog.components[name], release.components.get(name)
        if version is None or name in present or demands.exact_pin(wanted):
            continue
        is_tool = component.kind == "tool"
        offered = demands.tool_versions(catalog, release, name) if is_tool else [version]
        if not any(map(wanted.contains, offered)):
            about: dict[str, object] = {"package": build, "component": component}
            yield error(
                Code.RELEASE_SKEW,
                "declared-range",
                release=release,
                required=wanted,
                found=version,
                **about,
            )
    for name, soname in build.needs.items():
        shipped = sorted(catalog.sonames(name, release.components.get(name, "0")) or ())
        if soname and shipped and soname not in shipped:
            about = {"package": build, "component": name, "provider": f"CUDA {release.version}"}
            yield error(
                Code.MISSING_LIBRARY, "other-soname", required=soname, found=shipped, **about
            )


def unfit(inventory: Inventory, policy: Policy) -> Iterator[Finding]:
    # Outside a lock, the release is only the nearest to what is there, and CPU builds have a rule.
    found = {} if policy.is_exact else inventory.providers
    present = {name for name, providers in found.items() if providers[0].version}
    builds = inventory.builds if policy.is_exact else inventory.gpu_builds
    for _, build in builds:
        yield from fit(
            inventory.catalog, build, inventory.release, present, is_exact=policy.is_exact
        )


def _shortfall(
    catalog: Catalog, build: Build, name: str, version: str, provider: object, ecosystem: Ecosystem
) -> Iterator[Finding]:
    if not numbers(version):
        return
    soname, shipped = build.needs.get(name), sorted(catalog.sonames(name, version) or ())
    wanted = demands.accepted_range(catalog, build, name, ecosystem)
    about = {"package": build, "component": catalog.components[name], "provider": provider}
    if soname and shipped and soname not in shipped:
        yield error(Code.MISSING_LIBRARY, "other-soname", required=soname, found=shipped, **about)
    elif not may_be(ecosystem, version, "", wanted):
        asked = f"=={pin}" if (pin := demands.exact_pin(wanted)) else wanted
        yield error(Code.MISSING_LIBRARY, "other-version", required=asked, found=version, **about)


def shortfalls(catalog: Catalog, build: Build, provider: Provider) -> Iterator[Finding]:
    """Yield why the provider's copy of a component will not do for the build, if it will not."""
    name, ecosystem = provider.component.name, provider.package.ecosystem
    return _shortfall(catalog, build, name, provider.version, provider, ecosystem)


def unmet_needs(inventory: Inventory, policy: Policy) -> Iterator[Finding]:
    catalog, system = inventory.catalog, inventory.system
    from_system = {} if policy.is_exact else system.components
    if not inventory.release:
        return
    for package, build in inventory.gpu_builds:
        declared = demands.component_ranges(catalog, build.requires)
        absent, hoped_for = [], []
        for name in dict.fromkeys((*build.needs, *declared)):
            if providers := inventory.providers.get(name):
                # Of several copies, its own is the wheel of its major.
                own = min(providers, key=lambda p: inventory.major_of(p.package) != build.major)
                yield from shortfalls(catalog, build, own)
            elif name in from_system and name not in declared:
                yield from _shortfall(catalog, build, name, from_system[name], system.name, "conda")
            elif policy.is_exact or system.is_known or name in declared:
                absent.append(name)
            else:
                # A library that it only opens by name can come from a toolkit on the machine.
                hoped_for.append(name)
        if absent:
            yield error(Code.MISSING_LIBRARY, "absent", **_needs(catalog, package, build, absent))
        if hoped_for:
            yield warning(
                Code.MISSING_LIBRARY, "hoped-for", **_needs(catalog, package, build, hoped_for)
            )
        framework = catalog.framework_of(build.package)
        if framework and framework.xla and "nvcc" not in {*inventory.providers, *from_system}:
            severity: Severity = "warning" if policy.is_exact else "note"
            yield worded(
                severity,
                Code.MISSING_LIBRARY,
                "xla",
                package=package,
                component="nvcc",
                required=PTXAS,
            )


def _needs(catalog: Catalog, package: Package, build: Build, names: list[str]) -> dict[str, object]:
    required = [build.needs.get(name) or catalog.components[name].title for name in names]
    return {"package": package, "component": names[0], "required": required}
