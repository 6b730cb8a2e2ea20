"""This module builds an sdist, in the sandbox, for the requirements that only its code states."""

import subprocess
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from cudalock.errors import Unsatisfiable
from cudalock.indexes.pypi.metadata import Metadata
from cudalock.indexes.pypi.pages import File
from cudalock.indexes.pypi.repository import Repository
from cudalock.indexes.pypi.source_trees import sdist_metadata
from cudalock.manifests.recipes import recipe_for
from cudalock.prove.runner import COMMAND_PATIENCE
from cudalock.prove.sandbox import Sandbox


class MetadataBuilder:
    def __init__(
        self, repository: Repository, sandbox: Sandbox, progress: Callable[[str], None]
    ) -> None:
        self._repository, self._sandbox, self._progress = repository, sandbox, progress

    def __call__(self, project: str, file: File, stated: Metadata) -> Metadata | None:
        # Such a build needs its framework and a toolchain even to begin.
        if recipe_for(project) or stated.builds_against:
            return None
        self._progress(f"Building {file.name} for its metadata")
        http = self._repository.http
        try:
            # The backend's warnings are raised again here, and are no news for our users.
            with warnings.catch_warnings(action="ignore"):
                return sdist_metadata(http, project, file, may_build=True, runner=self._run_hook)
        except Unsatisfiable:
            return None

    def _run_hook(
        self,
        cmd: Sequence[str],
        cwd: str | None = None,
        extra_environ: Mapping[str, str] | None = None,
    ) -> None:
        sandbox = self._sandbox
        variables = {**sandbox.variables(), "PYTHONDONTWRITEBYTECODE": "1", **(extra_environ or {})}
        ending = sandbox.run(cmd, variables, Path(cwd or sandbox.work), [COMMAND_PATIENCE])
        if ending.status:
            raise subprocess.CalledProcessError(ending.status, cmd, ending.output.encode())
