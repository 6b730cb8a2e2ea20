"""These checks end an install: the real loader's, by import, and then `doctor`'s."""

import re
import subprocess
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from cudalock.findings import Code, Finding, error, note
from cudalock.host import Host
from cudalock.install.state import Layout, recorded_files
from cudalock.lockfile import THE_SPEC, Environment
from cudalock.manifests import link_names
from cudalock.manifests.catalog import Catalog
from cudalock.run.activation import activated

_SECONDS_FOR_AN_IMPORT = 600
_NOT_MODULES = ("tests", "test", "examples", "benchmarks", "docs", "nvidia")


def statements(catalog: Catalog, layout: Layout, environment: Environment) -> dict[str, str]:
    """Return an import for each framework, and for each compiled package that was asked for."""
    installed, found = layout.distributions(), {}
    absent = {p.name for p in environment.pypi if p.name not in installed}
    for statement in environment.import_checks:
        if (module := statement.split()[1].rstrip(";")) not in absent:
            found[module] = statement
    # An extension may count on its framework having been imported.
    first = [
        f"import {h.framework}" for h in link_names.conventions().hosts[:1] if h.framework in found
    ]
    askers = {THE_SPEC, *(package.name for package in environment.pypi if package.is_project)}
    for package in environment.pypi:
        is_asked = askers & set(package.needed_by) or not package.file.endswith(".whl")
        if is_asked and package.name in installed and not catalog.framework_with_part(package.name):
            needs_first = package.name in environment.extensions or not package.file.endswith(
                ".whl"
            )
            if modules := _compiled_modules(installed[package.name]):
                imports = (f"import {module}" for module in modules)
                found[package.name] = "; ".join((*first * needs_first, *imports))
    return found


def _compiled_modules(info: Path) -> list[str]:
    paths = recorded_files(info)
    if not any(re.search(r"\.(so|pyd)(\.\d+)*$", path) for path in paths):
        return []
    tops = (re.fullmatch(r"(\w+)(/__init__\.py|(\.[\w-]+)?\.(so|pyd))", path) for path in paths)
    names = {top[1] for top in tops if top and not re.match(r"_|lib|\d", top[1])}
    return sorted(name for name in names if name not in _NOT_MODULES and "mypyc" not in name)


def imports(
    layout: Layout, checks: Mapping[str, str], host: Host, progress: Callable[[str], None]
) -> Iterator[tuple[str, Finding | None]]:
    """Yield each name, with a finding unless it imported. Each has a process of its own."""
    variables = activated(layout.prefix)
    for name, statement in checks.items():
        progress(f"Importing {name}")
        # Neither the current folder nor PYTHONPATH may stand in for what was installed.
        command = [str(layout.python), "-I", "-c", statement]
        try:
            done = subprocess.run(
                command,
                env=variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_SECONDS_FOR_AN_IMPORT,
            )
        except subprocess.TimeoutExpired:
            yield name, note(Code.UNCHECKED, "import-hangs", package=name)
            continue
        yield name, _failure(name, done, host) if done.returncode else None


def _failure(name: str, done: subprocess.CompletedProcess[str], host: Host) -> Finding:
    from cudalock.explain.flow import explain

    raised = re.findall(r"(?m)^[\w.]*(?:Error|Exception)\b.*", done.stderr)
    why = raised[-1][:300] if raised else f"exit status {done.returncode}"
    causes = [each for each in explain(done.stderr).findings if each.severity == "note"]
    if not host.driver and any(
        each.code in (Code.NO_DRIVER, Code.DRIVER_TOO_OLD) for each in causes
    ):
        return note(Code.UNCHECKED, "import-needs-driver", package=name)
    fix = "\n".join(text for each in causes[:1] for text in (each.message, each.fix))
    return error(Code.IMPORT_FAILED, "after-install", package=name, why=why, fix=fix)


def diagnosis(layout: Layout, environment: Environment, host: Host) -> list[Finding]:
    """Return `doctor`'s errors and warnings, for the environment as it is when activated."""
    from cudalock.doctor.flow import doctor
    from cudalock.rules.policy import Policy

    if not (environment.target.is_linux and environment.support):
        return []
    found = doctor(layout.prefix, variables=activated(layout.prefix), host=host).findings
    applied = Policy.of_inputs(environment.inputs).applied(found)
    return [finding for finding in applied if finding.severity != "note"]
