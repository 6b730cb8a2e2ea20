"""These rules say what this host leaves unused, or could not tell."""

from collections.abc import Iterator

from cudalock.findings import Code, Finding, Severity, note, warning, worded
from cudalock.host import Host
from cudalock.inventory import Inventory, Package
from cudalock.inventory.prefix.contents import capability
from cudalock.rules.prefix.remedies import RELOCK


def about_the_host(inventory: Inventory, idle: list[Package], host: Host) -> Iterator[Finding]:
    severity: Severity = "warning" if host.gpus else "note"
    for package in idle:
        yield worded(severity, Code.MISSING_LIBRARY, "idle", package=package, fix=RELOCK)
    if inventory.release and not host.driver:
        yield note(Code.UNCHECKED, "no-driver-here", component="driver", why=host.problem)
    unknown = [gpu.name for gpu in host.gpus if not capability(inventory.catalog, gpu)]
    if inventory.release and unknown:
        yield warning(Code.UNCHECKED, "unknown-capability", component="gpu", found=unknown)
