"""Each library once, of one major, from one release."""

from collections.abc import Iterator

from cudalock.inventory import Inventory, Provider
from cudalock.manifests import demands
from cudalock.manifests.catalog import CONDA_MONOLITH
from cudalock.model import Finding, numbers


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
        yield Finding("duplicate-library", "error", message, fix, other.package.name)


def collisions(inventory: Inventory) -> Iterator[Finding]:
    wheels = {package.name for package in inventory.packages if package.ecosystem == "pypi"}
    for group in inventory.catalog.naming.overwrite_each_other:
        if len(present := [name for name in group if name in wheels]) > 1:
            message = f"{' and '.join(present)} install the same files and overwrite each other"
            fix = f'Keep one. If a dependency asks for the other, add exclude = ["{present[0]}"].'
            yield Finding("file-collision", "error", message, fix, present[0])


def mixed_majors(inventory: Inventory) -> Iterator[Finding]:
    release = inventory.release
    for package in inventory.packages:
        major = inventory.major_of(package)
        if release and major not in (None, release.major):
            message = f"{package} is for CUDA {major}, and the rest is CUDA {release.series}"
            yield Finding("mixed-cuda-majors", "error", message, package=package.name)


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
            if component.kind == "independent" or not version or version == expected:
                continue
            if (name, version) in standing or provider.package.name == CONDA_MONOLITH:
                continue
            owner = provider.package.name
            if not expected:
                message = f"no source gives the {component.title} version of CUDA {release.version}"
                yield Finding("unchecked", "warning", message, package=owner)
            elif component.kind != "tool" or version < expected:
                message = (
                    f"{provider} is not from CUDA {release.version}, "
                    f"whose {component.title} is {release.components[name]}"
                )
                yield Finding("release-skew", "error", message, package=owner)
