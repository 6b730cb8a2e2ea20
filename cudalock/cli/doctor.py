"""This module defines the command `cudalock doctor`."""

from pathlib import Path

import click

from cudalock.cli.output import exit_status, json_option, print_table, report
from cudalock.rules.policy import Policy


@click.command("doctor", epilog="Example: cudalock doctor .venv --lock lock")
@click.argument("prefix", required=False, type=click.Path(path_type=Path))
@click.option("--active", is_flag=True, help="Take the active environment, not the project's.")
@click.option(
    "--program",
    metavar="PATH",
    type=click.Path(path_type=Path),
    help="Model this native program, not Python.",
)
@click.option(
    "--lock", metavar="DIR", type=click.Path(path_type=Path), help="Report drift from this lock."
)
@click.option("--environment", metavar="NAME", help="Which of the lock's environments.")
@click.option("--rehash", is_flag=True, help="Hash the CUDA libraries, not just compare sizes.")
@click.option("--launch", is_flag=True, help="Also run a kernel with each framework.")
@click.option("--strict", is_flag=True, help="Make warnings errors.")
@json_option
def command(
    prefix: Path | None,
    active: bool,
    program: Path | None,
    lock: Path | None,
    environment: str | None,
    rehash: bool,
    launch: bool,
    strict: bool,
    as_json: bool,
) -> int:
    """Audit the venv or conda prefix PREFIX (default: the project's) as this host loads it.

    Nothing in it is imported or run, except with --launch. Linux only.
    """
    from cudalock.doctor.flow import doctor

    if environment and not lock:
        raise click.UsageError("--environment goes with --lock")
    if prefix and active:
        raise click.UsageError("give PREFIX or --active, not both")
    done = doctor(
        prefix,
        program=program,
        lock=lock,
        environment=environment,
        rehash=rehash,
        active=active,
        launch=launch,
    )
    findings = Policy(strict=strict).applied(done.findings)
    if not as_json:
        driver = f"driver {done.host.driver}" if done.host.driver else "no driver"
        click.echo(f"{done.prefix}: {f'CUDA {done.cuda}' if done.cuda else 'no CUDA'}, {driver}")
        rows = [(w.soname, w.package or w.path, w.why) for w in done.libraries]
        if rows:
            print_table([("library", "copy that wins", "found by"), *rows], "  ")
        if done.launched:
            click.echo(f"Ran a kernel with {', '.join(done.launched)}.")
    about = {"prefix": str(done.prefix), "cuda": done.cuda or None, "host": done.host}
    report(findings, as_json=as_json, **about, libraries=done.libraries, launched=done.launched)
    if not as_json and all(finding.severity == "note" for finding in findings):
        click.echo("No problems found.")
    return exit_status(findings)
