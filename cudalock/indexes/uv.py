"""This module runs the uv that comes with cudalock."""

import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from uv import find_uv_bin

from cudalock.errors import CudalockError
from cudalock.findings import Code, error
from cudalock.indexes.http import Http
from cudalock.indexes.redaction import without_credentials

# Only the lock says what is installed, where, and from which files.
_OVERRULED = re.compile(
    r"UV_(CONSTRAINT|OVERRIDE|BUILD_CONSTRAINT|EXCLUDE\w*|PYTHON|SYSTEM_PYTHON|TORCH_BACKEND"
    r"|\w*INDEX(_URL)?|FIND_LINKS|REQUIRE_HASHES|NO_VERIFY_HASHES|NO_BUILD\w*|VENV_\w+"
    r"|CONFIG_FILE|COMPILE_BYTECODE|LINK_MODE|WORKING_DIR\w*|PROJECT|NO_EDITABLE)"
    r"|PIP_CONSTRAINT|VIRTUAL_ENV|CONDA_PREFIX"
)


@dataclass(frozen=True)
class Uv:
    http: Http
    # uv's settings files are looked for from this folder up.
    project: Path
    # This is the public form of the index to resolve against. An install uses none.
    index: str = ""

    @cached_property
    def _cache_settings(self) -> dict[str, str]:
        """Return the one setting that is taken from uv's files: where its cache is."""
        command = [find_uv_bin(), "cache", "dir", "--color=never"]
        folder = self.project if self.project.is_dir() else Path()
        done = subprocess.run(command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)
        if done.returncode or os.environ.keys() & {"UV_CACHE_DIR", "UV_NO_CACHE"}:
            return {}
        return {"UV_CACHE_DIR": str(folder / os.fsdecode(done.stdout).strip())}

    def attempt(
        self, *arguments: str | Path, variables: Mapping[str, str] = os.environ
    ) -> subprocess.CompletedProcess[str]:
        """Run it, with its two streams as one, and with no secret in what it prints."""
        settings = {k: v for k, v in variables.items() if not _OVERRULED.fullmatch(k)}
        settings |= {"UV_PYTHON_DOWNLOADS": "never", "UV_NO_CONFIG": "1", "NO_COLOR": "1"}
        settings |= self._cache_settings
        if self.http.offline:
            settings["UV_OFFLINE"] = "1"
        elif self.index:
            settings |= self._index_settings()
        done = subprocess.run(
            [find_uv_bin(), *map(str, arguments)],
            env=settings,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        done.stdout = without_credentials(self.http.addresses.redact(done.stdout))
        return done

    def run(self, *arguments: str | Path) -> None:
        done = self.attempt(*arguments)
        if done.returncode:
            why = "\n".join(done.stdout.strip().splitlines()[-8:])
            raise CudalockError([error(Code.INSTALL_FAILED, "tool", tool="uv", why=why)])

    def _index_settings(self) -> dict[str, str]:
        private, login = self.http.addresses.reveal(self.index)
        if not private.startswith(("http", "file:")):
            return {}
        if login is None:
            login = next((each.login for each, _ in self.http.addresses.nearest(private)), None)
        if login:
            user = ":".join(quote(part, "") for part in login)
            private = private.replace("://", f"://{user}@", 1)
        return {"UV_DEFAULT_INDEX": private}
