"""Whether framework builds fit a release, get what they need, and agree with each other."""

from collections.abc import Container, Iterator

from cudalock.findings import Code, Finding, Severity
from cudalock.inventory import Inventory, Package, Provider
from cudalock.manifests import demands
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import ANY_CUDA, UNKNOWN_CUDA, Build, ToolkitRelease
from cudalock.model import CPU, Ecosystem, numbers

# Codes that only say "this build is for another CUDA".
OTHER_CUDA = (Code.MIXED_CUDA_MAJORS, Code.RELEASE_SKEW)


def fit(
    catalog: Catalog, build: Build, release: ToolkitRelease | None, present: Container[str] = ()
) -> Iterator[Finding]:
    """What stands between the build and the release, from the manifests alone.

    The `present` components are judged by their own versions instead, in `unmet_needs`.
    """

    def error(code: Code, message: str) -> Finding:
        return Finding(code, "error", f"{build} {message}", package=build.package)

    framework = catalog.framework_of(build.package)
    if build.cuda == ANY_CUDA:
        return
    if build.cuda == UNKNOWN_CUDA:
        message = f"{build} does not say which CUDA it was built for"
        yield Finding(Code.UNCHECKED, "warning", message, package=build.package)
    elif release is None:
        if build.major and not (framework and framework.runs_without_cuda):
            yield error(Code.CUDA_BUILD, f'is a CUDA {build.cuda} build, and cuda = "cpu"')
    elif build.cuda == CPU:
        yield error(Code.CPU_BUILD, f"for {build.platform} is a CPU build")
    elif build.major != release.major:
        yield error(Code.MIXED_CUDA_MAJORS, f"is built for CUDA {build.cuda}")
    elif (fixed := demands.fixed_releases(catalog, build)) is not None and release not in fixed:
        same_series = fixed and fixed[0].series == release.series
        yield error(
            Code.RELEASE_SKEW,
            f"is built for CUDA {fixed[0].version if same_series else build.cuda}",
        )
    else:
        for text in _range_misses(catalog, build, release, present):
            yield error(Code.RELEASE_SKEW, text)
        for name, soname in build.needs.items():
            shipped = catalog.sonames(name, release.components.get(name, "0"))
            if soname and shipped and soname not in shipped:
                ships = f"CUDA {release.version} ships {', '.join(sorted(shipped))}"
                yield error(Code.MISSING_LIBRARY, f"loads {soname}, but {ships}")


def _range_misses(
    catalog: Catalog, build: Build, release: ToolkitRelease, present: Container[str]
) -> Iterator[str]:
    for limit in catalog.limits(build.package, build.version, build.platform):
        if numbers(release.version) < numbers(limit.oldest_cuda):
            yield f"needs CUDA {limit.oldest_cuda} or later"
    for name, specifier in demands.declared_ranges(catalog, build).items():
        component, version = catalog.components[name], release.components.get(name)
        if version is None or name in present or demands.exact_pin(specifier):
            continue
        offered = (
            demands.tool_versions(catalog, release, name) if component.kind == "tool" else [version]
        )
        if not any(map(specifier.contains, offered)):
            yield f"needs {component.title} {specifier}, and CUDA {release.version} has {version}"


def unfit(inventory: Inventory) -> Iterator[Finding]:
    # Outside a lock, the release is only the nearest to what is there.
    found = inventory.providers if inventory.system else {}
    present = {name for name, providers in found.items() if providers[0].version}
    for _, build in inventory.builds:
        yield from fit(inventory.catalog, build, inventory.release, present)


def _shortfall(
    catalog: Catalog, build: Build, name: str, version: str, holder: object, ecosystem: Ecosystem
) -> Iterator[Finding]:
    if not numbers(version):
        return
    soname, shipped = build.needs.get(name), catalog.sonames(name, version)
    wanted = demands.accepted_range(catalog, build, name, ecosystem)
    if ecosystem == "pypi":
        is_accepted = wanted.contains(version, prereleases=True)
    else:
        # conda's `cudnn=8` stands for any 8.x.
        within = f"=={'.'.join(map(str, numbers(version)))}.*"
        is_accepted = not (wanted & within).is_unsatisfiable()
    if soname and shipped and soname not in shipped:
        problem = f"loads {soname}, but {holder} ships {', '.join(sorted(shipped))}"
    elif not is_accepted:
        asked = f"=={pin}" if (pin := demands.exact_pin(wanted)) else wanted
        problem = f"needs {catalog.components[name].title} {asked}, but {holder} has {version}"
    else:
        return
    yield Finding(Code.MISSING_LIBRARY, "error", f"{build} {problem}", package=build.package)


def shortfalls(catalog: Catalog, build: Build, provider: Provider) -> Iterator[Finding]:
    """Whether the provider's copy of a component will do for the build."""
    name, ecosystem = provider.component.name, provider.package.ecosystem
    return _shortfall(catalog, build, name, provider.version, provider, ecosystem)


def unmet_needs(inventory: Inventory) -> Iterator[Finding]:
    catalog, system = inventory.catalog, inventory.system
    from_system = system.components if system else {}
    for package, build in inventory.builds if inventory.release else ():
        declared = demands.component_ranges(catalog, build.requires)
        absent = []
        for name in dict.fromkeys((*build.needs, *declared)):
            if providers := inventory.providers.get(name):
                # Of several copies, its own is the wheel of its major.
                own = min(providers, key=lambda p: inventory.major_of(p.package) != build.major)
                yield from shortfalls(catalog, build, own)
            elif system and name in from_system and name not in declared:
                yield from _shortfall(catalog, build, name, from_system[name], system.name, "conda")
            else:
                absent.append(name)
        yield from _absences(inventory, package, build, absent, declared)
        framework = catalog.framework_of(build.package)
        if framework and framework.xla and "nvcc" not in {*inventory.providers, *from_system}:
            message = f"{package} needs ptxas and libdevice for XLA, and no package here has them"
            fix = "Use CUDA 11.7 or later, or put a toolkit's ptxas on PATH."
            severity: Severity = "note" if system else "warning"
            yield Finding(Code.MISSING_LIBRARY, severity, message, fix, package.name)


def _absences(
    inventory: Inventory, package: Package, build: Build, names: list[str], declared: Container[str]
) -> Iterator[Finding]:
    system = inventory.system
    # A library that it only opens by name can come from a toolkit on the machine.
    hoped_for = [n for n in names if system and not system.is_known and n not in declared]
    groups: list[tuple[list[str], Severity, str]] = [
        ([name for name in names if name not in hoped_for], "error", "nothing provides"),
        (hoped_for, "warning", "nothing here provides; it runs only if the machine has them"),
    ]
    for group, severity, verdict in groups:
        if group:
            titles = (build.needs.get(n) or inventory.catalog.components[n].title for n in group)
            message = f"{package} needs {', '.join(titles)}, which {verdict}"
            yield Finding(Code.MISSING_LIBRARY, severity, message, package=package.name)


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
            # The pytorch channel's builds (py3.*) share the wheels' ABI; an unknown build may.
            has_new_abi = parent_build.source and not parent_build.source.startswith("py3.")
            is_old = inventory.target.is_linux and any(limit.old_cxx_abi for limit in limits)
            breaks = is_old and has_new_abi
            message = f"the {package} wheel was compiled against the {parent_build.package} wheel"
            message += f", whose C++ ABI differs from {parent}" if breaks else f", not {parent}"
            fix = "Take both from the same source."
            yield Finding(
                Code.ABI_MISMATCH, "error" if breaks else "warning", message, fix, package.name
            )
