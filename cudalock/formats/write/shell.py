"""This module renders env.sh, and the commands that install an environment."""

import shlex
from pathlib import PurePath
from posixpath import basename

from cudalock.formats.write import pip_files
from cudalock.lockfile import LINKS_FOLDER, PREFIX, Environment, Variable
from cudalock.lockfile.plan import (
    InstallCommits,
    InstallFiles,
    InstallLocal,
    LinkLibraries,
    Plan,
    group_plan,
    groups_of,
    install_plan,
    whole_plan,
)
from cudalock.model import series_of

SCRIPT = "env.sh"


def value_of(variable: Variable, prefix: str) -> str:
    """Return the variable's value for use inside double quotes, in a shell or a Dockerfile."""
    own = variable.separator.join(variable.values).replace(PREFIX, prefix)
    # An empty element of a path would mean the current folder.
    rest = f"${{{variable.name}:+{variable.separator}${variable.name}}}"
    return own + rest if variable.separator else own


def link_command(step: LinkLibraries, prefix: str) -> str:
    """Return a command that makes the links which are missing. `prefix` is already quoted."""
    folder = f"{prefix}/{LINKS_FOLDER}"
    names = " -o ".join(f"-name {shlex.quote(basename(pattern))}" for pattern in step.patterns)
    link = '[ -e "$0/${1##*/}" ] || { mkdir -p "$0" && ln -sf "../../../lib/${1##*/}" "$0"; }'
    return f"find {prefix}/lib -maxdepth 1 \\( {names} \\) -exec sh -c '{link}' {folder} {{}} \\;"


def script(environment: Environment) -> str | None:
    if not environment.variables:
        return None
    exports = (
        f'export {v.name}="{value_of(v, "$cudalock_prefix")}"' for v in environment.variables
    )
    steps = install_plan(environment).steps_of(LinkLibraries)
    return pip_files.lines(
        (
            "# Source this with the environment active, so that the frameworks find its CUDA.",
            "cudalock_prefix=$(python -c 'import sys; print(sys.prefix)')",
            *(link_command(step, '"$cudalock_prefix"') for step in steps),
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
    return environment.no_deps or is_local or bool(whole_plan(environment).compiled)


def install_commands(environment: Environment, folder: PurePath) -> list[str]:
    """Return the commands that install the environment, and then each group, without cudalock."""
    home, plan = folder / environment.name, install_plan(environment)
    if plan.conda:
        # environment.yml holds the Python packages too.
        file = _quoted(home / "environment.yml")
        create = f"micromamba create -n {environment.name or 'myenv'} -f {file}"
        commands = [" ".join([*solver_settings(environment), create])]
    else:
        commands = _pip_commands(environment, plan, home, "")
    build = f"python {_quoted(home / pip_files.BUILD_SCRIPT)}"
    if plan.needs_build_script:
        commands.append(f"{build}  # with the environment active")
    for group in groups_of(environment):
        added = group_plan(environment, group)
        own = _pip_commands(environment, added, home, group)
        if added.needs_build_script:
            own.append(f"{build} --group {shlex.quote(group)}")
        commands += [f"{command}  # for the group {group}" for command in own]
    if environment.variables:
        commands.append(f". {_quoted(home / SCRIPT)}  # whenever you activate it")
    return commands


def _pip_commands(environment: Environment, plan: Plan, home: PurePath, group: str) -> list[str]:
    commands = []
    for step in plan.steps:
        if isinstance(step, InstallFiles):
            file = _quoted(home / pip_files.group_file(pip_files.REQUIREMENTS, group))
            options = "--no-deps " if _has_gaps(environment) else ""
            commands.append(f"pip install {options}--require-hashes -r {file}")
        elif isinstance(step, InstallCommits):
            file = _quoted(home / pip_files.group_file(pip_files.GIT_REQUIREMENTS, group))
            commands.append(f"pip install --no-deps -r {file}")
        elif isinstance(step, InstallLocal):
            # pip takes a path in a requirements file from the current folder.
            name = pip_files.group_file(pip_files.LOCAL_REQUIREMENTS, group)
            commands.append(f"(cd {_quoted(home)} && pip install --no-deps -r {name})")
    return commands


def _quoted(path: PurePath) -> str:
    return shlex.quote(path.as_posix())
