"""The rules hold every verdict on whether packages work. They read nothing but the manifests.

`audit` gives those that every command shares. The folders files/ and prefix/ add those that need
the lines of a file or an installed environment.
"""

from cudalock.findings import Finding
from cudalock.inventory import Inventory
from cudalock.rules import (
    build_tags,
    builds,
    cpu_builds,
    extension_links,
    extensions,
    image,
    libraries,
    links,
    machine,
    pairings,
)
from cudalock.rules.policy import Policy


def audit(
    inventory: Inventory,
    policy: Policy,
    *,
    complete: bool = False,
    facts: links.Facts | None = None,
) -> list[Finding]:
    """Judge an inventory. The caller passes all its findings through `policy.applied` at the end.

    A `complete` inventory lists all that is installed. `facts` replace the manifests' link facts.
    """
    findings = [
        *libraries.duplicates(inventory),
        *libraries.collisions(inventory),
        *libraries.mixed_majors(inventory, policy),
        *libraries.release_skew(inventory, policy),
        *builds.unfit(inventory, policy),
        *builds.unmet_needs(inventory, policy),
        *pairings.across_ecosystems(inventory),
        *links.unlinked(inventory, facts, complete=complete),
        *extensions.unfit(inventory, policy),
        *(extension_links.unlinked(inventory, policy, complete=complete) if facts is None else ()),
        *extensions.executable_stacks(inventory),
        *machine.unfit(inventory),
        *pairings.measured_failures(inventory),
        *build_tags.unfit(inventory),
        *pairings.companions(inventory),
        *pairings.undeclared_bounds(inventory),
        *libraries.leftovers(inventory, policy),
        *libraries.beside_own_copies(inventory),
        *cpu_builds.unwanted(inventory, policy),
        *image.base_image(inventory, policy),
    ]
    return list(dict.fromkeys(findings))
