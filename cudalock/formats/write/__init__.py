"""This package renders one environment of a lock as files for installers. It does no I/O."""

from collections.abc import Callable

from cudalock.formats.write import conda_files, dockerfile, pip_files, shell
from cudalock.lockfile import HEADER, Environment

# A renderer returns None where its file does not apply.
_RENDERERS: dict[str, Callable[[Environment], str | None]] = {
    "environment.yml": conda_files.environment_yml,
    "constraints.txt": pip_files.constraints,
    pip_files.REQUIREMENTS: pip_files.requirements,
    pip_files.GIT_REQUIREMENTS: pip_files.git_requirements,
    "pylock.toml": pip_files.pylock,
    "explicit.txt": conda_files.explicit,
    "conda-lock.yml": conda_files.conda_lock,
    shell.SCRIPT: shell.script,
    "Dockerfile": dockerfile.dockerfile,
    **dockerfile.LAYER_FILES,
}
FILE_NAMES = tuple(_RENDERERS)


def render(environment: Environment) -> dict[str, str]:
    texts = {name: renderer(environment) for name, renderer in _RENDERERS.items()}
    return {name: HEADER + text for name, text in texts.items() if text is not None}
