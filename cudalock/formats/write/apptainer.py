"""This module renders the Dockerfile's steps as a definition file, for clusters with no Docker."""

import shlex
from collections.abc import Iterable, Mapping

from cudalock.formats.write import image_steps, selection
from cudalock.formats.write.image_steps import ACTIVATOR, ImageStep
from cudalock.lockfile import LOCK_NAME, Environment

_SCRATCH = "/opt/wheels"


def definition(environment: Environment) -> str | None:
    """Return None if the lock has no micromamba and needs one, which only Docker can copy in."""
    installer, uses_conda = environment.installer, image_steps.uses_conda(environment)
    if not environment.target.is_linux or (uses_conda and not installer):
        return None
    steps = [image_steps.system_tools(environment)]
    steps += [image_steps.micromamba(installer)] if installer else []
    steps += [*image_steps.empty_environment(environment), *image_steps.installs(environment)]
    steps += filter(None, [image_steps.source_builds(environment, _SCRATCH)])
    steps += [ImageStep((f"rm -rf {_SCRATCH} /src",)), *[image_steps.activator()] * uses_conda]
    files = {name: f"/lock/{name}" for step in steps for name in (*step.files, "constraints.txt")}
    files[image_steps.lock_file(environment)] = f"/lock/{LOCK_NAME}"
    for package in (package for step in steps for package in step.sources):
        files[selection.folder_of(environment, package)] = image_steps.source_path(package)
    early, late = image_steps.early_variables(environment), image_steps.variables(environment)
    # A failure within an && list would not stop the script, so each command has its own line.
    post = ["set -e", *_exports(early), *(command for s in steps for command in s.commands)]
    post += [*_exports(late), *image_steps.import_checks(environment)]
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


def _quoted(path: str) -> str:
    return path if shlex.quote(path) == path else f'"{path}"'


def _exports(values: Mapping[str, str]) -> list[str]:
    return [f'export {name}="{value}"' for name, value in values.items()]


def _section(name: str, lines: Iterable[str]) -> str:
    return f"\n%{name}\n" + "".join(f"    {line}\n" for line in lines)
