"""This module finds which toolkit release an environment is nearest to, where no lock says."""

import logging
from collections import Counter
from dataclasses import replace

from cudalock.inventory import Inventory
from cudalock.manifests import demands
from cudalock.manifests.schema import ToolkitRelease
from cudalock.model import numbers, series_of, starts_with
from cudalock.rules import framework_builds, hardware
from cudalock.rules.policy import Policy

logger = logging.getLogger(__name__)


def with_likeliest_release(inventory: Inventory) -> Inventory:
    """Frameworks decide first, then libraries. A tie goes to the release with fewest errors."""
    if inventory.release:
        return inventory
    candidates = _candidates(inventory)
    agreement = [_agreement(inventory, release) for release in candidates]
    best = max(agreement, default=None)
    tied = (r for r, score in zip(candidates, agreement, strict=True) if score == best)
    chosen = min((replace(inventory, release=r) for r in tied), key=_misfit, default=inventory)
    logger.debug("The nearest release is CUDA %s", chosen.release and chosen.release.version)
    return chosen


def _candidates(inventory: Inventory) -> list[ToolkitRelease]:
    catalog = inventory.catalog
    users = [build for _, build in inventory.builds if build.major]
    users.sort(key=lambda build: (bool(catalog.companion_of(build.package)), not build.requires))
    for build in users:
        if fixed := demands.fixed_releases(catalog, build, is_exact=False):
            return fixed
    majors = [build.major for build in users[:1]]
    majors = majors or [major for p in inventory.packages if (major := inventory.major_of(p))]
    if majors:
        return catalog.releases_within(str(Counter(majors).most_common(1)[0][0]))
    return [r for r in catalog.releases if inventory.providers and _agreement(inventory, r)[1]]


def _agreement(inventory: Inventory, release: ToolkitRelease) -> tuple[int, int]:
    """Score a release by the versions that it contradicts, and then by those that it confirms."""
    claims = [
        (release.components.get(name, ""), provider.version)
        for name, providers in inventory.providers.items()
        for provider in providers
    ]
    for package in inventory.packages:
        if package.name in inventory.catalog.naming.conda_toolkits:
            claims += [(release.version, cut(package.version)) for cut in (str, series_of)]
    verdicts = [starts_with(own, claimed) for own, claimed in claims if own and numbers(claimed)]
    # A release whose list is short would otherwise win by contradicting nothing.
    return (-verdicts.count(False) if any(verdicts) else -len(claims)), verdicts.count(True)


def _misfit(inventory: Inventory) -> tuple[int, int]:
    assert inventory.release is not None
    findings = (*framework_builds.unfit(inventory, Policy()), *hardware.unfit(inventory))
    built_on_it = sum(build.cuda == inventory.release.series for _, build in inventory.builds)
    return sum(finding.severity == "error" for finding in findings), -built_on_it
