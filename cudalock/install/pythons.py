"""This module finds or fetches the Python of a lock that has no conda packages, for its venv."""

import io
import os
import re
import subprocess
import zipfile
from pathlib import Path

from cudalock.errors import CudalockError
from cudalock.files import sha256_of, write_atomically
from cudalock.findings import Code, error
from cudalock.formats.write.conda_files import python_specs
from cudalock.indexes.cache import cache_folder
from cudalock.indexes.pypi.interpreter import is_free_threaded
from cudalock.indexes.uv import Uv
from cudalock.install.journal import STAGING
from cudalock.install.layout import Layout
from cudalock.install.store import Store
from cudalock.lockfile import CondaPackage, Environment
from cudalock.model import starts_with

# A Python that had to be fetched lives in this folder of the venv, and so outlasts any cache.
OWN_PYTHON = ".python"
_PRINT_VERSION = (
    "import sys; print('%d.%d.%d' % sys.version_info[:3] + 't' * ('free-threading' in sys.version))"
)
# No record lists what venv, virtualenv and uv make, so it is known by its names.
_VENV_PROGRAMS = re.compile(
    r"pythonw?(3(\.\d+t?)?)?(\.exe)?|𝜋thon|deactivate\.bat|pydoc\.bat"
    r"|[aA]ctivate(\.(bat|csh|fish|nu|ps1|xsh)|_this\.py)?"
)


def version_of(python: Path) -> str:
    """Return a version such as 3.11.7 or 3.13.1t, or "" if the interpreter does not start."""
    try:
        done = subprocess.run(
            [python, "-ISB", "-c", _PRINT_VERSION], capture_output=True, text=True
        )
    except OSError:
        return ""
    return done.stdout.strip()


def fits(python: Path, wanted: str) -> bool:
    """Tell whether the interpreter starts, and has every part of the version that is stated."""
    found = version_of(python)
    if not found or is_free_threaded(found) != is_free_threaded(wanted):
        return False
    return starts_with(found.removesuffix("t"), wanted.removesuffix("t"))


def installed_python(layout: Layout, uv: Uv) -> Path | None:
    """Return a Python of the lock's version from outside the prefix, if the computer has one."""
    folders = os.environ.get("PATH", "").split(os.pathsep)
    outside = [each for each in folders if not Path(each).resolve().is_relative_to(layout.prefix)]
    variables = os.environ | {"PATH": os.pathsep.join(outside)}
    command = "python", "find", "--no-project", "--system", layout.target.python
    done = uv.attempt(*command, variables=variables)
    if done.returncode:
        return None
    return Path(done.stdout.strip().splitlines()[-1])


def python_packages(environment: Environment, store: Store) -> list[CondaPackage]:
    """Return the conda packages that make a Python of the lock's version."""
    from cudalock.indexes.conda.channels import Channels, NoCondaSolution

    target, repository = environment.target, store.repository
    failure = error(Code.INSTALL_FAILED, "no-python", required=target.python)
    if store.is_offline:
        raise CudalockError([failure])
    channels = Channels(environment.channels, target, None, repository.http, repository.cache)
    try:
        records = channels.solve(python_specs(target.python))
    except NoCondaSolution:
        raise CudalockError([failure]) from None
    return [
        CondaPackage(r.name, r.version, r.build, r.channel, r.subdir, r.url, (), r.sha256)
        for r in records
    ]


def stage_venv(layout: Layout, python: Path, uv: Uv) -> Path:
    """Make a venv whose files work once they are moved into the prefix, and return its folder."""
    folder = layout.prefix / STAGING / "venv"
    name = layout.prefix.parent.name if layout.prefix.name == ".venv" else layout.prefix.name
    prompt = re.sub(r"[^\w.-]", "_", name)
    uv.run("venv", "--no-project", f"--prompt={prompt}", "--python", python, folder)
    # These would hide the user's own files from git and from backups, if the folder has any.
    for marker in (".gitignore", "CACHEDIR.TAG", ".lock"):
        (folder / marker).unlink(missing_ok=True)
    staged_part = re.compile(rb"[/\\]+" + re.escape(STAGING.encode()) + rb"[/\\]+venv")
    for script in folder.glob("*/activate*"):
        script.write_bytes(staged_part.sub(b"", script.read_bytes()))
    return folder


def venv_files(prefix: Path) -> list[str]:
    """Return the files that make the folder a venv, apart from its packages."""
    programs = [*prefix.glob("bin/*"), *prefix.glob("Scripts/*")]
    paths = [path for path in programs if _VENV_PROGRAMS.fullmatch(path.name)]
    for pattern in ("lib/*/site-packages", "Lib/site-packages"):
        for site in prefix.glob(pattern):
            paths += [site / "_virtualenv.py", site / "_virtualenv.pth"]
    if (prefix / "lib64").is_symlink():
        paths.append(prefix / "lib64")
    return [str(path) for path in (*paths, prefix / "pyvenv.cfg")]


def bundled_pip(layout: Layout) -> Path | None:
    """Return the wheel of pip that came with the venv's Python.

    Without a pip of its own, `pip install` in the active environment would change another.
    """
    library = layout.python.resolve().parent.parent / layout.site.parent.relative_to(layout.prefix)
    return max(library.glob("ensurepip/_bundled/pip-*.whl"), default=None)


def repacked(wheel: Path) -> Path:
    """Return a plain copy of the archive. Distributors patch pip's in ways that uv refuses."""
    copy = cache_folder() / "seeds" / sha256_of(wheel) / wheel.name
    if not copy.exists():
        packed = io.BytesIO()
        with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(packed, "w") as new:
            for name in old.namelist():
                new.writestr(name, old.read(name))
        write_atomically({copy: packed.getvalue()})
    return copy
