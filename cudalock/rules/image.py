"""This rule says whether a base image goes with the packages that are installed on it."""

from collections.abc import Iterator

from msgspec.structs import replace

from cudalock.findings import Code, Finding, Severity, phrase, warning, worded
from cudalock.inventory import Inventory
from cudalock.manifests.schema import ToolkitRelease
from cudalock.rules import hardware
from cudalock.rules.policy import Policy


def base_image(inventory: Inventory, policy: Policy) -> Iterator[Finding]:
    system, found = inventory.system, []
    if not system.image or (policy.is_exact and not inventory.providers):
        return
    if system.release is None:
        found = [warning(Code.UNCHECKED, "unknown-image", found=system.image)]
    elif policy.is_exact:
        found = [warning(Code.DUPLICATE_LIBRARY, "image-under-lock", found=system.image)]
    else:
        found = list(_nvidia_image(inventory, system.release))
    for finding in found:
        yield system.place.mark(finding) if system.place else finding


def _nvidia_image(inventory: Inventory, release: ToolkitRelease) -> Iterator[Finding]:
    system, ours = inventory.system, inventory.release
    for finding in hardware.fit(inventory.catalog, release, inventory.target, None):
        if finding.code == Code.DRIVER_TOO_OLD:
            yield replace(finding, message=phrase("of-the-image", finding=finding))
    shared = [p for name in system.components for p in inventory.providers.get(name, ())]
    owners = [p.package.via or p.package for p in shared if p.component.library]
    if not (owners := [*owners, *inventory.self_contained]):
        return
    severity: Severity = "note" if system.flavour == "base" else "warning"
    keep = phrase("keep-devel-image") if system.flavour == "devel" else ""
    yield worded(
        severity,
        Code.DUPLICATE_LIBRARY,
        "image-libraries",
        found=release.version,
        owner=owners[0],
        keep=keep,
    )
    if system.flavour == "devel" and ours and ours.major != release.major:
        about = {"component": "nvcc", "required": ours.series, "found": release.series}
        yield warning(Code.COMPILER_MISMATCH, "image-nvcc", **about)
