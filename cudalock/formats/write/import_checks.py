"""This module renders the checks that a lock's frameworks and requested packages import."""

import shlex
from importlib.resources import files

from cudalock.lockfile import Environment
from cudalock.lockfile.plan import CheckImports, install_plan
from cudalock.manifests.catalog import Catalog

SCRIPT = "layer-imports.py"


def framework_statements(step: CheckImports) -> dict[str, str]:
    """Return, by module, Python code that fails unless the framework is the right build."""
    frameworks, statements = Catalog().frameworks if step.frameworks else {}, {}
    for check in step.frameworks:
        # The lock may come from a release that knows more frameworks.
        framework = frameworks.get(check.framework)
        if framework is None:
            continue
        statement = f"import {framework.module}"
        if check.is_cuda_build and framework.is_cuda_build:
            statement += f"; assert {framework.is_cuda_build}"
        statements[framework.module] = statement
    return statements


def script(environment: Environment) -> str | None:
    (step,) = install_plan(environment).steps_of(CheckImports)
    if not (environment.target.is_linux and step.distributions):
        return None
    return files(__package__).joinpath("import_script.py").read_text("utf-8")


def commands(step: CheckImports, folder: str) -> list[str]:
    """Return the shell commands of the check, given the folder that holds its script."""
    lines = [f'python -c "{statement}"' for statement in framework_statements(step).values()]
    requests = [f"{name}:{first}" if first else name for name, first in step.distributions]
    if requests:
        lines.append(shlex.join(["python", f"{folder}/{SCRIPT}", *requests]))
    return lines
