"""This module renders a Dockerfile that installs the lock, with CUDA in layers of its own."""

import shlex
from collections.abc import Callable, Iterator

from cudalock.formats.write import conda_files, pip_files, shell
from cudalock.indexes.pypi.interpreter import is_free_threaded
from cudalock.lockfile import Environment
from cudalock.model import numbers, series_of

_PREFIX = "/opt/env"
_CONDA_BASE = "debian:13-slim"
_MICROMAMBA_IMAGE = "mambaorg/micromamba:2"
_NETRC = "--mount=type=secret,id=netrc,target=/root/.netrc"
_PIP_CONF = "--mount=type=secret,id=pip-conf,target=/root/.config/pip/pip.conf"
_CONDA_STACK, _CONDA_REST = "layer-conda-stack.txt", "layer-conda-rest.txt"
_PIP_STACK, _PIP_REST = "layer-pip-stack.txt", "layer-pip-rest.txt"
# Every Debian and Ubuntu image has perl, and few have envsubst.
_EXPAND = r"perl -pe 's/\$\{(\w+)\}/$ENV{$1}/g'"
# Installers record where each package came from, secrets included. This leaves only the host.
_FORGET_ADDRESSES = (
    rf"find {_PREFIX} -type f \( -name direct_url.json -o -path '*/conda-meta/*' \)"
    r""" -exec perl -pi -e 's{(\w+://)(?:[^/"\s]*@)?([^/"\s]*)[^"\s]*}{$1$2}g' {} +"""
)


def _conda_layer(environment: Environment, *, in_stack: bool) -> str | None:
    packages = [package for package in environment.conda if package.in_stack == in_stack]
    applies = packages and environment.target.is_linux
    return conda_files.explicit_list(environment, packages) if applies else None


def _pip_stack(environment: Environment) -> str | None:
    packages = [package for package in environment.pypi if package.in_stack]
    return (
        pip_files.hashed(environment, packages)
        if packages and environment.target.is_linux
        else None
    )


def _pip_rest(environment: Environment) -> str | None:
    """List the wheels outside the stack, where requirements.txt will not do.

    pip fetches a requirement with a URL again even if it is installed.
    """
    if not (_pip_stack(environment) and any(p.in_stack and p.by_url for p in environment.pypi)):
        return None
    return pip_files.hashed(environment, [p for p in environment.pypi if not p.in_stack])


LAYER_FILES: dict[str, Callable[[Environment], str | None]] = {
    _CONDA_STACK: lambda environment: _conda_layer(environment, in_stack=True),
    _CONDA_REST: lambda environment: _conda_layer(environment, in_stack=False),
    _PIP_STACK: _pip_stack,
    _PIP_REST: _pip_rest,
}


def dockerfile(environment: Environment) -> str | None:
    if not environment.target.is_linux:
        return None
    steps = (*_base(environment), *_installs(environment), *_finish(environment))
    return "\n\n".join(steps) + "\n"


def _run(*commands: str, mounts: tuple[str, ...] = ()) -> str:
    return "RUN " + " \\\n    ".join((*mounts, " \\\n && ".join(commands)))


def _fetch(*commands: str, variables: list[str], mounts: tuple[str, ...]) -> str:
    """Return a step that has the variables as build secrets, which no layer keeps."""
    secrets = (f"--mount=type=secret,id={name},required=true" for name in variables)
    reads = (f'{name}="$(cat /run/secrets/{name})" && export {name}' for name in variables)
    return _run(*reads, *commands, mounts=(*mounts, *secrets))


def _conda_variables(environment: Environment) -> list[str]:
    packages = (*environment.conda, *filter(None, [environment.installer]))
    return pip_files.variables_in(package.url for package in packages)


def _base(environment: Environment) -> Iterator[str]:
    target = environment.target
    python = f"python{series_of(target.python)}"
    architecture = "arm64" if target.platform == "linux-aarch64" else "amd64"
    # Docker's Python images have no free-threaded build, so conda-forge supplies that one.
    uses_conda = bool(environment.conda) or is_free_threaded(target.python)
    default = _CONDA_BASE if uses_conda else f"python:{target.python}-slim"
    variables = sorted({*pip_files.pip_variables(environment), *_conda_variables(environment)})
    secrets = "".join(f" --secret id={name},env={name}" for name in variables)
    yield (
        f"# In this folder: docker build --platform linux/{architecture}{secrets} .\n"
        "# Credentials: --secret id=netrc,src=FILE or --secret id=pip-conf,src=FILE\n"
        f"ARG BASE_IMAGE={environment.base_image or default}\n"
        "# hadolint ignore=DL3006\n"
        "FROM ${BASE_IMAGE}\n"
        "USER 0"
    )
    # Test -> the Debian packages that make it pass.
    tools = {"ls /etc/ssl/certs/ca-certificates.crt": "ca-certificates"}
    if environment.installer:
        tools |= {"command -v curl": "curl", "command -v bzip2": "bzip2"}
    if not uses_conda:
        tools[f"{python} -c 'import ensurepip'"] = f"{python}-venv {python}-dev"
    if environment.needs_c_compiler:
        tools["command -v g++"] = "g++"
    if any(package.is_git for package in environment.pypi):
        tools["command -v git"] = "git"
    checks = (
        f'{{ {test} >/dev/null 2>&1 || set -- "$@" {names}; }}' for test, names in tools.items()
    )
    install = (
        'if [ "$#" -gt 0 ]; then apt-get update && DEBIAN_FRONTEND=noninteractive'
        ' apt-get install -y --no-install-recommends "$@" && rm -rf /var/lib/apt/lists/*; fi'
    )
    # Debian drops superseded versions, so a pin would soon fail to build.
    yield "# System tools that the base lacks.\n# hadolint ignore=DL3008\n" + _run(*checks, install)
    if environment.conda:
        yield _micromamba(environment)
    elif uses_conda:
        yield _micromamba(environment)
        channels = (f"-c {shlex.quote(name)}" for name in environment.channels if "$" not in name)
        specs = " ".join((*channels, *conda_files.python_specs(target.python), "pip"))
        create = f"micromamba create -y -r /tmp/mamba -p {_PREFIX} {specs}"
        yield _run(create, "rm -rf /tmp/mamba", mounts=(_NETRC,))
    else:
        yield _run(f"{python} -m venv {_PREFIX}")
    yield f'ENV PATH="{_PREFIX}/bin:$PATH"'


def _micromamba(environment: Environment) -> str:
    installer = environment.installer
    if installer is None:
        return f"COPY --from={_MICROMAMBA_IMAGE} /bin/micromamba /usr/local/bin/micromamba"
    archive = "/tmp/micromamba.tar.bz2"
    variables = pip_files.variables_in([installer.url])
    # A URL in a lock holds no quote, backtick or $ besides those of its variables.
    url = f'"{installer.url}"' if variables else shlex.quote(installer.url)
    return _fetch(
        f"curl -fsSL --netrc-optional -o {archive} {url}",
        f"echo '{installer.sha256}  {archive}' > {archive}.sha256",
        f"sha256sum -c {archive}.sha256",
        f"tar -xjf {archive} -C /usr/local bin/micromamba",
        f"rm {archive} {archive}.sha256",
        variables=variables,
        mounts=(_NETRC,),
    )


def _installs(environment: Environment) -> Iterator[str]:
    def conda(verb: str, name: str) -> str:
        variables = _conda_variables(environment)
        listing = "/tmp/mamba/explicit.txt" if variables else f"/lock/{name}"
        commands = [f"micromamba {verb} -y -r /tmp/mamba -p {_PREFIX} -f {listing}"]
        if variables:
            expand = f"{_EXPAND} /lock/{name} > {listing}"
            commands = ["mkdir -p /tmp/mamba/pkgs", expand, *commands, _FORGET_ADDRESSES]
        step = _fetch(*commands, "rm -rf /tmp/mamba", variables=variables, mounts=(_NETRC,))
        return f"COPY {name} /lock/\n{step}"

    def pip(name: str, options: str = "--require-hashes ") -> str:
        variables = pip_files.pip_variables(environment)
        install = f"python -m pip install --no-cache-dir --no-deps {options}-r /lock/{name}"
        commands = [install, _FORGET_ADDRESSES] if variables else [install]
        step = _fetch(*commands, variables=variables, mounts=(_NETRC, _PIP_CONF))
        return f"COPY {name} /lock/\n{step}"

    if environment.conda:
        yield conda("create", _CONDA_STACK)
    if _pip_stack(environment):
        yield pip(_PIP_STACK)
    if _conda_layer(environment, in_stack=False):
        yield conda("install", _CONDA_REST)
    if any(not (package.in_stack or package.is_git) for package in environment.pypi):
        yield pip(_PIP_REST if _pip_rest(environment) else pip_files.REQUIREMENTS)
    if pip_files.GIT_REQUIREMENTS in pip_files.requirements_files(environment):
        yield pip(pip_files.GIT_REQUIREMENTS, "")


def _finish(environment: Environment) -> Iterator[str]:
    values = {v.name: shell.value_of(v, _PREFIX) for v in environment.variables}
    if environment.conda:
        values["CONDA_PREFIX"] = _PREFIX
    values["PIP_CONSTRAINT"] = "/lock/constraints.txt"
    if environment.cuda:
        major = numbers(environment.cuda)[0]
        # From CUDA 11 on, any driver of the major runs the later series.
        oldest = f"{major}.0" if major >= 11 else series_of(environment.cuda)
        values["NVIDIA_VISIBLE_DEVICES"] = "all"
        values["NVIDIA_DRIVER_CAPABILITIES"] = "compute,utility"
        values["NVIDIA_REQUIRE_CUDA"] = f"cuda>={oldest}"
    settings = " \\\n    ".join(f'{name}="{value}"' for name, value in values.items())
    yield f"COPY constraints.txt /lock/\nENV {settings}"
    # Some bases already have a user 1000.
    yield (
        _run("useradd --create-home --non-unique --uid 1000 app") + "\nUSER 1000\nWORKDIR /home/app"
    )
    if environment.import_checks:
        yield _run(*(f'python -c "{statement}"' for statement in environment.import_checks))
    yield 'CMD ["python"]'
