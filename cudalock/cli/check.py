"""This module defines the command `cudalock check`."""

from collections import Counter

import click

from cudalock.cli.output import annotate, exit_status, json_option, report
from cudalock.errors import BadInput


@click.command("check", epilog="Example: cudalock check environment.yml --driver 535 --gpu A100")
@click.argument("files", nargs=-1, required=True)
@click.option("--python", help="The Python version. Default: the files', else every one.")
@click.option("--platform", help="Such as win-64. Default: the files', else linux-64.")
@click.option("--driver", help="The NVIDIA driver's version.")
@click.option("--gpu", "gpus", multiple=True, help="A GPU's name or capability. May be repeated.")
@click.option("--resolve", is_flag=True, help="First resolve what is not pinned, on the index.")
@click.option("--strict", is_flag=True, help="Make warnings errors.")
@click.option("--github", is_flag=True, help="Print GitHub Actions annotations.")
@json_option
def command(
    files: tuple[str, ...],
    python: str | None,
    platform: str | None,
    driver: str | None,
    gpus: tuple[str, ...],
    resolve: bool,
    strict: bool,
    github: bool,
    as_json: bool,
) -> int:
    """Audit environment FILES, offline. Files given together are one environment.

    It reads environment.yml, requirements and constraints files, pyproject.toml, Dockerfiles,
    explicit files, conda-lock.yml, uv.lock, poetry.lock, pixi.lock, pylock.toml, cudalock.lock, and
    the output of pip freeze, pip list, conda list and PyTorch's collect_env. - is standard input.
    """
    from cudalock.check.flow import check_files

    if github and as_json:
        raise click.UsageError("--github and --json both write to standard output; give one.")
    try:
        findings = check_files(
            files,
            python=python,
            platform=platform,
            driver=driver,
            gpus=gpus,
            strict=strict,
            resolve=resolve,
        )
    except BadInput as error:
        annotate(error.findings if github else ())
        raise
    annotate(findings if github else ())
    report(findings, as_json=as_json)
    counts = Counter(finding.severity for finding in findings)
    if not as_json:
        errors, warnings = counts["error"], counts["warning"]
        click.echo(
            f"{errors} error{'s' * (errors != 1)}, {warnings} warning{'s' * (warnings != 1)}"
        )
    return exit_status(findings)
