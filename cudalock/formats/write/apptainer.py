"""This module renders the Dockerfile's steps as a definition file, for clusters with no Docker."""

import shlex
from collections.abc import Iterable, Mapping

from cudalock.formats.write import image_steps
from cudalock.formats.write.image_steps import ACTIVATOR, SCRATCH, ImageStep
from cudalock.formats.write.local_paths import path_of
from cudalock.lockfile import LOCK_NAME, Environment


def definition(environment: Environment) -> str | None:
    """Return None if the lock has no micromamba and needs one, which only Docker can copy in."""
    installer, uses_conda = environment.installer, image_steps.uses_conda(environment)
    if not environment.target.is_linux or (uses_conda and not installer):
        return None
    steps, check = _steps(environment), image_steps.check(environment)
    names = [name for step in filter(None, (*steps, check)) for name in step.files]
    files = {name: f"/lock/{name}" for name in (*names, "constraints.txt")}
    files[image_steps.lock_file(environment)] = f"/lock/{LOCK_NAME}"
    for package in (package for step in steps for package in step.sources):
        files[path_of(environment, package)] = image_steps.source_path(package)
    early, late = image_steps.early_variables(environment), image_steps.variables(environment)
    # The build sees the host's /tmp, where others' files are, and which may be small.
    post = ["set -e", f"mkdir -p {SCRATCH}", *_exports(early | {"TMPDIR": SCRATCH})]
    # A failure within an && list would not stop the script, so each command has its own line.
    post += [command for step in steps for command in step.commands]
    post += _exports(late)
    for command in check.commands if check else ():
        post.append(f"{ACTIVATOR} {command}" if uses_conda else command)
    post.append(f"rm -rf {SCRATCH} /src")
    secrets = sorted({name for step in steps for name in step.variables})
    passed = "".join(f'APPTAINERENV_{name}="${name}" ' for name in secrets)
    sections = {
        "files": [" ".join(_quoted(path) for path in pair) for pair in files.items()],
        "post": post,
        # Apptainer shows the host's home folder, whose packages would come before the lock's.
        "environment": [*_exports(early), *_exports(late | {"PYTHONNOUSERSITE": "1"})],
        "labels": [" ".join(pair) for pair in image_steps.labels(environment).items()],
        "runscript": [
            '[ "$#" -gt 0 ] || set -- python',
            f'exec {f"{ACTIVATOR} " * uses_conda}"$@"',
        ],
    }
    head = (
        f"# In this folder: {passed}apptainer build image.sif apptainer.def\n"
        "# Then: apptainer run --nv image.sif python train.py\n"
        f"Bootstrap: docker\nFrom: {image_steps.base_image(environment)}\n"
    )
    return head + "".join(_section(name, lines) for name, lines in sections.items())


def _steps(environment: Environment) -> list[ImageStep]:
    steps = [image_steps.system_tools(environment)]
    if environment.installer:
        steps.append(image_steps.micromamba(environment.installer))
    steps += [*image_steps.empty_environment(environment), *image_steps.installs(environment)]
    if builds := image_steps.source_builds(environment, f"{SCRATCH}/wheels"):
        steps.append(builds)
    if image_steps.uses_conda(environment):
        steps.append(image_steps.activator())
    return steps


def _quoted(path: str) -> str:
    return path if shlex.quote(path) == path else f'"{path}"'


def _exports(values: Mapping[str, str]) -> list[str]:
    return [f'export {name}="{value}"' for name, value in values.items()]


def _section(name: str, lines: Iterable[str]) -> str:
    return f"\n%{name}\n" + "".join(f"    {line}\n" for line in lines)
