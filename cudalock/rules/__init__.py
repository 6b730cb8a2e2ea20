"""Inventory to findings. Pure: no I/O beyond reading the manifests."""

from cudalock.findings import Finding
from cudalock.inventory import Inventory
from cudalock.rules import builds, libraries, links, machine


def audit(
    inventory: Inventory, *, complete: bool = False, facts: links.Facts | None = None
) -> list[Finding]:
    """A `complete` inventory lists all that is installed. `facts` replace the manifests' own."""
    findings = [
        *libraries.duplicates(inventory),
        *libraries.collisions(inventory),
        *libraries.mixed_majors(inventory),
        *libraries.release_skew(inventory),
        *builds.unfit(inventory),
        *builds.unmet_needs(inventory),
        *builds.companions(inventory),
        *links.unlinked(inventory, facts, complete=complete),
        *machine.unfit(inventory),
    ]
    return list(dict.fromkeys(findings))
