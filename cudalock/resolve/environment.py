"""This module locks one environment of a spec, or explains why it cannot be locked."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from cudalock.errors import BadInput, TimedOut, Unsatisfiable
from cudalock.findings import Code, Finding, warning
from cudalock.findings.finding import in_environment
from cudalock.indexes.redaction import without_credentials
from cudalock.lockfile import Environment
from cudalock.model import CPU, numbers, series_of
from cudalock.resolve import glibc
from cudalock.resolve.backends import backend_for
from cudalock.resolve.context import Budget, Context, OutOfBudget
from cudalock.resolve.explanations import fixes, held_back, refusal
from cudalock.resolve.gpu_builds import with_gpu_builds
from cudalock.resolve.record import own_settings
from cudalock.resolve.record.assemble import assemble
from cudalock.resolve.relaxing import best_outcome
from cudalock.resolve.search import Search
from cudalock.resolve.solved import Solved
from cudalock.resolve.solver.model import combined
from cudalock.rules.linkage import Coverage, coverage


@dataclass(frozen=True)
class LockedEnvironment:
    environment: Environment
    # These depend on the day's indexes, and so are not stored in the lock.
    notes: list[Finding]
    link_check: Coverage
    solved: Solved


@contextmanager
def _within_budget(context: Context) -> Iterator[Context]:
    """Start the budget. If it ran out in waiting for an index, the index is at fault."""
    budget, repository = Budget(context.budget.seconds), context.repository
    repository.limit_time(budget.seconds)
    try:
        yield dataclasses.replace(context, budget=budget)
    except (TimedOut, OutOfBudget):
        if slow := repository.slow_index():
            raise slow from None
        budget.spend("reading the indexes")
        raise


def check_spec(context: Context, path: Path) -> None:
    """Check what the reader cannot judge without py-rattler or the indexes."""
    spec, catalog = context.spec, context.catalog
    for text in spec.conda_packages:
        from cudalock.indexes.conda.match_specs import parse_match_spec

        try:
            parse_match_spec(text)
        except ValueError:
            message = without_credentials(f"{path}: conda-packages: {text!r} is not a match spec")
            fix = 'Write it like "ffmpeg" or "ffmpeg>=6".'
            raise BadInput(message, fix, Code.BAD_SPEC) from None
    with _within_budget(context):
        backend = backend_for(context)
        backend.prepare()
        rows = backend.newer_toolkits() if spec.cuda != CPU else ()
    if rows := [r for r in rows if len(numbers(r.release)) == 3 and "cudart" in r.components]:
        catalog.add_toolkit_rows(rows)
    if (wanted := spec.cuda) and wanted != CPU and not catalog.releases_within(wanted):
        siblings = [r.version for r in catalog.releases_within(series_of(wanted))]
        series = sorted(
            {r.series for r in catalog.releases}, key=lambda s: refusal.distance(s, wanted)
        )
        nearest = ", ".join(sorted(siblings or series[:3], key=numbers))
        message = f"{path}: cuda: there is no toolkit release {wanted}"
        raise BadInput(message, f"The nearest are {nearest}.", Code.BAD_SPEC)


def lock_environment(
    context: Context,
    *,
    explains: bool = True,
    on_refusal: Callable[[list[Finding]], None] | None = None,
) -> LockedEnvironment:
    """Return the environment, or raise `Unsatisfiable` with the causes.

    With `explains`, a refusal has checked fixes, and a lock has notes on what is held back. The
    search for fixes can take long, so `on_refusal` is given the causes before it.
    """
    with _within_budget(context) as context:
        # An earlier lock's files are chosen again only with the glibc that they need.
        start = context.giving_up(context.glibc_concessions([context.preferences.glibc]))
        outcome, about_gpus = with_gpu_builds(start, best_outcome(start))
        search, attempt = outcome.search, outcome.attempt
        if attempt:
            solved = attempt.solved
            environment = glibc.recorded(context.spec, assemble(attempt), solved.inventory)
            environment = replace(
                environment,
                # The search may have listed a framework that the spec only brings.
                inputs=context.spec.inputs(),
                held_back=held_back.causes(search, attempt),
                optional=tuple(solved.optional),
                findings=(*environment.findings, *context.policy.applied(about_gpus)),
            )
            notes = [*held_back.notes(search, attempt)] if explains else []
            notes += left_out_files(solved)
            notes += own_settings.notes(solved, environment)
            notes = [each for each in notes if not context.policy.acceptance(each)]
            return LockedEnvironment(environment, notes, coverage(solved.inventory), solved)
        findings = refusal.explain(search)
        if on_refusal:
            on_refusal([in_environment(context.spec.name, finding) for finding in findings])
        if explains:
            findings = fixes.with_fixes(Search(start), findings)
    raise Unsatisfiable(in_environment(context.spec.name, finding) for finding in findings)


def left_out_files(solved: Solved) -> Iterator[Finding]:
    """Name each file that might have been locked, had its index listed it soundly."""
    for candidate in solved.wheels:
        wanted = combined(solved.solution.requirements[candidate.name])
        if candidate.url:
            continue
        for release in solved.finder.releases(candidate.name, solved.release):
            if release.version < candidate.version:
                break
            if release.version in wanted and release.left_out:
                file = release.left_out[0]
                yield warning(Code.UNCHECKED, "passed-over", package=candidate.name, file=file)
                break
