"""This module renders env.sh, and the commands that install an environment."""

import shlex
from pathlib import PurePath

from cudalock.formats.write import pip_files, selection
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
        *(["PIP_NO_DEPS=1"] if _has_gaps(environment) and environment.pypi else []),
    ]


def _has_gaps(environment: Environment) -> bool:
    """Say whether a requirements file lacks something that its packages declare."""
    is_local = any(package.path for package in environment.pypi)
    return environment.no_deps or is_local or bool(selection.builds(environment))


def install_commands(environment: Environment, folder: PurePath) -> list[str]:
    def path(name: str) -> str:
        return shlex.quote((folder / environment.name / name).as_posix())

    def pip(name: str) -> str:
        if name.startswith(pip_files.LOCAL_REQUIREMENTS.removesuffix(".txt")):
            # pip takes a path in a requirements file from the current folder.
            return f"(cd {path('')} && pip install --no-deps -r {name})"
        if name.startswith(pip_files.GIT_REQUIREMENTS.removesuffix(".txt")):
            return f"pip install --no-deps -r {path(name)}"
        options = "--no-deps " if _has_gaps(environment) else ""
        return f"pip install {options}--require-hashes -r {path(name)}"

    if environment.conda:
        create = f"micromamba create -n {environment.name or 'myenv'} -f {path('environment.yml')}"
        commands = [" ".join([*solver_settings(environment), create])]
    else:
        commands = [*map(pip, pip_files.requirements_files(environment))]
    if selection.needs_build_script(environment):
        commands.append(f"python {path(pip_files.BUILD_SCRIPT)}  # with the environment active")
    for group in selection.groups(environment):
        files = pip_files.requirements_files(environment, group)
        commands += [f"{pip(name)}  # for the group {group}" for name in files]
    if environment.variables:
        commands.append(f". {path(SCRIPT)}  # whenever you activate it")
    return commands
