"""These rules say which releases of the known packages would load if they joined an environment."""

from collections.abc import Iterator
from itertools import chain

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.findings import Code, Finding, phrase
from cudalock.inventory import Inventory, Package
from cudalock.inventory.providers import LinkView
from cudalock.linking import judge
from cudalock.linking.extension_rows import extensions_of
from cudalock.linking.facts import LinkFacts, Needs
from cudalock.linking.judge import LinkFault, Providers
from cudalock.linking.machine import Machine
from cudalock.linking.ranges import as_range
from cudalock.manifests import link_names
from cudalock.manifests.compilers import TRITON
from cudalock.manifests.proofs import proven_requirements
from cudalock.manifests.schema import Build
from cudalock.model import numbers
from cudalock.rules import extension_fit, framework_builds, hardware

_MISFITS = (
    Code.ABI_MISMATCH,
    Code.MISSING_LIBRARY,
    Code.GPU_UNSUPPORTED,
    *framework_builds.OTHER_CUDA,
)


def ranges(inventory: Inventory) -> dict[str, str]:
    """Return a range for each package of which some known release would not load."""
    found = dict(_measured(inventory))
    for name, verdicts in (*_frameworks(inventory), *_extensions(inventory)):
        if verdicts and not any(verdicts.values()):
            found[name] = f">{max(map(Version, verdicts))}"
        elif versions := as_range(verdicts) & found.get(name, ""):
            found[name] = str(versions)
    return found


def _measured(inventory: Inventory) -> Iterator[tuple[str, str]]:
    """Yield the packages that were seen to be too new for the series of something here."""
    for name, needs in proven_requirements(inventory.catalog).items():
        for need in needs:
            other = inventory.find(need.name) if need.last_without else None
            failed_beside = need.specifier.removeprefix(">")
            if other and numbers(other.version)[:2] == numbers(failed_beside)[:2]:
                yield name, f"<={need.last_without}"


def _frameworks(inventory: Inventory) -> Iterator[tuple[str, dict[str, bool]]]:
    catalog, release = inventory.catalog, inventory.release
    for framework in catalog.frameworks.values():
        if release and not framework.runs_without_cuda:
            name = framework.binary_name(release.major)
            rows = (
                b for b in catalog.builds_named(name) if b.platform == inventory.target.platform
            )
            yield name, {build.version: _build_fits(inventory, build) for build in rows}


def _build_fits(inventory: Inventory, build: Build) -> bool:
    catalog, release = inventory.catalog, inventory.release
    assert release is not None
    if parent := inventory.find(catalog.companion_of(build.package)):
        if not SpecifierSet(build.framework_range).contains(parent.version, prereleases=True):
            return False
        # The framework's own index has other builds under the same versions.
        if parent.build and parent.build.variant:
            return True
    providers = (found[0] for found in inventory.providers.values())
    findings = chain(
        framework_builds.fit(catalog, build, release),
        hardware.fit(catalog, release, inventory.target, build),
        (
            f
            for p in providers
            if build.major
            for f in framework_builds.shortfalls(catalog, build, p)
        ),
    )
    return all(finding.severity != "error" for finding in findings)


def _extensions(inventory: Inventory) -> Iterator[tuple[str, dict[str, bool]]]:
    catalog, release = inventory.catalog, inventory.release
    if release is None:
        return
    known, joining = extensions_of(catalog), _Joining(inventory)
    has_variant = any(build.variant for _, build in inventory.builds)
    for name in known.wheel_names:
        is_of_other_major = catalog.wheel_major(name) not in (None, release.major)
        if not (is_of_other_major or (has_variant and catalog.variant_index_of(name))):
            rows = known.newest_first(name, inventory.target.platform)
            yield name, {version: joining.fits(name, version, facts) for version, facts in rows}


class _Joining:
    """It tells whether a release of an extension would load beside an inventory's frameworks."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._machine = Machine(inventory.catalog, inventory.target, has_own_libstdcxx=True)
        view, frameworks = LinkView(inventory, complete=False), {}
        for host in link_names.conventions().hosts:
            if package := inventory.find(host.framework):
                frameworks[host.framework] = view.framework(package, host.framework)
        self._providers = Providers(frameworks, is_open=True)

    def fits(self, name: str, version: str, facts: LinkFacts) -> bool:
        package, release = Package("pypi", name, version, facts=facts), self._inventory.release
        result = extension_fit.fit(package, release, self._machine, is_for_the_cpu=release is None)
        if any(finding.severity == "error" for finding in result.findings):
            return False
        return all(any(map(self._links, part.alternatives)) for part in result.required.parts)

    def _links(self, needs: Needs) -> bool:
        for framework in needs.frameworks:
            for each in judge.unmet_by_framework(needs, framework, self._providers, self._machine):
                if each.fault not in (LinkFault.ABSENT, LinkFault.UNKNOWN):
                    return False
        return True


def newest_fitting(inventory: Inventory, name: str) -> str:
    """Return the newest known release of an extension that would load here, or ""."""
    rows = extensions_of(inventory.catalog).newest_first(name, inventory.target.platform)
    joining = _Joining(inventory)
    return next((version for version, facts in rows if joining.fits(name, version, facts)), "")


def with_working_version(inventory: Inventory, finding: Finding) -> Finding:
    """Make the fix for an extension that does not load the release of it that would."""
    package = inventory.by_name.get(("pypi", finding.package))
    is_misfit = finding.code in _MISFITS and finding.component != "glibc"
    if not (package and is_misfit and finding.severity != "note"):
        return finding
    if finding.required_by and package.name not in finding.required_by:
        # It loads well enough, and breaks another package's bound.
        return finding
    if "+" in package.version and inventory.catalog.framework_of(package.name):
        # PyPI's releases of this part of a framework are not for any CUDA.
        return finding
    if package.name == TRITON and finding.component == "gpu":
        # What loads says nothing of which release compiles for the GPU.
        return finding
    version = newest_fitting(inventory, package.name)
    if version in ("", package.version):
        return finding
    return replace(finding, fix=phrase("use-version", name=package.name, version=version))
