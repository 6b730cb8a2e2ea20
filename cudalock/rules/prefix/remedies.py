"""This module writes commands to paste. Names and paths come from files, so all are quoted."""

import shlex
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from cudalock.findings import Code, Finding
from cudalock.inventory import Inventory, Package
from cudalock.inventory.prefix.installed import Installation
from cudalock.linking.judge import LinkFault
from cudalock.manifests.link_names import host_of
from cudalock.rules import additions, link_words, linkage

RELOCK = "cudalock init && cudalock resolve  # then install that lock into a new environment"


class Remedies:
    def __init__(self, installation: Installation, inventory: Inventory) -> None:
        self._installation, self._inventory = installation, inventory
        names = {found.name for found in installation.packages}
        self._has_pip = "pip" in names or "python" in names

    def pip(self, action: str, *arguments: str) -> str:
        python = str(self._installation.interpreter)
        if self._has_pip:
            return shlex.join([python, "-m", "pip", action, *arguments])
        return shlex.join(["uv", "pip", action, "--python", python, *arguments])

    def install(self, package: Package, version: str = "", *, again: bool = False) -> str:
        """`again` restores its files and leaves other packages alone."""
        options = ["--force-reinstall", "--no-deps"] if again else []
        pin = f"{package.name}=={version or package.version}"
        if package.ecosystem == "pypi":
            return self.pip("install", *options, pin)
        return self._conda("install", *options, pin)

    def remove(self, package: Package) -> str:
        if package.ecosystem == "pypi":
            return self.pip("uninstall", package.name)
        return self._conda("remove", package.name)

    def add(self, name: str, needer: Package) -> str:
        """Install the release's version of a component, from the ecosystem of its needer."""
        release, component = self._inventory.release, self._inventory.catalog.components[name]
        if release is None or name not in release.components:
            return RELOCK
        names = {"pypi": component.wheel_name(release.major), "conda": component.conda[-1]}
        ecosystem = needer.ecosystem
        return self.install(Package(ecosystem, names[ecosystem], release.components[name]))

    def rebuild(self, package: Package) -> str:
        """Compile the package again, against the framework that is installed."""
        if package.build or package.ecosystem == "conda":
            return RELOCK
        options = "--force-reinstall", "--no-deps", "--no-build-isolation", "--no-cache-dir"
        return self.pip("install", *options, "--no-binary", package.name, package.name)

    def keep_one(self, packages: Iterable[Package]) -> str:
        """Removing a package deletes the files that it shares, so the other is restored."""
        release = self._inventory.release
        major = release.major if release else None

        def fitness(package: Package) -> tuple[bool, bool]:
            uses_gpu = bool(package.build and package.build.uses_cuda)
            return self._inventory.major_of(package) == major, uses_gpu

        *others, kept = sorted(packages, key=fitness)
        return " && ".join([*map(self.remove, others), self.install(kept, again=True)])

    def run(self, program: str = "python") -> str:
        prefix = str(self._installation.prefix)
        return shlex.join(["cudalock", "run", "--prefix", prefix, "--", program])

    def without(self, variable: str, value: str, entries: Iterable[Path]) -> str:
        """Return an export of a list of paths, less some of them."""
        unwanted = {entry.resolve() for entry in entries}
        separator = " " if variable == "LD_PRELOAD" else ":"
        parts = value.replace(":", separator).split(separator)
        kept = [part for part in parts if part and Path(part).resolve() not in unwanted]
        return f"export {variable}={shlex.quote(':'.join(kept))}" if kept else f"unset {variable}"

    def completed(self, finding: Finding) -> Finding:
        """Give a shared rule's finding a fix for an installed environment, not for a spec."""
        package = next((p for p in self._inventory.packages if p.name == finding.package), None)
        if finding.code == Code.UNCHECKED and package and not package.build:
            # That a manifest lacks a version says nothing against files that were read.
            return replace(finding, severity="note", fix="cudalock manifests update")
        if (
            finding.code in (Code.DRIVER_TOO_OLD, Code.UNCHECKED, Code.UNUSED_LIBRARY)
            and finding.fix
        ):
            return finding
        if finding.code in (Code.EXECUTABLE_STACK, Code.IMPORT_FAILED):
            return finding
        fix = (package and self._mend(finding, package)) or RELOCK
        return self.with_working_version(replace(finding, fix=fix))

    def with_working_version(self, finding: Finding) -> Finding:
        """Offer the release of an extension that loads with the rest, if another one does."""
        if additions.with_working_version(self._inventory, finding) == finding:
            return finding
        version = additions.newest_fitting(self._inventory, finding.package)
        return replace(finding, fix=self.pip("install", f"{finding.package}=={version}"))

    def _mend(self, finding: Finding, package: Package) -> str:
        """Return a command that changes only this package or its rivals, or "" if none will do."""
        code, release = finding.code, self._inventory.release
        owners = ([p.package for p in found] for found in self._inventory.providers.values())
        rivals = [group for group in owners if package in group]
        if code in (Code.DUPLICATE_LIBRARY, Code.FILE_COLLISION):
            alike = {p for group in rivals for p in group}
            is_simple = len(alike) > 1 and all(p.ecosystem == "pypi" and not p.build for p in alike)
            return self.keep_one(sorted(alike, key=str)) if is_simple else ""
        if code == Code.ABI_MISMATCH and finding.required_by and package.ecosystem == "pypi":
            return self.pip("install", package.name + finding.required)
        if code in (Code.ABI_MISMATCH, Code.MISSING_SYMBOL):
            return self._mend_link(finding, package)
        if code not in (Code.MISSING_LIBRARY, Code.MIXED_CUDA_MAJORS, Code.RELEASE_SKEW):
            return ""
        if package.build:
            # Installing it again brings back the libraries that it pins.
            has_pins = package.build.requires and code == Code.MISSING_LIBRARY
            return self.install(package) if has_pins else ""
        if code == Code.RELEASE_SKEW and release and not package.is_extension:
            return self.install(package, finding.required)
        return self.keep_one(rivals[0]) if any(len(group) > 1 for group in rivals) else ""

    def _mend_link(self, finding: Finding, package: Package) -> str:
        for link in linkage.broken_links(self._inventory, complete=False):
            if link.package != package or link.provider is None:
                continue
            if finding.required not in (", ".join(link.symbols), link.error.required):
                continue
            if link.fault == LinkFault.NUMPY and link.provider.ecosystem == "pypi":
                return self.pip("install", link.provider.name + link.error.required)
            if host_of(link.soname):
                return self.rebuild(package)
            if version := link_words.first_with(self._inventory, link):
                return self.install(link.provider, version)
        return ""

    def _conda(self, action: str, *arguments: str) -> str:
        return shlex.join(["conda", action, "--prefix", str(self._installation.prefix), *arguments])
