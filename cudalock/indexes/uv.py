"""This module runs the uv that comes with cudalock."""

import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from uv import find_uv_bin

from cudalock.errors import CudalockError
from cudalock.findings import Code, error
from cudalock.indexes.http import Http
from cudalock.indexes.redaction import without_credentials

# Only the lock says what is installed, and where.
_OVERRULED = re.compile(
    r"UV_(CONSTRAINT|OVERRIDE|BUILD_CONSTRAINT|EXCLUDE\w*|PYTHON|SYSTEM_PYTHON|TORCH_BACKEND"
    r"|\w*INDEX(_URL)?|FIND_LINKS|REQUIRE_HASHES|NO_VERIFY_HASHES|NO_BUILD\w*|VENV_\w+)"
    r"|PIP_CONSTRAINT|VIRTUAL_ENV|CONDA_PREFIX"
)


@dataclass(frozen=True)
class Uv:
    http: Http
    # Isolated builds get their requirements from this index. It is the public form.
    index: str

    def attempt(
        self, *arguments: str | Path, variables: Mapping[str, str] = os.environ
    ) -> subprocess.CompletedProcess[str]:
        """Run it, with its two streams as one, and without its secrets."""
        settings = {k: v for k, v in variables.items() if not _OVERRULED.fullmatch(k)}
        settings |= {"UV_PYTHON_DOWNLOADS": "never", "UV_NO_CONFIG": "1", "NO_COLOR": "1"}
        settings |= {"UV_OFFLINE": "1"} if self.http.offline else self._index_settings()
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
        if login := login or next(
            (each.login for each, _ in self.http.addresses.nearest(private)), None
        ):
            private = private.replace(
                "://", f"://{':'.join(quote(part, '') for part in login)}@", 1
            )
        return {"UV_DEFAULT_INDEX": private}
