"""The rules hold every verdict on whether packages work. They read nothing but the manifests.

`audit` gives those that every command shares. The folders files/ and prefix/ add those that need
the lines of a file or an installed environment.
"""

from cudalock.findings import Finding
from cudalock.inventory import Inventory
from cudalock.rules import (
    additions,
    build_tags,
    cpu_builds,
    cuda_libraries,
    extension_fit,
    first_kernel,
    framework_builds,
    hardware,
    image,
    implied_bounds,
    linkage,
    pairings,
)
from cudalock.rules.policy import Policy


def audit(inventory: Inventory, policy: Policy, *, complete: bool = False) -> list[Finding]:
    """Judge an inventory. The caller passes all its findings through `policy.applied` at the end.

    A `complete` inventory lists all that is installed.
    """
    findings = [
        *cuda_libraries.duplicates(inventory),
        *cuda_libraries.collisions(inventory),
        *cuda_libraries.mixed_majors(inventory, policy),
        *cuda_libraries.release_skew(inventory, policy),
        *cuda_libraries.nvcc_against_headers(inventory, policy),
        *framework_builds.unfit(inventory, policy),
        *framework_builds.unmet_needs(inventory, policy),
        *pairings.across_ecosystems(inventory),
        *linkage.unlinked(inventory, policy, complete=complete),
        *extension_fit.unfit(inventory),
        *extension_fit.executable_stacks(inventory),
        *hardware.unfit(inventory),
        *first_kernel.unfit(inventory),
        *build_tags.unfit(inventory),
        *pairings.companions(inventory),
        *implied_bounds.unmet(inventory, complete=complete),
        *cuda_libraries.leftovers(inventory, policy),
        *cuda_libraries.beside_own_copies(inventory),
        *cpu_builds.unwanted(inventory, policy),
        *image.base_image(inventory, policy),
    ]
    return [additions.with_working_version(inventory, each) for each in dict.fromkeys(findings)]
