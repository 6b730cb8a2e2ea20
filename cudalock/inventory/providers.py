"""This module shows an inventory to the link judge: what is known, and who supplies what."""

from collections import defaultdict
from functools import cached_property

from cudalock.classify.tags import conda_tag
from cudalock.inventory import Inventory, Package
from cudalock.linking.export_rows import exports_of
from cudalock.linking.facts import LinkFacts
from cudalock.linking.judge import FrameworkSupplier, Providers, Supplier
from cudalock.linking.library_rows import links_of
from cudalock.linking.symbol_hashes import HashedSymbols
from cudalock.manifests import link_names
from cudalock.model import CPU


class LinkView:
    def __init__(self, inventory: Inventory, *, complete: bool) -> None:
        """Unless the inventory is `complete`, a package that it lacks may be installed anyway."""
        self._inventory, self._catalog, self._is_complete = inventory, inventory.catalog, complete
        self._platform = inventory.target.platform

    @cached_property
    def cuda_packages(self) -> list[Package]:
        """These are the frameworks that use CUDA, and the providers of its shared libraries."""
        shared = {row.component for row in link_names.conventions().libraries}
        packages = [package for package, build in self._inventory.builds if build.uses_cuda]
        for name, providers in self._inventory.providers.items():
            if name in shared:
                packages += [provider.package for provider in providers]
        return list(dict.fromkeys(packages))

    @cached_property
    def facts(self) -> dict[Package, LinkFacts]:
        """A framework or library whose own file is not known has those of its release on PyPI."""
        if not self._inventory.target.is_linux:
            return {}
        found = {package: package.facts for package in self._inventory.packages if package.facts}
        for package in self.cuda_packages:
            for owner in (package, *self._parts_of(package)):
                if owner not in found and (stand_in := self._stand_in(owner, package)):
                    found[owner] = stand_in
        return found

    def supplier(self, package: Package) -> Supplier:
        return Supplier(package.ecosystem, package.name, package.version, self.facts.get(package))

    def package_of(self, supplier: Supplier) -> Package:
        """Return the package that users know, for one that only holds its files."""
        by_name = self._inventory.by_name
        for owner, parts in link_names.conventions().conda_parts.items():
            if (
                supplier.ecosystem == "conda"
                and supplier.name in parts
                and ("conda", owner) in by_name
            ):
                return by_name["conda", owner]
        return by_name[supplier.ecosystem, supplier.name]

    def holds_files(self, package: Package) -> bool:
        """Tell whether any binary of the package, or of those that hold its files, is known."""
        known = map(self.facts.get, (package, *self._parts_of(package)))
        return any(facts.parts for facts in known if facts)

    @cached_property
    def providers(self) -> Providers:
        inventory = self._inventory
        wanted = {name for facts in self.facts.values() for name in facts.required_frameworks}
        numpy = inventory.find("numpy")
        has_unknown = any(p.is_rebuilt or (p.facts and p.facts.unread) for p in inventory.packages)
        return Providers(
            frameworks={
                name: self.framework(package, name)
                for name in wanted
                if (package := inventory.find(name))
            },
            components=self._components(),
            libraries=self._libraries(),
            numpy=self.supplier(numpy) if numpy else None,
            loaded=inventory.system.loaded_libraries,
            is_open=has_unknown or not self._is_complete,
        )

    def framework(self, package: Package, name: str) -> FrameworkSupplier:
        supplier, build = self.supplier(package), package.build
        is_cpu_build = build is not None and build.cuda == CPU
        if own := self._own_symbols(package):
            return FrameworkSupplier(supplier, own, is_cpu_build)
        known = exports_of(self._catalog).find(name, package.version, self._platform)
        if known is None:
            return FrameworkSupplier(supplier, (), is_cpu_build)
        is_from_pypi = package.ecosystem == "pypi" and "+" not in package.version
        is_stand_in = not is_from_pypi or bool(build and build.variant)
        has_cxx11_abi = known.release.has_cxx11_abi or self._has_newer_abi_than_pypi(package)
        return FrameworkSupplier(supplier, [known], is_cpu_build, is_stand_in, has_cxx11_abi)

    def _own_symbols(self, package: Package) -> list[HashedSymbols]:
        """Return the exports of a framework's own files, if all that hold them were read."""
        holders = [self.facts.get(each) for each in (package, *self._parts_of(package))]
        symbols = [
            facts.symbols for facts in holders if facts and facts.symbols and not facts.unread
        ]
        return symbols if len(symbols) == len(holders) else []

    def _has_newer_abi_than_pypi(self, package: Package) -> bool:
        build = package.build
        if package.ecosystem == "conda":
            return not (build and self._catalog.is_like_a_wheel(build))
        limits = self._catalog.limits(package.name, package.version, self._platform)
        return any(build and build.variant in each.new_abi_variants for each in limits)

    def _components(self) -> dict[str, list[Supplier]]:
        found = {}
        for name, providers in self._inventory.providers.items():
            suppliers = []
            for provider in providers:
                package = provider.package
                # A bundled copy may have another file name, and a part may not have been read.
                is_known = self._has_library_of(package, name)
                facts = self.facts.get(package, LinkFacts()) if is_known else None
                suppliers.append(Supplier(package.ecosystem, package.name, package.version, facts))
            found[name] = suppliers
        return found

    def _has_library_of(self, package: Package, component: str) -> bool:
        for facts in map(self.facts.get, (package, *self._parts_of(package))):
            if (
                facts
                and not facts.unread
                and component in map(link_names.component_of, facts.exports)
            ):
                return True
        return False

    def _libraries(self) -> dict[str, list[Supplier]]:
        """A leftover of another major is a fault of its own, so it comes last."""
        inventory, found = self._inventory, defaultdict(list)
        majors = None, inventory.release and inventory.release.major
        for package in sorted(self.facts, key=lambda each: inventory.major_of(each) not in majors):
            facts = self.facts[package]
            sonames = [each for each in facts.provides if link_names.is_other_library(each)]
            # Nothing looks for CUDA inside a wheel that is not known to supply it.
            if facts.is_of_the_stack or package.ecosystem == "conda":
                sonames += facts.exports
            for stem in dict.fromkeys(map(link_names.stem, sonames)):
                found[stem].append(self.supplier(package))
        return found

    def _parts_of(self, package: Package) -> list[Package]:
        """Return the conda packages of the inventory that hold the files of this one."""

        if package.ecosystem != "conda":
            return []
        found = []
        for name in link_names.conventions().conda_parts.get(package.name, ()):
            if part := self._inventory.by_name.get(("conda", name)):
                found.append(part)
        return found

    def _stand_in(self, holder: Package, package: Package) -> LinkFacts | None:
        names = [holder.name]
        if holder is package and package.ecosystem == "conda":
            parts = link_names.conventions().conda_parts.get(package.name, ())
            names += [name for name in parts if ("conda", name) not in self._inventory.by_name]
        links, found = links_of(self._catalog), []
        for variant in self._variants(package):
            for name in names:
                key = package.ecosystem, name, package.version, self._platform, variant
                if facts := links.of_release(*key):
                    found.append(facts)
        if not found:
            return None
        parts_of_all = tuple(part for facts in found for part in facts.parts)
        exports = {soname: names for facts in found for soname, names in facts.exports.items()}
        return LinkFacts(parts_of_all, exports=exports, is_of_the_stack=True)

    def _variants(self, package: Package) -> list[str]:
        build, release = package.build, self._inventory.release
        if package.ecosystem == "pypi":
            # Another index can have other binaries under the same version.
            return [""] if build is None or build.index == "pypi" else []
        if build:
            return [conda_tag(build.source).variant]
        return ["", str(release.major)] if release else [""]
