"""This module renders env.sh, and the commands that install an environment."""

import shlex
from pathlib import PurePath
from posixpath import basename

from cudalock.formats.write import pip_files
from cudalock.lockfile import LINKS_FOLDER, PREFIX, Environment, Variable
from cudalock.lockfile.names import HOME_FOLDER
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
from cudalock.model import numbers, series_of

SCRIPT = "env.sh"


def value_of(variable: Variable, prefix: str) -> str:
    """Return the variable's value for use inside double quotes, in a shell or a Dockerfile."""
    own = variable.separator.join(variable.values).replace(PREFIX, prefix)
    # An empty element of a path would mean the current folder.
    rest = f"${{{variable.name}:+{variable.separator}${variable.name}}}"
    return own + rest if variable.separator else own


def link_commands(step: LinkLibraries, prefix: str) -> list[str]:
    """Return commands that make the links which are missing. `prefix` is already quoted."""
    commands = [_link_command(step, prefix)] if step.patterns else []
    if step.unversioned:
        name = f'n=${{f##*/}}; link="{LINKS_FOLDER}/${{n%%.so*}}.so"'
        make = f'{{ mkdir -p {LINKS_FOLDER} && ln -sf "../../../$f" "$link"; }}'
        loop = f'{name}; [ -e "$link" ] || [ ! -e "$f" ] || {make}'
        patterns = " ".join(step.unversioned)
        commands.append(_in_prefix(f"for f in {patterns}; do {loop}; done", prefix))
    return commands + home_commands(step, prefix)


def home_commands(step: LinkLibraries, prefix: str) -> list[str]:
    """Return commands that give the wheels' nvcc the layout of a toolkit, unless it has that."""
    if not step.nvcc_folder:
        return []
    tools, stub = shlex.quote(step.nvcc_folder), f"{HOME_FOLDER}/stubs/libcuda.so"
    parts = f"for p in bin include nvvm; do ln -sfn ../../../{tools}/$p {HOME_FOLDER}/$p; done"
    home = f"mkdir -p {HOME_FOLDER}/stubs && ln -sfn ../lib {HOME_FOLDER}/lib64 && {parts}"
    # No wheel has the stub that -lcuda needs where the driver is absent or off the linker's path.
    names = f'grep -ohw "cu[A-Z][A-Za-z0-9_]*" {tools}/include/cuda.h | sort -u'
    compile_it = f"cc -shared -fPIC -Wl,-soname,libcuda.so.1 -o {stub} -x c -"
    make_stub = f'{names} | sed "s/.*/void &(void) {{}}/" | {compile_it}'
    lacks_tools = f"[ ! -e {tools}/include/cuda.h ] || ! command -v cc >/dev/null"
    return [
        _in_prefix(f"[ -e {HOME_FOLDER}/bin/nvcc ] || {{ {home}; }}", prefix),
        _in_prefix(f"[ -e {stub} ] || {lacks_tools} || {make_stub}", prefix),
    ]


def _in_prefix(script: str, prefix: str) -> str:
    """A shell of its own leaves the user's folder and variables alone, whatever their shell is."""
    whole = f'cd "$0" || exit; {script}'
    return f"sh -c {shlex.quote(whole)} {prefix}"


def _link_command(step: LinkLibraries, prefix: str) -> str:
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
            *(line for step in steps for line in link_commands(step, '"$cudalock_prefix"')),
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
        *_arch_override(environment),
        *(["PIP_NO_DEPS=1"] if _has_gaps(environment) and environment.pypi else []),
    ]


def _arch_override(environment: Environment) -> list[str]:
    """Give conda's `__cuda_arch` for a host with no GPU, if a package asks for it."""
    depends = (text for package in environment.conda for text in package.depends)
    gpus = environment.target.gpus
    if not gpus and environment.support:
        gpus = (*environment.support.gpus, *environment.support.gpus_by_ptx)
    if gpus and any(text.startswith("__cuda_arch") for text in depends):
        return [f"CONDA_OVERRIDE_CUDA_ARCH={series_of(min(gpus, key=numbers))}"]
    return []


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
