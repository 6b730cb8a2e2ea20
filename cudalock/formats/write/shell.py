"""This module renders env.sh, and the commands that install an environment."""

import shlex
from pathlib import PurePath

from cudalock.formats.write import pip_files
from cudalock.lockfile import PREFIX, Environment, Variable
from cudalock.model import series_of

SCRIPT = "env.sh"


def value_of(variable: Variable, prefix: str) -> str:
    """Return the variable's value for use inside double quotes, in a shell or a Dockerfile."""
    own = variable.separator.join(variable.values).replace(PREFIX, prefix)
    # An empty element of a path would mean the current folder.
    rest = f"${{{variable.name}:+{variable.separator}${variable.name}}}"
    return own + rest if variable.separator else own


def script(environment: Environment) -> str | None:
    if not environment.variables:
        return None
    exports = (
        f'export {v.name}="{value_of(v, "$cudalock_prefix")}"' for v in environment.variables
    )
    return pip_files.lines(
        (
            "# Source this with the environment active, so that the frameworks find its CUDA.",
            "cudalock_prefix=$(python -c 'import sys; print(sys.prefix)')",
            *exports,
            "unset cudalock_prefix",
        )
    )


def solver_settings(environment: Environment) -> list[str]:
    """List the variables without which environment.yml fails to install, or strays."""
    depends = (text for package in environment.conda for text in package.depends)
    needs_gpu = environment.cuda and any(text.startswith("__cuda") for text in depends)
    return [
        *([f"CONDA_OVERRIDE_CUDA={series_of(environment.cuda)}"] if needs_gpu else []),
        *(["PIP_NO_DEPS=1"] if environment.no_deps and environment.pypi else []),
    ]


def install_commands(environment: Environment, folder: PurePath) -> list[str]:
    def path(name: str) -> str:
        return shlex.quote((folder / environment.name / name).as_posix())

    if environment.conda:
        create = f"micromamba create -n {environment.name or 'myenv'} -f {path('environment.yml')}"
        commands = [" ".join([*solver_settings(environment), create])]
    else:
        options = "--no-deps " if environment.no_deps else ""
        commands = [f"pip install {options}--require-hashes -r {path(pip_files.REQUIREMENTS)}"]
        if pip_files.git_requirements(environment):
            commands.append(f"pip install --no-deps -r {path(pip_files.GIT_REQUIREMENTS)}")
    if environment.variables:
        commands.append(f". {path(SCRIPT)}  # whenever you activate it")
    return commands
