"""Inventory to findings. Pure: no I/O beyond reading the manifests."""

from cudalock.inventory import Inventory
from cudalock.model import Finding
from cudalock.rules import builds, libraries, machine


def audit(inventory: Inventory) -> list[Finding]:
    findings = [
        *libraries.duplicates(inventory),
        *libraries.collisions(inventory),
        *libraries.mixed_majors(inventory),
        *libraries.release_skew(inventory),
        *builds.unfit(inventory),
        *builds.unmet_needs(inventory),
        *builds.companions(inventory),
        *machine.unfit(inventory),
    ]
    return list(dict.fromkeys(findings))
