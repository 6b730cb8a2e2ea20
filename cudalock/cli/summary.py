"""This module prints what a resolve has written."""

import logging
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cudalock.cli import news
from cudalock.cli.defaults import usual_lock
from cudalock.cli.output import print_table, report, say
from cudalock.findings import Code
from cudalock.lockfile import THE_SPEC, Environment
from cudalock.lockfile.proofs import Proof
from cudalock.lockfile.queries import label_of
from cudalock.model import megabytes

if TYPE_CHECKING:
    from cudalock.project.resolution import Resolution
    from cudalock.rules.linkage import Coverage

_MOST_CHANGES = 20
_USUAL_SPECS = ("spec.toml", "pyproject.toml")


def report_resolution(done: "Resolution", spec: Path, *, as_json: bool, **more: Any) -> None:
    from cudalock.formats.write.shell import install_commands

    installs = [(e, install_commands(e, done.folder)) for e in done.lock.environments]
    summaries = [
        _summary(e, lines) | {"link-check": done.link_checks[e.name]} for e, lines in installs
    ]
    about = {"folder": str(done.folder), "environments": summaries, "changes": done.changes}
    if as_json:
        report(done.findings, as_json=True, **about, **more)
        return
    is_verbose = logging.getLogger("cudalock").isEnabledFor(logging.DEBUG)
    environments = done.lock.environments
    report(news.findings(done, is_verbose=is_verbose), as_json=False)
    known = {each.name for each in done.earlier.environments} if done.earlier else set()
    for environment in environments:
        if is_verbose or environment.name not in known:
            _print_packages(environment, done.link_checks[environment.name], is_verbose=is_verbose)
            _print_machines(environment, is_glibc_assumed=environment.name in done.assumed_glibc)
    _print_changes(done, is_verbose=is_verbose)
    proofs = [(each.name, proof_in_words(each.proof)) for each in environments]
    for line in news.once_each(proofs, len(environments)):
        say(line)
    if not (done.wrote or is_verbose):
        say(f"Nothing changed: {done.folder} is up to date.")
        return
    words = ["cudalock", "install"]
    if done.folder != usual_lock():
        words.append(str(done.folder))
    if spec.is_file() and spec.name not in _USUAL_SPECS:
        words += ["--spec", str(spec)]
    result = f"Wrote {done.folder}." if done.wrote else f"{done.folder} is up to date."
    say(f"{result} To install it: {shlex.join(words)}")
    for environment, commands in installs if is_verbose or done.earlier is None else ():
        say(f"Or, without cudalock{f', for {environment.name}' if environment.name else ''}:")
        print_table([[line] for line in commands], "  ")


def _print_changes(done: "Resolution", *, is_verbose: bool) -> None:
    lines = news.changes(done, is_verbose=is_verbose)
    shown = lines if is_verbose else lines[:_MOST_CHANGES]
    for line in shown:
        say(line)
    if hidden := len(lines) - len(shown):
        say(f"And {hidden} more, which `cudalock diff` lists")


def proof_in_words(proof: Proof | None) -> str:
    if proof is None:
        return "Not proven: `cudalock prove` installs it and runs it."
    rest = f", and {proof.not_passed} not essential did not" if proof.not_passed else ""
    return f"Proven: {proof.passed} {'trial' if proof.passed == 1 else 'trials'} passed{rest}."


def _summary(environment: Environment, commands: list[str]) -> dict[str, Any]:
    return {
        "name": environment.name,
        "cuda": environment.cuda or None,
        "proven": environment.proof is not None,
        "support": environment.support,
        "components": environment.components,
        "conda": {package.name: package.version for package in environment.conda},
        "pypi": {package.name: package.version for package in environment.pypi},
        "download-bytes": environment.download_size,
        "install": commands,
    }


def _asked_for(environment: Environment) -> dict[str, str]:
    """A framework is named even where another package brings it."""
    askers = {THE_SPEC, *(package.name for package in environment.pypi if package.is_project)}
    frameworks = {check.framework for check in environment.framework_checks}
    return environment.frameworks | {
        label_of(package): package.version
        for package in environment.packages
        if package.name in frameworks or askers & set(package.needed_by)
        if package.name not in ("python", "pip", *environment.frameworks)
    }


def _print_packages(environment: Environment, check: "Coverage", *, is_verbose: bool) -> None:
    target, name = environment.target, f"[{environment.name}] " if environment.name else ""
    unread = [
        finding.package
        for finding in environment.findings
        if finding.code == Code.STUB_PACKAGE or finding.component == "binaries"
    ]
    cuda = f"CUDA {environment.cuda}" if environment.cuda else "No CUDA"
    if not environment.cuda and environment.extensions and environment.support:
        cuda = f"CUDA inside {', '.join(environment.extensions)}"
    elif not environment.cuda and (unread or environment.extensions):
        cuda = "No shared CUDA libraries"
    say(f"{name}{cuda}, Python {target.python}, {target.platform}")
    print_table(list(_asked_for(environment).items()), "  ")
    if is_verbose and environment.components:
        rows = [
            (
                c.title,
                c.version or "?",
                f"{'conda ' * (c.ecosystem == 'conda')}{c.provider}",
                c.note,
            )
            for c in environment.components
        ]
        print_table([("component", "version", "provider"), *rows], "  ")
    at_least = "" if all(package.size for package in environment.packages) else "at least "
    size = megabytes(environment.download_size)
    say(f"{len(environment.packages)} packages, {at_least}{size} to download.")
    if environment.cuda and not target.is_linux:
        say("Symbols were not checked: link checks are for Linux.")
    elif environment.cuda and is_verbose:
        say(f"Checked {check.symbols} symbols in {check.libraries} libraries.")
    if unchecked := [*check.unchecked, *unread] if target.is_linux else unread:
        say(f"Not checked: {', '.join(dict.fromkeys(unchecked))}.")


def _print_machines(environment: Environment, *, is_glibc_assumed: bool) -> None:
    target, support = environment.target, environment.support
    needs = [f"driver {support.oldest_driver or '(not known)'} or later"] if support else []
    if target.is_linux:
        needs.append(f"glibc {target.glibc} or later{' (assumed)' if is_glibc_assumed else ''}")
    if needs:
        say(f"Needs {' and '.join(needs)}.")
    if support:
        by_ptx = f"; by PTX {', '.join(support.gpus_by_ptx)}" if support.gpus_by_ptx else ""
        say(f"Compute capabilities: {', '.join(support.gpus)}{by_ptx}.")
        if support.gpus_in_part:
            say(f"  Also {', '.join(support.gpus_in_part)}, for which not every compiler works.")
        if support.gpus_unchecked_for:
            say(f"  Not known, and maybe fewer, for {', '.join(support.gpus_unchecked_for)}.")
