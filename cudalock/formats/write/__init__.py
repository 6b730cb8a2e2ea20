"""This package renders one environment of a lock as files for installers. It does no I/O."""

from collections.abc import Callable

from cudalock.formats.write import (
    apptainer,
    conda_files,
    dockerfile,
    image_steps,
    pip_files,
    selection,
    shell,
    source_builds,
)
from cudalock.lockfile import HEADER, Environment

# A renderer returns None where its file does not apply.
_RENDERERS: dict[str, Callable[[Environment], str | None]] = {
    "environment.yml": conda_files.environment_yml,
    "constraints.txt": pip_files.constraints,
    "pylock.toml": pip_files.pylock,
    "explicit.txt": conda_files.explicit,
    "conda-lock.yml": conda_files.conda_lock,
    shell.SCRIPT: shell.script,
    pip_files.BUILD_SCRIPT: source_builds.build_script,
    "Dockerfile": dockerfile.dockerfile,
    "apptainer.def": apptainer.definition,
    **image_steps.LAYER_FILES,
}
FILE_NAMES = (
    *_RENDERERS,
    pip_files.REQUIREMENTS,
    pip_files.GIT_REQUIREMENTS,
    pip_files.LOCAL_REQUIREMENTS,
)
# These glob patterns match every name that `render` can give, those of groups included.
FILE_PATTERNS = (*FILE_NAMES, "requirements*.*.txt")


def render(environment: Environment) -> dict[str, str]:
    texts = {name: renderer(environment) for name, renderer in _RENDERERS.items()}
    for group in ("", *selection.groups(environment)):
        texts |= pip_files.requirements_files(environment, group)
    return {name: HEADER + text for name, text in texts.items() if text is not None}
