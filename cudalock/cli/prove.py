"""This module defines the command `cudalock prove`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cudalock.cli.output import exit_status, json_option, progress, report, say
from cudalock.cli.summary import proof_in_words, report_resolution
from cudalock.model import PROVING_BUDGET_SECONDS

if TYPE_CHECKING:
    from cudalock.prove.flow import EnvironmentProof


@click.command("prove", epilog="Example: cudalock prove --check")
@click.argument("spec", default=".", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    "folder",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Default: lock/ beside the spec.",
)
@click.option("--environment", metavar="NAME", help="Default: each that this host can run.")
@click.option("--check", is_flag=True, help="Run the trials, and change nothing.")
@click.option(
    "--budget",
    metavar="SECONDS",
    type=click.FloatRange(min=0, min_open=True),
    default=PROVING_BUDGET_SECONDS,
    show_default=True,
    help="Give up after this long.",
)
@json_option
def command(
    spec: Path,
    folder: Path | None,
    environment: str | None,
    check: bool,
    budget: float,
    as_json: bool,
) -> int:
    """Install SPEC's lock in a scratch folder, run it, and mend it until it works.

    This runs the code of the locked packages.
    """
    from dataclasses import replace

    from cudalock.prove.flow import prove

    with _steps() as show:
        done = prove(
            spec, folder, environment=environment, check=check, budget=budget, progress=show
        )
    proofs = [_as_json(each) for each in done.environments]
    if done.resolution:
        resolution = replace(done.resolution, findings=done.findings)
        report_resolution(resolution, spec, as_json=as_json, proofs=proofs)
        return 0
    report(done.findings, as_json=as_json, proofs=proofs)
    for each in () if as_json else done.environments:
        name = f"[{each.name}] " if each.name else ""
        say(name + (proof_in_words(each.proof) if each.proof else "Not proven."))
    status = exit_status(done.findings)
    if status and not (check or as_json):
        say("Nothing was written.")
    return status


@contextmanager
def _steps() -> Iterator[Callable[[str], None]]:
    """A proof can take many minutes, so a log gets a line for each step too."""
    if sys.stderr.isatty():
        with progress() as show:
            yield show
    else:
        yield lambda text: say(text, err=True)


def _as_json(result: "EnvironmentProof") -> dict[str, Any]:
    return {
        "environment": result.name,
        "proven": result.proof is not None,
        "passed": result.proof.passed if result.proof else 0,
        "learned": [lesson.requirement for lesson in result.learned],
        "tried": [{"change": t.change, "error": t.error, "ran": t.was_run} for t in result.tried],
    }
