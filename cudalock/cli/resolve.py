"""This module is the command `cudalock resolve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cudalock.cli.output import json_option, print_table, progress, report, say
from cudalock.lockfile import Environment
from cudalock.model import DEFAULT_BUDGET_SECONDS, megabytes

if TYPE_CHECKING:
    from cudalock.rules.links import Coverage


@click.command("resolve", epilog="Example: cudalock resolve spec.toml --upgrade-package torch")
@click.argument("spec", default=".", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    "folder",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Default: lock/ beside the spec.",
)
@click.option("--check", is_flag=True, help="Write nothing; exit 1 if the lock is stale or edited.")
@click.option("-U", "--upgrade", is_flag=True, help="Ignore the earlier lock's pins.")
@click.option(
    "-P",
    "--upgrade-package",
    "upgraded",
    metavar="NAME",
    multiple=True,
    help="Let this package move.",
)
@click.option("--offline", is_flag=True, help="Use only the cache.")
@click.option(
    "--no-read-binaries",
    "skips_binaries",
    is_flag=True,
    help="Do not download packages to read their binaries; name them as unchecked.",
)
@click.option("--strict", is_flag=True, help="Exit 1, writing nothing, if there is a warning.")
@click.option(
    "--budget",
    metavar="SECONDS",
    type=click.FloatRange(min=0, min_open=True),
    default=DEFAULT_BUDGET_SECONDS,
    show_default=True,
    help="Give up on an environment after this long.",
)
@json_option
def command(
    spec: Path,
    folder: Path | None,
    check: bool,
    upgrade: bool,
    upgraded: tuple[str, ...],
    offline: bool,
    skips_binaries: bool,
    strict: bool,
    budget: float,
    as_json: bool,
) -> int:
    """Write the lock for SPEC (default: spec.toml, else [tool.cudalock] in pyproject.toml)."""
    if check:
        if upgrade or upgraded:
            raise click.UsageError("--check changes nothing, so it cannot upgrade")
        return _check(spec, folder, as_json=as_json)
    from cudalock.formats.write.shell import install_commands
    from cudalock.resolve.flow import resolve

    with progress() as show:
        done = resolve(
            spec,
            folder,
            upgrade=upgrade,
            upgrade_packages=upgraded,
            offline=offline,
            strict=strict,
            budget=budget,
            progress=show,
            read_binaries=not skips_binaries,
        )
    installs = [(e, install_commands(e, done.folder)) for e in done.lock.environments]
    summaries = [
        _summary(e, lines) | {"link-check": done.link_checks[e.name]} for e, lines in installs
    ]
    about = {"folder": str(done.folder), "environments": summaries, "changes": done.changes}
    report(done.findings, as_json=as_json, **about)
    if not as_json:
        for environment, commands in installs:
            _print_environment(environment, is_glibc_assumed=environment.name in done.assumed_glibc)
            if environment.cuda:
                say(_link_line(environment, done.link_checks[environment.name]))
            say(f"Wrote {done.folder / environment.name}. To install it:")
            print_table([[line] for line in commands], "  ")
        if done.changes:
            say("Changed:")
        for change in done.changes:
            say(f"  {change}")
    return 0


def _check(spec: Path, folder: Path | None, *, as_json: bool) -> int:
    from cudalock.resolve.staleness import check

    findings = check(spec, folder)
    report(findings, as_json=as_json)
    if not (findings or as_json):
        say("The lock is up to date.")
    return 1 if findings else 0


def _summary(environment: Environment, commands: list[str]) -> dict[str, Any]:
    return {
        "name": environment.name,
        "cuda": environment.cuda or None,
        "support": environment.support,
        "components": environment.components,
        "conda": {package.name: package.version for package in environment.conda},
        "pypi": {package.name: package.version for package in environment.pypi},
        "download-bytes": environment.download_size,
        "install": commands,
    }


def _link_line(environment: Environment, check: "Coverage") -> str:
    if not environment.target.is_linux:
        return "Symbols were not checked: link checks are for Linux."
    line = f"Checked {check.symbols} symbols in {check.libraries} libraries."
    if check.unchecked:
        line += f" Not checked: {', '.join(check.unchecked)}; `cudalock verify` reads those."
    return line


def _print_environment(environment: Environment, *, is_glibc_assumed: bool) -> None:
    target, support = environment.target, environment.support
    name = f"[{environment.name}] " if environment.name else ""
    cuda = f"CUDA {environment.cuda}" if environment.cuda else "No CUDA"
    say(f"{name}{cuda}, Python {target.python}, {target.platform}")
    rows = [
        (
            c.title,
            c.version or "?",
            f"{'conda ' if c.ecosystem == 'conda' else ''}{c.provider}",
            c.note,
        )
        for c in environment.components
    ]
    if rows:
        print_table([("component", "version", "provider"), *rows], "  ")
    if environment.frameworks:
        say("Frameworks: " + ", ".join(f"{n} {v}" for n, v in environment.frameworks.items()))
    if support:
        by_ptx = f"; by PTX {', '.join(support.gpus_by_ptx)}" if support.gpus_by_ptx else ""
        say(f"Needs driver {support.oldest_driver or '(not known)'} or later.")
        say(f"Compute capabilities: {', '.join(support.gpus)}{by_ptx}.")
        if support.gpus_unchecked_for:
            say(f"  Not known, and maybe fewer, for {', '.join(support.gpus_unchecked_for)}.")
    if target.is_linux:
        say(f"For glibc {target.glibc} or later{' (assumed)' if is_glibc_assumed else ''}.")
    at_least = "" if all(package.size for package in environment.packages) else "at least "
    size = megabytes(environment.download_size)
    say(f"{len(environment.packages)} packages, {at_least}{size} to download.")
