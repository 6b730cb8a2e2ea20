"""This module defines the command `cudalock verify`."""

from pathlib import Path

import click
from msgspec.structs import replace

from cudalock.cli.defaults import usual_lock
from cudalock.cli.output import exit_status, json_option, progress, report
from cudalock.findings import Code
from cudalock.rules.policy import Policy


@click.command("verify", epilog="Example: cudalock verify lock --strict")
@click.argument("lock", default=usual_lock, type=click.Path(path_type=Path))
@click.option("--environment", metavar="NAME", help="Only this one of the lock's environments.")
@click.option("--offline", is_flag=True, help="Use only the cache.")
@click.option("--strict", is_flag=True, help="Make warnings errors.")
@json_option
def command(lock: Path, environment: str | None, offline: bool, strict: bool, as_json: bool) -> int:
    """Show that LOCK (default: lock/) links, without installing it.

    Binaries that the manifests do not describe are streamed once, and their facts cached.
    """
    from cudalock.verify.flow import verify

    with progress() as show:
        results = verify(lock, environment=environment, offline=offline, progress=show)
    findings, summaries = [], []
    for done in results:
        where = f"[{done.name}] " if done.name else ""
        own = Policy(strict=strict).applied(done.findings)
        findings += [replace(finding, message=where + finding.message) for finding in own]
        counts = {"libraries": done.libraries, "symbols": done.symbols, "streamed": done.streamed}
        summaries.append({"name": done.name} | counts)
        if not as_json:
            is_partial = any(finding.code == Code.UNCHECKED for finding in own)
            verdict = "What could be checked links." if is_partial else "It links."
            verdict = "It does not link." if exit_status(done.findings) else verdict
            compared = f"{done.symbols} CUDA symbols in {done.libraries} libraries"
            click.echo(f"{where}Compared {compared}. {verdict}")
    report(findings, as_json=as_json, environments=summaries)
    return exit_status(findings)
