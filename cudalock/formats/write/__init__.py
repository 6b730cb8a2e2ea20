"""This package renders one environment of a lock as files for installers. It does no I/O."""

from collections.abc import Callable, Mapping

from cudalock.formats.write import (
    apptainer,
    conda_files,
    dockerfile,
    image_steps,
    import_checks,
    pip_files,
    shell,
    source_builds,
)
from cudalock.lockfile import HEADER, Environment, Lock, digest
from cudalock.lockfile.plan import groups_of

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
    import_checks.SCRIPT: import_checks.script,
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
# Two upgrades seldom both change one of these, so their hashes in the lock merge. The bytes of the
# other files are part of the lock's format, since a later release must render them again.
_WITHOUT_PINS = (
    shell.SCRIPT,
    "Dockerfile",
    "apptainer.def",
    import_checks.SCRIPT,
    pip_files.BUILD_SCRIPT,
)


def render(environment: Environment) -> dict[str, str]:
    texts = {name: renderer(environment) for name, renderer in _RENDERERS.items()}
    for group in ("", *groups_of(environment)):
        texts |= pip_files.requirements_files(environment, group)
    return {name: HEADER + text for name, text in texts.items() if text is not None}


def render_all(environments: tuple[Environment, ...]) -> dict[str, str]:
    """Return the text of every environment's files, by path within the lock's folder."""
    return {
        f"{environment.name}/{name}".lstrip("/"): text
        for environment in environments
        for name, text in render(environment).items()
    }


def recorded_digests(texts: Mapping[str, str]) -> dict[str, str]:
    """Return what a lock records of its rendered files."""
    found = {}
    for path, text in sorted(texts.items()):
        has_pins = path.rpartition("/")[2] not in _WITHOUT_PINS
        found[path] = "" if has_pins else digest(text.encode())
    return found


def expected_digests(lock: Lock) -> dict[str, str]:
    """Return the hash that each rendered file has while nobody has edited it."""
    if all(lock.rendered.values()):
        return lock.rendered
    texts = render_all(lock.environments)
    return {
        path: recorded or digest(texts.get(path, "").encode())
        for path, recorded in lock.rendered.items()
    }
