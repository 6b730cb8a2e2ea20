"""Each library once, of one major, from one release."""

from collections.abc import Iterator
from itertools import combinations

from cudalock.findings import Code, Finding, Severity
from cudalock.inventory import Inventory, Provider
from cudalock.manifests import demands
from cudalock.manifests.catalog import CONDA_MONOLITH, Catalog
from cudalock.manifests.schema import ToolkitRelease
from cudalock.model import numbers, series_of, starts_with


def duplicates(inventory: Inventory) -> Iterator[Finding]:
    pairs: dict[tuple[str, str], list[tuple[Provider, Provider]]] = {}
    for first, *others in inventory.providers.values():
        for other in others:
            key = first.package.ecosystem, other.package.ecosystem
            pairs.setdefault(key, []).append((first, other))
    for (first, other), *more in pairs.values():
        also = f"; so are {', '.join(p.component.title for p, _ in more)}" if more else ""
        message = f"{first.component.title} is installed twice, by {first} and {other}{also}"
        fix = "Take the packages that use CUDA all from conda or all from pip."
        if first.package.ecosystem == other.package.ecosystem:
            fix = "Keep one, and use builds of the same CUDA throughout."
        yield Finding(Code.DUPLICATE_LIBRARY, "error", message, fix, other.package.name)


def collisions(inventory: Inventory) -> Iterator[Finding]:
    wheels = {package.name for package in inventory.packages if package.ecosystem == "pypi"}
    for group in inventory.catalog.naming.overwrite_each_other:
        if len(present := [name for name in group if name in wheels]) > 1:
            fix = f'Keep one. If a dependency asks for the other, add exclude = ["{present[0]}"].'
            yield _collision(present, fix)
    for providers in inventory.providers.values():
        for first, second in combinations(providers, 2):
            if _share_files(inventory.catalog, first, second):
                pair = first.package, second.package
                release = inventory.release
                # The one of another major is the one at fault.
                at_fault = sorted(
                    pair, key=lambda p: inventory.major_of(p) == (release and release.major)
                )
                yield _collision([package.name for package in at_fault], "Keep one.")


def _collision(names: list[str], fix: str) -> Finding:
    message = f"{' and '.join(names)} install the same files and overwrite each other"
    return Finding(Code.FILE_COLLISION, "error", message, fix, names[0])


def _share_files(catalog: Catalog, first: Provider, second: Provider) -> bool:
    """Wheels of two majors can share a folder, and then differ only where their sonames do."""
    component, pair = first.component, (first, second)
    if any(provider.is_bundled or provider.package.ecosystem != "pypi" for provider in pair):
        return False
    folders = {component.wheel_folder(catalog.wheel_major(p.package.name) or 0) for p in pair}
    ours, theirs = (catalog.sonames(component.name, p.version) or frozenset() for p in pair)
    return len(folders) == 1 and (component.kind == "independent" or bool(ours & theirs))


def mixed_majors(inventory: Inventory) -> Iterator[Finding]:
    release = inventory.release
    # These name a major and hold no library of it.
    labels = (*inventory.catalog.naming.follow_major, "cuda-version") if inventory.system else ()
    for package in inventory.packages:
        major = inventory.major_of(package)
        if release and major not in (None, release.major):
            message = f"{package} is for CUDA {major}, and the rest is CUDA {release.series}"
            severity: Severity = "warning" if package.name in labels else "error"
            yield Finding(Code.MIXED_CUDA_MAJORS, severity, message, package=package.name)


def release_skew(inventory: Inventory) -> Iterator[Finding]:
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
            if inventory.system and inventory.major_of(provider.package) not in (
                None,
                release.major,
            ):
                continue
            if expected:
                yield from _skew(inventory, release, provider)
            # Before it had a wheel, a tool was a part of nvcc with no version of its own.
            elif release.major in component.majors or component.kind != "tool":
                message = f"no source gives the {component.title} version of CUDA {release.version}"
                yield Finding(Code.UNCHECKED, "warning", message, package=provider.package.name)


def _skew(inventory: Inventory, release: ToolkitRelease, provider: Provider) -> Iterator[Finding]:
    component, owner = provider.component, provider.package.name
    own = release.components[component.name]
    version, expected = numbers(provider.version), numbers(own)
    message = f"{provider} is not from CUDA {release.version}, whose {component.title} is {own}"
    if inventory.system is None:
        if component.kind != "tool" or version < expected:
            yield Finding(Code.RELEASE_SKEW, "error", message, package=owner)
    elif version[0] != expected[0] and component.library:
        yield Finding(Code.MIXED_CUDA_MAJORS, "error", message, package=owner)
    elif component.name == "nvcc" and version[0] != expected[0]:
        yield Finding(Code.COMPILER_MISMATCH, "warning", message, package=owner)
    elif component.kind != "tool" or version < expected:
        # Many such mixtures link, and the ones known not to are other rules' errors.
        is_usual = _is_usual_mixture(inventory, release, provider)
        yield Finding(Code.RELEASE_SKEW, "note" if is_usual else "warning", message, package=owner)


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
