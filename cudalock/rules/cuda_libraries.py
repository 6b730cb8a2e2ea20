"""These rules say whether each library is there once, of one major and from one release."""

from collections.abc import Iterator
from itertools import combinations

from cudalock.findings import Code, Finding, Severity, error, phrase, warning, worded
from cudalock.inventory import Inventory, Provider
from cudalock.manifests import demands
from cudalock.manifests.catalog import CONDA_MONOLITH, Catalog
from cudalock.manifests.schema import ToolkitRelease
from cudalock.model import CPU, numbers, series_of, starts_with
from cudalock.rules.policy import Policy


def duplicates(inventory: Inventory) -> Iterator[Finding]:
    pairs: dict[tuple[str, str], list[tuple[Provider, Provider]]] = {}
    for first, *others in inventory.providers.values():
        for other in others:
            key = first.package.ecosystem, other.package.ecosystem
            pairs.setdefault(key, []).append((first, other))
    for (first, other), *more in pairs.values():
        about = {"package": other, "component": first.component, "found": [first, other]}
        also = [provider.component.title for provider, _ in more]
        is_alike = first.package.ecosystem == other.package.ecosystem
        fix = phrase("keep-one-cuda") if is_alike else ""
        yield error(Code.DUPLICATE_LIBRARY, "twice", also=also, fix=fix, **about)


def collisions(inventory: Inventory) -> Iterator[Finding]:
    wheels = {package.name for package in inventory.packages if package.ecosystem == "pypi"}
    for group in inventory.catalog.naming.overwrite_each_other:
        if len(present := [name for name in group if name in wheels]) > 1:
            fix = phrase("exclude-one", name=present[0])
            yield error(
                Code.FILE_COLLISION, "same-files", package=present[0], found=present, fix=fix
            )
    major = inventory.release and inventory.release.major
    for providers in inventory.providers.values():
        for pair in combinations(providers, 2):
            if _share_files(inventory.catalog, *pair):
                # The one of another major is the one at fault.
                ordered = sorted(pair, key=lambda p: inventory.major_of(p.package) == major)
                names = [provider.package.name for provider in ordered]
                yield error(Code.FILE_COLLISION, "same-files", package=names[0], found=names)


def _share_files(catalog: Catalog, first: Provider, second: Provider) -> bool:
    """Wheels of two majors can share a folder, and then differ only where their sonames do."""
    component, pair = first.component, (first, second)
    if any(provider.is_bundled or provider.package.ecosystem != "pypi" for provider in pair):
        return False
    folders = {component.wheel_folder(catalog.wheel_major(p.package.name) or 0) for p in pair}
    ours, theirs = (catalog.sonames(component.name, p.version) or frozenset() for p in pair)
    return len(folders) == 1 and (component.kind == "independent" or bool(ours & theirs))


def mixed_majors(inventory: Inventory, policy: Policy) -> Iterator[Finding]:
    release = inventory.release
    # These name a major and hold no library of it.
    labels = () if policy.is_exact else (*inventory.catalog.naming.follow_major, "cuda-version")
    for package in inventory.packages:
        major = inventory.major_of(package)
        if release and major not in (None, release.major):
            severity: Severity = "warning" if package.name in labels else "error"
            about = {"package": package, "required": release.series, "found": major}
            yield worded(severity, Code.MIXED_CUDA_MAJORS, "package-major", **about)


def release_skew(inventory: Inventory, policy: Policy) -> Iterator[Finding]:
    release = inventory.release
    if release is None:
        return
    standing = {
        (name, numbers(pin))
        for _, build in inventory.builds
        for name, pin in demands.toolkit_pins(inventory.catalog, build).items()
    }
    for name, providers in inventory.providers.items():
        for provider in providers:
            component, version = provider.component, numbers(provider.version)
            expected = numbers(release.components.get(name, ""))
            if component.kind == "independent" or version == expected[: len(version)]:
                continue
            if (name, version) in standing or provider.package.name == CONDA_MONOLITH:
                continue
            is_other_major = inventory.major_of(provider.package) not in (None, release.major)
            if is_other_major and not policy.is_exact:
                continue
            if expected:
                yield from _skew(inventory, policy, release, provider)
            # Before it had a wheel, a tool was a part of nvcc with no version of its own.
            elif release.major in component.majors or component.kind != "tool":
                about = {"package": provider, "component": component, "release": release}
                yield warning(Code.UNCHECKED, "component-version", **about)


def _skew(
    inventory: Inventory, policy: Policy, release: ToolkitRelease, provider: Provider
) -> Iterator[Finding]:
    component, own = provider.component, release.components[provider.component.name]
    version, expected = numbers(provider.version), numbers(own)
    is_other_major = version[0] != expected[0] and not policy.is_exact
    about = {"package": provider, "component": component, "release": release}
    about |= {"required": own, "found": provider.version}
    if is_other_major and component.library:
        yield error(Code.MIXED_CUDA_MAJORS, "other-release", **about)
    elif is_other_major and component.name == "nvcc":
        yield warning(Code.COMPILER_MISMATCH, "other-release", **about)
    elif component.kind != "tool" or version < expected:
        # Many such mixtures link, and the ones known not to are other rules' errors.
        risk: Severity = "note" if _is_usual_mixture(inventory, release, provider) else "warning"
        yield worded(
            "error" if policy.is_exact else risk, Code.RELEASE_SKEW, "other-release", **about
        )


def _is_usual_mixture(inventory: Inventory, release: ToolkitRelease, provider: Provider) -> bool:
    """conda's metapackages mix the releases of a series, and NVIDIA patches cuBLAS between them."""
    catalog, name, version = inventory.catalog, provider.component.name, provider.version
    holders = [r for r in catalog.releases if starts_with(r.components.get(name, ""), version)]
    if holders:
        is_of_series = any(holder.series == release.series for holder in holders)
        return is_of_series and provider.package.ecosystem == "conda"
    own = release.components[name]
    is_later = numbers(version) > numbers(own)
    return is_later and series_of(version) == series_of(own) == release.series


def leftovers(inventory: Inventory, policy: Policy) -> Iterator[Finding]:
    """Report the NVIDIA wheels that pip leaves behind when it replaces a framework."""
    catalog, builds = inventory.catalog, inventory.gpu_builds
    owners = [package for package, build in builds if build.requires]
    if not builds:
        owners = [package for package, build in inventory.builds if build.variant == CPU]
    wheels = [p for p in inventory.packages if catalog.wheel_component(p.name)]
    others = (inventory.major_of(p) for p in inventory.packages if p not in wheels)
    wanted = {*others, *(build.major for _, build in builds)}
    own = [package for package in wheels if package.ecosystem == "pypi" and not package.via]
    unused = [package.name for package in own if inventory.major_of(package) not in wanted]
    # One such wheel is more likely another package's own, and a lock holds only what was asked for.
    if owners and len(unused) > (not builds) and not policy.is_exact:
        yield warning(
            Code.UNUSED_LIBRARY, "leftovers", package=unused[0], found=unused, owner=owners[0]
        )


def beside_own_copies(inventory: Inventory) -> Iterator[Finding]:
    for provider in inventory.providers.get("cublas", [])[:1]:
        for package in inventory.self_contained:
            about = {"package": package, "component": provider.component, "found": provider}
            yield warning(Code.DUPLICATE_LIBRARY, "beside-own-copies", **about)


def nvcc_against_headers(inventory: Inventory, policy: Policy) -> Iterator[Finding]:
    """XLA runs only ptxas from these wheels, and a lock has chosen its nvcc on purpose."""
    catalog, providers = inventory.catalog, inventory.providers
    frameworks = [catalog.framework_of(build.package) for _, build in inventory.gpu_builds]
    if policy.is_exact or any(framework and framework.xla for framework in frameworks):
        return
    for nvcc, headers in zip(providers.get("nvcc", ()), providers.get("cudart", ()), strict=False):
        own, wanted = numbers(nvcc.version)[:2], numbers(headers.version)[:2]
        is_whole = nvcc.package.name == nvcc.component.wheel
        if is_whole and len(own + wanted) == 4 and own[0] == wanted[0] and own > wanted:
            about = {"required": series_of(headers.version), "found": series_of(nvcc.version)}
            yield warning(
                Code.COMPILER_MISMATCH,
                "other-headers",
                package=nvcc.package,
                other=headers,
                **about,
            )
