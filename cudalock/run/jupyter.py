"""This module registers a Jupyter kernel that starts as `cudalock run` starts a program."""

import json
import os
import re
import sys
from pathlib import Path

from cudalock.errors import BadInput
from cudalock.files import write_atomically
from cudalock.findings import Code
from cudalock.inventory.prefix.installed import read_own_packages


def register_kernel(prefix: Path, name: str) -> Path:
    """Write the kernel's description among the user's own, and return its path."""
    if not re.fullmatch(r"[a-z0-9_][a-z0-9._-]*", name):
        fix = "Give --name with small letters, digits, dots and hyphens."
        raise BadInput(f"Jupyter takes no kernel called {name!r}", fix, Code.USAGE)
    if not any(package.name == "ipykernel" for package in read_own_packages(prefix)):
        fix = "Run `cudalock add ipykernel`, and then `cudalock install`."
        raise BadInput(f"{prefix} has no ipykernel", fix)
    path = _jupyter_folder() / "kernels" / name / "kernel.json"
    mark = {"cudalock-prefix": str(prefix)}
    if path.exists() and json.dumps(mark)[1:-1] not in path.read_text("utf-8", "replace"):
        message = f"{path} is the kernel of another environment"
        raise BadInput(message, "Give another --name.", Code.FILE_IN_THE_WAY)
    # A kernel that refused to start could show its reason only in the server's log.
    run = [sys.executable, "-P", "-m", "cudalock", "run", "--no-check", "--prefix", str(prefix)]
    kernel = {
        "argv": [*run, "--", "python", "-m", "ipykernel_launcher", "-f", "{connection_file}"],
        "display_name": name,
        "language": "python",
        "metadata": {"debugger": True, **mark},
    }
    write_atomically({path: json.dumps(kernel, indent=1).encode()})
    return path


def default_name(prefix: Path) -> str:
    folder = prefix.parent if prefix.name == ".venv" else prefix
    return re.sub(r"[^a-z0-9._-]+", "-", folder.name.lower()).strip(".-") or "cudalock"


def _jupyter_folder() -> Path:
    if chosen := os.environ.get("JUPYTER_DATA_DIR"):
        return Path(chosen)
    if sys.platform == "darwin":
        return Path.home() / "Library/Jupyter"
    if sys.platform == "win32":
        return Path(os.environ["APPDATA"], "jupyter")
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "jupyter")
