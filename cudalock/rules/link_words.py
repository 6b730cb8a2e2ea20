"""This module words the link judge's errors, and says what would mend each."""

from collections.abc import Sequence
from dataclasses import dataclass

from cudalock.findings import Code, Finding, Severity, error, phrase, worded
from cudalock.inventory import Inventory, Package
from cudalock.linking.facts import names_in
from cudalock.linking.judge import LinkError, LinkFault
from cudalock.linking.library_rows import links_of
from cudalock.manifests import link_names
from cudalock.model import Target, numbers


@dataclass(frozen=True)
class BrokenLink:
    """This is one of the judge's errors, with the packages on its two sides."""

    package: Package
    error: LinkError
    provider: Package | None

    @property
    def fault(self) -> LinkFault:
        return self.error.fault

    @property
    def soname(self) -> str:
        return self.error.soname

    @property
    def symbols(self) -> tuple[str, ...]:
        return self.error.symbols

    @property
    def needer(self) -> str:
        if not self.package.name:
            return self.error.path
        name = self.error.path.rpartition("/")[2]
        return f"{name} of {self.package}" if name else str(self.package)

    @property
    def fields(self) -> dict[str, object]:
        """These are the values that its finding is worded from."""
        return {
            "package": self.package,
            "component": link_names.component_of(self.soname),
            "required": self.symbols or self.soname,
            "found": self.provider,
            "link": self,
        }


def of_machine(package: Package, found: LinkError, target: Target) -> Finding:
    """Word an error that is about the driver or glibc."""
    (needed,), about = found.symbols, {"package": package, "required": found.required}
    if found.fault == LinkFault.GLIBC:
        about |= {"component": "glibc", "found": target.glibc}
        return error(Code.ABI_MISMATCH, "extension-glibc", version=needed, **about)
    what = phrase("driver-symbol", symbol=needed, soname=found.soname)
    about |= {"component": "driver", "found": target.driver}
    return error(Code.DRIVER_TOO_OLD, "below-floor", what=what, **about)


def finding_of(
    inventory: Inventory, link: BrokenLink, severity: Severity, sonames: Sequence[str]
) -> Finding:
    """`sonames` holds all the libraries with which the package has this same fault."""
    package, provider = link.package, link.provider
    if link.fault in (LinkFault.GLIBC, LinkFault.DRIVER):
        return of_machine(package, link.error, inventory.target)
    if link.fault == LinkFault.NUMPY:
        about = {"required": link.error.required, "found": provider and provider.version}
        return worded(
            severity, Code.ABI_MISMATCH, "numpy", package=package, other=provider, **about
        )
    if link.fault == LinkFault.UNVERSIONED:
        return worded(
            severity, Code.MISSING_LIBRARY, "unversioned", package=package, required=sonames
        )
    if link_names.host_of(link.soname):
        fix = phrase("build-for-framework", package=package, provider=provider)
        return of_framework(link, severity, fix)
    fields = link.fields | {"fix": _fix(inventory, link)}
    if link.symbols:
        return worded(severity, Code.MISSING_SYMBOL, "lacked", **fields)
    if link_names.is_other_library(link.soname):
        return worded(severity, Code.MISSING_LIBRARY, "other-number", **fields)
    if provider:
        return worded(severity, Code.MISSING_LIBRARY, "lacked", **fields)
    if not package.is_extension:
        return worded(severity, Code.MISSING_LIBRARY, "nothing-has", **fields)
    fields = {"package": package, "component": fields["component"], "required": sonames}
    if severity == "error":
        return worded(severity, Code.MISSING_LIBRARY, "absent", **fields)
    return worded(severity, Code.MISSING_LIBRARY, "hoped-for", **fields)


def of_framework(link: BrokenLink, severity: Severity, fix: str) -> Finding:
    """Say why a binary does not fit its framework."""
    if link.provider is None:
        return worded("note", Code.MISSING_LIBRARY, "no-framework", **link.fields)
    if link.fault == LinkFault.CPU_FRAMEWORK:
        sides = {"package": link.provider, "required_by": link.package}
        return worded(severity, Code.CPU_BUILD, "under-extension", **sides)
    if link.fault == LinkFault.UNKNOWN:
        about = {"package": link.package, "component": "binaries", "found": link.provider}
        return worded(severity, Code.UNCHECKED, "unknown-exports", **about)
    fields = link.fields | {"fix": fix}
    if link.fault == LinkFault.CXX_ABI:
        wants = int(link.error.required)
        return worded(severity, Code.ABI_MISMATCH, "cxx-abi", wants=wants, has=1 - wants, **fields)
    return worded(severity, Code.ABI_MISMATCH, "other-build", **fields)


def _fix(inventory: Inventory, link: BrokenLink) -> str:
    component = link_names.component_of(link.soname)
    if component is None:
        return phrase("match-the-provider", link=link)
    if version := first_with(inventory, link):
        return phrase("newer-provider", link=link, version=version)
    if link.provider:
        return phrase("build-for-provider", link=link)
    return phrase("add-provider", component=inventory.catalog.components[component])


def first_with(inventory: Inventory, link: BrokenLink) -> str | None:
    """Return the provider's next known version that has this soname with all these symbols."""
    if link.provider is None or not link.symbols:
        return None
    holder = link.error.supplier or link.provider
    known = links_of(inventory.catalog).releases(
        holder.name, inventory.target.platform, holder.ecosystem
    )
    versions = [
        version
        for version, facts in known
        if numbers(version) > numbers(holder.version)
        if names_in(facts.exports.get(link.soname, "")).issuperset(link.symbols)
    ]
    return min(versions, key=numbers, default=None)
