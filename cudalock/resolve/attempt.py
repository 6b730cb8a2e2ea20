"""An attempt builds the whole environment on one toolkit release, and has the rules judge it."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace
from packaging.version import Version

from cudalock import rules
from cudalock.findings import Finding, phrase
from cudalock.implied import ImpliedRequirement
from cudalock.lockfile.source_builds import SourceBuilds
from cudalock.manifests.schema import ToolkitRelease
from cudalock.resolve.backends import Backend
from cudalock.resolve.context import Context, NoSolution
from cudalock.resolve.discovery import broken_links, downloads, escapes, parts_of_a_product
from cudalock.resolve.solved import Solved
from cudalock.resolve.source_builds.planning import PlannedBuilds, plan

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Attempt:
    solved: Solved
    # The version of each listed framework, in the spec's order and without a local part.
    frameworks: dict[str, Version]
    findings: list[Finding]
    source_builds: SourceBuilds | None


def attempt(context: Context, backend: Backend, release: ToolkitRelease | None) -> Attempt:
    """Return an environment that passes the rules, or raise `Unsatisfiable`."""
    doing = f"Trying CUDA {release.version}" if release else "Resolving"
    logger.debug(doing)
    context.progress(doing)
    solved = _solve(backend, release)
    inventory = solved.inventory
    findings = rules.audit(inventory, context.policy, complete=True)
    builds = PlannedBuilds() if context.policy.errors(findings) else plan(solved)
    findings += builds.findings
    if errors := context.policy.errors(findings):
        concessions = solved.prefix.concessions if solved.prefix else ()
        raise NoSolution(_with_origins(solved, errors), concessions)
    installed = {(p.ecosystem, p.name): p.version for p in inventory.packages}
    frameworks = {}
    for entry in context.spec.framework:
        name = backend.package_name(entry, release)
        # conda may have installed what pip would otherwise bring.
        version = (
            installed.get((backend.ecosystem, name)) or solved.solution.candidates[name].version
        )
        frameworks[entry.name] = Version(Version(str(version)).public)
    return Attempt(solved, frameworks, findings, builds.builds)


def _solve(backend: Backend, release: ToolkitRelease | None) -> Solved:
    """Solve, and again for as long as the solution shows something that the solver did not know."""
    found: list[ImpliedRequirement] = []
    while True:
        solved = backend.solve(release, found)
        if downloads.read_unknown(solved):
            continue
        shown = [
            *broken_links.requirements(solved),
            *escapes.requirements(solved),
            *parts_of_a_product.requirements(solved),
        ]
        news = [each for each in dict.fromkeys(shown) if each not in found]
        if not news:
            return solved
        found += news


def _with_origins(solved: Solved, findings: list[Finding]) -> Iterator[Finding]:
    for finding in findings:
        if (origin := solved.origin(finding.package)) in ("", finding.package):
            yield finding
        else:
            message = phrase("brought-in", finding=finding, origin=origin)
            yield replace(finding, message=message, required_by=(*finding.required_by, origin))
