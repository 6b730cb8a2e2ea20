"""These checks end an install: the real loader's, by import, and then `doctor`'s."""

import os
import subprocess
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from cudalock.doctor.launching import run_python
from cudalock.findings import Code, Finding, error, note, phrase
from cudalock.formats.write import import_script
from cudalock.formats.write.import_checks import framework_statements
from cudalock.host import Host
from cudalock.install.layout import Layout
from cudalock.lockfile import Environment
from cudalock.lockfile.plan import CheckImports
from cudalock.run.flow import launch

# Each may hold a framework in memory.
_MOST_AT_ONCE = 4


@dataclass
class Checked:
    imported: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def run_checks(
    layout: Layout,
    environment: Environment,
    step: CheckImports,
    host: Host,
    progress: Callable[[str], None],
) -> Checked:
    """Import what was asked for in a Python that is started as `run` starts it, and audit it."""
    variables = launch(layout.prefix, [str(layout.python)]).variables
    commands = {name: ["-c", code] for name, code in framework_statements(step).items()}
    script = Path(import_script.__file__).read_text("utf-8")
    for name, first in step.distributions:
        commands.setdefault(name, ["-c", script, "--one", f"{name}:{first}"])

    def attempt(name: str) -> subprocess.CompletedProcess[str] | None:
        progress(f"Importing {name}")
        return run_python(layout.python, commands[name], variables)

    checked = Checked()
    with ThreadPoolExecutor(min(_MOST_AT_ONCE, os.cpu_count() or 1)) as pool:
        for name, done in zip(commands, pool.map(attempt, commands), strict=True):
            if done is None:
                checked.findings.append(note(Code.UNCHECKED, "import-hangs", package=name))
            elif done.returncode == 0:
                checked.imported.append(name)
            elif done.returncode != import_script.NOTHING_TO_IMPORT:
                checked.findings.append(_failure(name, done, host))
    progress("Checking how the libraries load")
    # What does not import cannot launch a kernel either.
    has_imported = not any(finding.severity == "error" for finding in checked.findings)
    checked.findings += _diagnosis(layout, environment, host, variables, launches=has_imported)
    return checked


def _failure(name: str, done: subprocess.CompletedProcess[str], host: Host) -> Finding:
    from cudalock.explain.flow import explain

    if not host.driver and import_script.needs_a_gpu(done.stderr):
        return note(Code.UNCHECKED, "import-needs-driver", package=name)
    why = import_script.last_error(done.stderr)[:300] or f"exit status {done.returncode}"
    causes = [each for each in explain(done.stderr).findings if each.severity == "note"]
    advice = [text for cause in causes[:1] for text in (cause.message, cause.fix)]
    if not any("cudalock prove" in text for text in advice):
        advice.append(phrase("try-prove"))
    return error(Code.IMPORT_FAILED, "after-install", package=name, why=why, fix="\n".join(advice))


def _diagnosis(
    layout: Layout,
    environment: Environment,
    host: Host,
    variables: Mapping[str, str],
    *,
    launches: bool,
) -> list[Finding]:
    """Return `doctor`'s errors and warnings. It `launches` kernels if this host has a GPU."""
    from cudalock.doctor.flow import doctor
    from cudalock.rules.policy import Policy

    if not (environment.target.is_linux and environment.support):
        return []
    found = doctor(layout.prefix, variables=variables, host=host, launch=launches).findings
    applied = Policy.of_inputs(environment.inputs).applied(found)
    return [finding for finding in applied if finding.severity != "note"]
