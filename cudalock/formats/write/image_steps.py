"""These are the steps that install a lock in an image, whichever tool builds it."""

import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from cudalock import lockfile
from cudalock.formats.write import conda_files, import_checks, pip_files, shell
from cudalock.indexes.pypi.interpreter import is_free_threaded
from cudalock.lockfile import LOCK_NAME, CondaPackage, Environment, Lock, PypiPackage, Variable
from cudalock.lockfile.plan import (
    CheckImports,
    InstallCommits,
    InstallFiles,
    InstallLocal,
    LinkLibraries,
    install_plan,
)
from cudalock.model import numbers, series_of

PREFIX = "/opt/env"
# This runs a command with conda's activation scripts applied.
ACTIVATOR = "/usr/local/bin/activated"
# Apptainer shows the host's /tmp to a build, so no step may work there.
SCRATCH = "/opt/scratch"
_MAMBA = f"{SCRATCH}/mamba"
_CONDA_BASE = "debian:13-slim"
_CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
_CONDA_STACK, _CONDA_REST = "layer-conda-stack.txt", "layer-conda-rest.txt"
_PIP_STACK, _PIP_REST = "layer-pip-stack.txt", "layer-pip-rest.txt"
_OWN_LOCK = "layer-lock.toml"
# Every Debian and Ubuntu image has perl, and few have envsubst.
_EXPAND = r"perl -pe 's/\$\{(\w+)\}/$ENV{$1}/g'"
# Installers record where each package came from, secrets included. This leaves only the host.
_FORGET_ADDRESSES = (
    rf"find {PREFIX} -type f \( -name direct_url.json -o -path '*/conda-meta/*' \)"
    r""" -exec perl -pi -e 's{(\w+://)(?:[^/"\s]*@)?([^/"\s]*)[^"\s]*}{$1$2}g' {} +"""
)
# Docker mounts a cache here, so that a changed layer downloads only the wheels that are new.
PIP_CACHE = f"{SCRATCH}/.cache/pip"
_PIP = f"python -m pip install --cache-dir {PIP_CACHE} --no-deps"


@dataclass(frozen=True)
class ImageStep:
    commands: tuple[str, ...]
    # These files of the lock's folder are in /lock while it runs.
    files: tuple[str, ...] = ()
    # It may need a .netrc for "conda", and pip's settings too for "pip".
    fetches: str = ""
    # These variables stand for secrets in its addresses.
    variables: tuple[str, ...] = ()
    # Each of these local packages is at `source_path` while it runs.
    sources: tuple[PypiPackage, ...] = ()
    comment: str = ""
    # It has a script in single quotes, whose variables hadolint would take for a mistake.
    quotes_a_script: bool = False


def _conda_layer(environment: Environment, *, in_stack: bool) -> str | None:
    packages = [package for package in environment.conda if package.in_stack == in_stack]
    applies = packages and environment.target.is_linux
    return conda_files.explicit_list(environment, packages) if applies else None


def _pip_stack(environment: Environment) -> str | None:
    packages = [package for package in install_plan(environment).pypi if package.in_stack]
    applies = packages and environment.target.is_linux
    return pip_files.hashed(environment, packages) if applies else None


def _pip_rest(environment: Environment) -> str | None:
    """List the wheels outside the stack, where requirements.txt will not do.

    pip fetches a requirement with a URL again even if it is installed.
    """
    packages = install_plan(environment).pypi
    if not (_pip_stack(environment) and any(p.in_stack and p.by_url for p in packages)):
        return None
    return pip_files.hashed(environment, [p for p in packages if not p.in_stack])


def _own_lock(environment: Environment) -> str | None:
    """The lock of a named environment is a folder up, where an image's build cannot reach."""
    if not (environment.name and environment.target.is_linux):
        return None
    return lockfile.dumps(Lock(lockfile.FORMAT, (environment,))).removeprefix(lockfile.HEADER)


LAYER_FILES: dict[str, Callable[[Environment], str | None]] = {
    _CONDA_STACK: lambda environment: _conda_layer(environment, in_stack=True),
    _CONDA_REST: lambda environment: _conda_layer(environment, in_stack=False),
    _PIP_STACK: _pip_stack,
    _PIP_REST: _pip_rest,
    _OWN_LOCK: _own_lock,
}


def lock_file(environment: Environment) -> str:
    return _OWN_LOCK if environment.name else LOCK_NAME


def uses_conda(environment: Environment) -> bool:
    """Docker's Python images have no free-threaded build, so conda-forge supplies that one."""
    return bool(environment.conda) or is_free_threaded(environment.target.python)


def base_image(environment: Environment) -> str:
    default = _CONDA_BASE if uses_conda(environment) else f"python:{environment.target.python}-slim"
    return environment.base_image or default


def source_path(package: PypiPackage) -> str:
    return f"/src/{package.name}" + (f"/{package.file}" if package.sha256 else "")


def _variables(packages: list[CondaPackage | PypiPackage | None]) -> tuple[str, ...]:
    return tuple(pip_files.variables_in(package.url for package in packages if package))


def system_tools(environment: Environment) -> ImageStep:
    python = f"python{series_of(environment.target.python)}"
    # Each test has the Debian packages that make it pass.
    tools = {f"ls {_CA_BUNDLE}": "ca-certificates"}
    if environment.installer:
        tools |= {"command -v curl": "curl", "command -v bzip2": "bzip2"}
    if not uses_conda(environment):
        tools[f"{python} -c 'import ensurepip'"] = f"{python}-venv {python}-dev"
    if environment.needs_c_compiler:
        tools["command -v g++"] = "g++"
    if any(package.is_git for package in environment.pypi):
        tools["command -v git"] = "git"
    tools |= {f"dpkg -s {name}": name for name in environment.system_packages}
    checks = (
        f'{{ {test} >/dev/null 2>&1 || set -- "$@" {names}; }}' for test, names in tools.items()
    )
    install = (
        'if [ "$#" -gt 0 ]; then apt-get update && DEBIAN_FRONTEND=noninteractive'
        ' apt-get install -y --no-install-recommends "$@" && rm -rf /var/lib/apt/lists/*; fi'
    )
    return ImageStep((*checks, install), comment="System packages that the base lacks.")


def micromamba(installer: CondaPackage) -> ImageStep:
    archive, variables = f"{SCRATCH}/micromamba.tar.bz2", _variables([installer])
    # A URL in a lock holds no quote, backtick or $ besides those of its variables.
    url = f'"{installer.url}"' if variables else shlex.quote(installer.url)
    commands = (
        f"mkdir -p {SCRATCH}",
        f"curl -fsSL --netrc-optional -o {archive} {url}",
        f"echo '{installer.sha256}  {archive}' > {archive}.sha256",
        f"sha256sum -c {archive}.sha256",
        f"tar -xjf {archive} -C /usr/local bin/micromamba",
        f"rm {archive} {archive}.sha256",
    )
    return ImageStep(commands, fetches="conda", variables=variables)


def empty_environment(environment: Environment) -> Iterator[ImageStep]:
    """A lock with conda packages makes its own prefix."""
    python = environment.target.python
    if not uses_conda(environment):
        yield ImageStep((f"python{series_of(python)} -m venv {PREFIX}",))
    elif not environment.conda:
        channels = (f"-c {shlex.quote(name)}" for name in environment.channels if "$" not in name)
        specs = " ".join((*channels, *conda_files.python_specs(python), "pip"))
        create = f"micromamba create -y -r {_MAMBA} -p {PREFIX} {specs}"
        yield ImageStep((create, f"rm -rf {_MAMBA}"), fetches="conda")


def early_variables(environment: Environment) -> dict[str, str]:
    """conda's pip trusts only its own authorities, and not those that a base image adds."""
    trust = {"PIP_CERT": _CA_BUNDLE} if uses_conda(environment) else {}
    return {"PATH": f"{PREFIX}/bin:$PATH", **trust}


def _conda_step(environment: Environment, verb: str, name: str) -> ImageStep:
    variables = _variables([*environment.conda])
    listing = f"{_MAMBA}/explicit.txt" if variables else f"/lock/{name}"
    commands = [f"micromamba {verb} -y -r {_MAMBA} -p {PREFIX} -f {listing}"]
    if variables:
        expand = f"{_EXPAND} /lock/{name} > {listing}"
        commands = [f"mkdir -p {_MAMBA}/pkgs", expand, *commands, _FORGET_ADDRESSES]
    return ImageStep((*commands, f"rm -rf {_MAMBA}"), (name,), "conda", variables)


def _pip_step(environment: Environment, name: str, *, has_hashes: bool = True) -> ImageStep:
    variables = tuple(pip_files.pip_variables(environment))
    commands = [f"{_PIP} {'--require-hashes ' if has_hashes else ''}-r /lock/{name}"]
    if variables:
        commands.append(_FORGET_ADDRESSES)
    return ImageStep(tuple(commands), (name,), "pip", variables)


def installs(environment: Environment) -> Iterator[ImageStep]:
    """Yield the plan's steps up to its builds. The CUDA stack is taken out of them to go first."""
    plan = install_plan(environment)
    if plan.conda:
        yield _conda_step(environment, "create", _CONDA_STACK)
    if _pip_stack(environment):
        yield _pip_step(environment, _PIP_STACK)
    if _conda_layer(environment, in_stack=False):
        yield _conda_step(environment, "install", _CONDA_REST)
    for step in plan.steps:
        if isinstance(step, InstallFiles) and not all(p.in_stack for p in step.packages):
            name = _PIP_REST if _pip_rest(environment) else pip_files.REQUIREMENTS
            yield _pip_step(environment, name)
        elif isinstance(step, InstallCommits):
            yield _pip_step(environment, pip_files.GIT_REQUIREMENTS, has_hashes=False)
        elif isinstance(step, InstallLocal):
            # The project's own code changes too often for a layer that others build on.
            if local := tuple(package for package in step.packages if not package.is_project):
                command = f"{_PIP} {shlex.join(map(source_path, local))}"
                yield ImageStep((command,), fetches="pip", sources=local)
        elif isinstance(step, LinkLibraries):
            yield ImageStep(tuple(shell.link_commands(step, PREFIX)), quotes_a_script=True)


def source_builds(environment: Environment, wheels: str) -> ImageStep | None:
    """Return the step that installs what it builds, and also leaves the wheels in a folder."""
    plan = install_plan(environment)
    if not plan.needs_build_script:
        return None
    local = tuple(package for package in plan.compiled if package.path)
    command = ["python", f"/lock/{pip_files.BUILD_SCRIPT}", "--wheels", wheels]
    for package in local:
        command += ["--source", f"{package.name}={source_path(package)}"]
    variables = sorted({*_variables([*environment.files]), *pip_files.pip_variables(environment)})
    commands = [f"mkdir -p {wheels}", shlex.join(command)]
    if variables:
        commands.append(_FORGET_ADDRESSES)
    return ImageStep(tuple(commands), (pip_files.BUILD_SCRIPT,), "pip", tuple(variables), local)


def activator() -> ImageStep:
    """Return the step that writes a program which does what `conda activate` does."""
    # Python reads the variables, and the script keeps them so that no command waits for that.
    exports = (
        "import glob, json, shlex; [print('export', shlex.quote(k + '=' + v))"
        f" for f in sorted(glob.glob('{PREFIX}/etc/conda/env_vars.d/*.json'))"
        " for k, v in json.load(open(f)).items()]"
    )
    scripts = f"{PREFIX}/etc/conda/activate.d/*.sh"
    script = f'for script in {scripts}; do [ ! -f "$script" ] || . "$script"; done'
    rest = shlex.join((script, 'exec "$@"'))
    commands = (
        f"echo '#!/bin/bash' > {ACTIVATOR}",
        f'python -c "{exports}" >> {ACTIVATOR}',
        rf"printf '%s\n' {rest} >> {ACTIVATOR}",
        f"chmod +x {ACTIVATOR}",
    )
    comment = "conda's compilers, among others, work only once activated."
    return ImageStep(commands, comment=comment, quotes_a_script=True)


def variables(environment: Environment) -> dict[str, str]:
    """Return values for use inside double quotes."""
    own = {variable.name: variable for variable in environment.variables}
    # GKE mounts the driver there, and sets no path to it.
    driver = {"PATH": ("bin",), "LD_LIBRARY_PATH": ("lib", "lib64")} if environment.support else {}
    for name, folders in driver.items():
        variable = own.get(name, Variable(name, (), ":"))
        added = (f"/usr/local/nvidia/{folder}" for folder in folders)
        own[name] = replace(variable, values=(*variable.values, *added))
    values = {name: shell.value_of(variable, PREFIX) for name, variable in own.items()}
    if environment.conda:
        values["CONDA_PREFIX"] = PREFIX
    values["PIP_CONSTRAINT"] = values["UV_CONSTRAINT"] = "/lock/constraints.txt"
    if environment.support:
        values["NVIDIA_VISIBLE_DEVICES"] = "all"
        capabilities = "compute", "utility", *environment.driver_capabilities
        values["NVIDIA_DRIVER_CAPABILITIES"] = ",".join(capabilities)
    if required := _driver_requirements(environment):
        values["NVIDIA_REQUIRE_CUDA"] = ",".join(required)
    return values


def _driver_requirements(environment: Environment) -> list[str]:
    required = []
    if environment.cuda:
        major = numbers(environment.cuda)[0]
        # From CUDA 11 on, any driver of the major runs the later series.
        oldest = f"{major}.0" if major >= 11 else series_of(environment.cuda)
        required.append(f"cuda>={oldest}")
    if environment.support and environment.support.oldest_driver:
        # NVIDIA's own images name only the branch, so that is the form that every runtime reads.
        required.append(f"driver>={numbers(environment.support.oldest_driver)[0]}")
    return required


def labels(environment: Environment) -> dict[str, str]:
    support = environment.support
    found = {
        "python": environment.target.python,
        "cuda": environment.cuda,
        "oldest-driver": support.oldest_driver if support else "",
        "gpus": " ".join(support.gpus) if support else "",
        **environment.frameworks,
        "lock": f"/lock/{LOCK_NAME}",
    }
    return {f"cudalock.{name}": value for name, value in found.items() if value}


def check(environment: Environment) -> ImageStep | None:
    """Return the step that fails the build unless all that was asked for imports."""
    (step,) = install_plan(environment).steps_of(CheckImports)
    commands = import_checks.commands(step, "/lock")
    if not commands:
        return None
    return ImageStep(tuple(commands), (import_checks.SCRIPT,) if step.distributions else ())
