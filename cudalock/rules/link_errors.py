"""This module describes binaries that will not link, and how much each one matters.

The manifests, `verify` and `doctor` find these in different ways, and all judge them here.
"""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass

from cudalock.binaries.elf import Dynamic
from cudalock.classify import parts
from cudalock.classify.parts import variant_key
from cudalock.findings import Severity
from cudalock.inventory import Inventory, Package
from cudalock.manifests import link_names
from cudalock.manifests.links import links_of
from cudalock.model import numbers


@dataclass(frozen=True)
class LinkError:
    package: Package
    path: str
    soname: str
    # Empty where the library itself is absent.
    symbols: tuple[str, ...] = ()
    # What has the library, or another version of it.
    provider: Package | None = None

    @property
    def needer(self) -> str:
        name = self.path.rpartition("/")[2]
        return f"{name} of {self.package}".removeprefix(" of ") if self.package.name else self.path

    @property
    def fields(self) -> dict[str, object]:
        """These are the values that its finding is worded from."""
        about = {"package": self.package, "component": link_names.component_of(self.soname)}
        return about | {
            "required": self.symbols or self.soname,
            "found": self.provider,
            "link": self,
        }


def graded(
    inventory: Inventory,
    errors: Iterable[LinkError],
    examined: Iterable[tuple[Package, str]],
    optional: Container[tuple[Package, str]] = (),
) -> Iterator[tuple[LinkError, Severity]]:
    """Grade one error for each package and soname. `examined` holds every binary, sound or not."""
    errors = [
        found
        for found in errors
        if not link_names.is_optional(found.path) and (found.package, found.path) not in optional
    ]
    broken = {(found.package, found.path) for found in errors}
    # Some packages ship a binary for each CUDA or torch, and load the one that fits.
    sound = {(owner, variant_key(path)) for owner, path in examined if (owner, path) not in broken}
    grouped = defaultdict(list)
    for found in errors:
        if (found.package, variant_key(found.path)) not in sound:
            grouped[found.package, found.soname, bool(found.symbols)].append(found)
    for (package, _, _), alike in grouped.items():
        found = max(alike, key=lambda each: len(each.symbols))
        # A package that cudalock does not know may use CUDA only where there is some.
        is_needed = package.build or is_cuda_library(inventory, package)
        yield found, "error" if is_needed or found.symbols or found.provider else "warning"


def optional_binaries(
    inventory: Inventory,
    package: Package,
    requires: Collection[str],
    binaries: Mapping[str, Dynamic],
) -> set[tuple[Package, str]]:
    """Return the binaries that a wheel imports without. A framework or a library has none."""
    if package.ecosystem == "conda" or package.build or is_cuda_library(inventory, package):
        return set()
    return {(package, path) for path in parts.optional_paths(package.name, requires, binaries)}


def is_cuda_library(inventory: Inventory, package: Package) -> bool:
    providers = (provider for found in inventory.providers.values() for provider in found)
    return any(p.package == package and not p.is_bundled for p in providers)


def first_with(inventory: Inventory, found: LinkError) -> str | None:
    """Return the provider's next known version that has this soname with all these symbols."""
    provider, links = found.provider, links_of(inventory.catalog)
    if provider is None:
        return None
    versions = (
        row.version
        for row, file in links.copies(link_names.stem(found.soname), inventory.target.platform)
        if (row.ecosystem, row.package) == (provider.ecosystem, provider.name)
        if numbers(row.version) > numbers(provider.version) and file.soname == found.soname
        if links.exports(file).issuperset(found.symbols)
    )
    return min(versions, key=numbers, default=None)
