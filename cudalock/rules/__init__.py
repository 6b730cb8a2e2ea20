"""The rules hold every verdict on whether packages work. They read nothing but the manifests.

`audit` gives those that every command shares. The folders files/ and prefix/ add those that need
the lines of a file or an installed environment.
"""

from collections.abc import Container

from cudalock.findings import Finding
from cudalock.inventory import Inventory, Package
from cudalock.rules import (
    additions,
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
    undeclared,
)
from cudalock.rules.policy import Policy


def audit(
    inventory: Inventory,
    policy: Policy,
    *,
    complete: bool = False,
    facts: links.Facts | None = None,
    optional: Container[tuple[Package, str]] = (),
) -> list[Finding]:
    """Judge an inventory. The caller passes all its findings through `policy.applied` at the end.

    A `complete` inventory lists all that is installed. `facts` replace the manifests' link facts.
    The `optional` binaries, each a package and a path, are those that an import does without.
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
        *links.unlinked(inventory, facts, complete=complete, optional=optional),
        *extensions.unfit(inventory, policy),
        *(extension_links.unlinked(inventory, policy, complete=complete) if facts is None else ()),
        *extensions.executable_stacks(inventory),
        *machine.unfit(inventory),
        *build_tags.unfit(inventory),
        *pairings.companions(inventory),
        *undeclared.unmet(inventory, complete=complete),
        *libraries.leftovers(inventory, policy),
        *libraries.beside_own_copies(inventory),
        *cpu_builds.unwanted(inventory, policy),
        *image.base_image(inventory, policy),
    ]
    return [additions.with_working_version(inventory, each) for each in dict.fromkeys(findings)]
