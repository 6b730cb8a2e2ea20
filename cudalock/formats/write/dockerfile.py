"""This module renders a Dockerfile that installs the lock, with CUDA in layers of its own."""

import shlex
from collections.abc import Iterator, Mapping
from posixpath import dirname

from cudalock.formats.write import image_steps
from cudalock.formats.write.image_steps import ACTIVATOR, PIP_CACHE, ImageStep
from cudalock.formats.write.local_paths import path_of
from cudalock.lockfile import LOCK_NAME, Environment
from cudalock.lockfile.plan import KeepToolchain, install_plan

_MICROMAMBA_IMAGE = "mambaorg/micromamba:2"
_NETRC = "--mount=type=secret,id=netrc,target=/root/.netrc"
_PIP_CONF = "--mount=type=secret,id=pip-conf,target=/root/.config/pip/pip.conf"
_LOGINS = {"": (), "conda": (_NETRC,), "pip": (_NETRC, _PIP_CONF)}
_WHEELS = "/wheels"


def dockerfile(environment: Environment) -> str | None:
    if not environment.target.is_linux:
        return None
    parts = [*_base(environment), *image_steps.installs(environment), *_builds(environment)]
    parts += _finish(environment)
    head = _head(environment, [part for part in parts if isinstance(part, ImageStep)])
    return "\n\n".join([head, *(_run(p) if isinstance(p, ImageStep) else p for p in parts)]) + "\n"


def _run(step: ImageStep, *mounts: str) -> str:
    """Variables come as build secrets, which no layer keeps."""
    secrets = (f"--mount=type=secret,id={name},required=true" for name in step.variables)
    reads = (f'{name}="$(cat /run/secrets/{name})" && export {name}' for name in step.variables)
    sources = (f"--mount=type=bind,from=src-{p.name},target=/src/{p.name},rw" for p in step.sources)
    if any(PIP_CACHE in command for command in step.commands):
        mounts += (f"--mount=type=cache,target={PIP_CACHE}",)
    options = *mounts, *_LOGINS[step.fetches], *secrets, *sources
    lines = [f"# {step.comment}"] if step.comment else []
    # Debian drops superseded versions, so a pin would soon fail to build.
    if "apt-get" in step.commands[-1]:
        lines.append("# hadolint ignore=DL3008")
    if step.quotes_a_script:
        lines.append("# hadolint ignore=SC2016")
    lines += [f"COPY {name} /lock/" for name in step.files]
    run = "RUN " + " \\\n    ".join((*options, " \\\n && ".join((*reads, *step.commands))))
    return "\n".join((*lines, run))


def _pairs(instruction: str, values: Mapping[str, str]) -> str:
    return f"{instruction} " + " \\\n    ".join(f'{k}="{value}"' for k, value in values.items())


def _head(environment: Environment, steps: list[ImageStep]) -> str:
    architecture = "arm64" if environment.target.platform == "linux-aarch64" else "amd64"
    variables = sorted({name for step in steps for name in step.variables})
    options = [f"--secret id={name},env={name}" for name in variables]
    for package in (package for step in steps for package in step.sources):
        path = path_of(environment, package)
        context = f"src-{package.name}={dirname(path) if package.sha256 else path}"
        options.append(f"--build-context {shlex.quote(context)}")
    command = " ".join((f"docker build --platform linux/{architecture}", *options, "."))
    stage = " AS packages" if _has_build_stage(environment) else ""
    return (
        f"# In this folder: {command}\n"
        "# Credentials: --secret id=netrc,src=FILE or --secret id=pip-conf,src=FILE\n"
        f"ARG BASE_IMAGE={image_steps.base_image(environment)}\n"
        "# hadolint ignore=DL3006\n"
        f"FROM ${{BASE_IMAGE}}{stage}\n"
        "USER 0"
    )


def _base(environment: Environment) -> Iterator[ImageStep | str]:
    yield image_steps.system_tools(environment)
    if environment.installer:
        yield image_steps.micromamba(environment.installer)
    elif image_steps.uses_conda(environment):
        yield f"COPY --from={_MICROMAMBA_IMAGE} /bin/micromamba /usr/local/bin/micromamba"
    yield from image_steps.empty_environment(environment)
    yield _pairs("ENV", image_steps.early_variables(environment))


def _has_build_stage(environment: Environment) -> bool:
    plan = install_plan(environment)
    return bool(plan.compiled) and not plan.steps_of(KeepToolchain)


def _builds(environment: Environment) -> Iterator[ImageStep | str]:
    step = image_steps.source_builds(environment, _WHEELS)
    if step and _has_build_stage(environment):
        yield "# Only the wheels leave this stage.\nFROM packages AS build"
        yield step
        yield "FROM packages"
        install = ImageStep((f"python -m pip install --no-cache-dir --no-deps {_WHEELS}/*.whl",))
        yield _run(install, f"--mount=type=bind,from=build,source={_WHEELS},target={_WHEELS}")
    elif step:
        yield step


def _finish(environment: Environment) -> Iterator[ImageStep | str]:
    yield "COPY constraints.txt /lock/\n" + _pairs("ENV", image_steps.variables(environment))
    if environment.conda:
        yield image_steps.activator()
        yield f'ENTRYPOINT ["{ACTIVATOR}"]\nSHELL ["/bin/bash", "{ACTIVATOR}", "/bin/sh", "-c"]'
    # Some bases already have a user 1000.
    user = ImageStep(("useradd --create-home --non-unique --uid 1000 app",))
    yield _run(user) + "\nUSER 1000\nWORKDIR /home/app"
    if check := image_steps.check(environment):
        yield check
    lock = f"COPY {image_steps.lock_file(environment)} /lock/{LOCK_NAME}"
    yield f"{lock}\n{_pairs('LABEL', image_steps.labels(environment))}"
    yield 'CMD ["python"]'
