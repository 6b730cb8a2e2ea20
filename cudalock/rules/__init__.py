"""The rules hold every verdict on whether packages work. They read nothing but the manifests.

`audit` gives those that every command shares. The folders files/ and prefix/ add those that need
the lines of a file or an installed environment.
"""

from cudalock.findings import Finding
from cudalock.inventory import Inventory
from cudalock.rules import (
    additions,
    build_tags,
    builds,
    cpu_builds,
    extension_fit,
    hardware,
    image,
    libraries,
    linkage,
    pairings,
    undeclared,
)
from cudalock.rules.policy import Policy


def audit(inventory: Inventory, policy: Policy, *, complete: bool = False) -> list[Finding]:
    """Judge an inventory. The caller passes all its findings through `policy.applied` at the end.

    A `complete` inventory lists all that is installed.
    """
    findings = [
        *libraries.duplicates(inventory),
        *libraries.collisions(inventory),
        *libraries.mixed_majors(inventory, policy),
        *libraries.release_skew(inventory, policy),
        *libraries.nvcc_against_headers(inventory, policy),
        *builds.unfit(inventory, policy),
        *builds.unmet_needs(inventory, policy),
        *pairings.across_ecosystems(inventory),
        *linkage.unlinked(inventory, policy, complete=complete),
        *extension_fit.unfit(inventory),
        *extension_fit.executable_stacks(inventory),
        *hardware.unfit(inventory),
        *build_tags.unfit(inventory),
        *pairings.companions(inventory),
        *undeclared.unmet(inventory, complete=complete),
        *libraries.leftovers(inventory, policy),
        *libraries.beside_own_copies(inventory),
        *cpu_builds.unwanted(inventory, policy),
        *image.base_image(inventory, policy),
    ]
    return [additions.with_working_version(inventory, each) for each in dict.fromkeys(findings)]
