"""This module makes sure that a folder is an environment of the kind that a lock needs."""

import io
import json
import shutil
import sys
import zipfile
from pathlib import Path

from cudalock.errors import BadInput, CudalockError
from cudalock.files import write_atomically
from cudalock.findings import Code, error
from cudalock.formats.write.conda_files import python_specs
from cudalock.indexes.cache import cache_folder
from cudalock.indexes.uv import Uv
from cudalock.install import conda
from cudalock.install.state import OWN_FOLDER, Layout, State, is_managed, write_state
from cudalock.install.store import Store, sha256_of
from cudalock.lockfile import CondaPackage, Environment

# A Python that had to be fetched lives in this folder of the venv, and so outlasts any cache.
_OWN_PYTHON = ".python"


def refuse_if_in_the_way(prefix: Path) -> None:
    markers = (prefix / "pyvenv.cfg", prefix / "conda-meta")
    is_environment = is_managed(prefix) or any(path.exists() for path in markers)
    fix = "Choose another folder with --prefix."
    if prefix.exists() and not (is_environment or (prefix.is_dir() and not any(prefix.iterdir()))):
        raise BadInput(
            f"{prefix} is not an environment, and is not empty", fix, Code.FILE_IN_THE_WAY
        )
    if (prefix / "condabin").exists():
        raise BadInput(f"{prefix} is conda's own base environment", fix, Code.FILE_IN_THE_WAY)
    if prefix == Path(sys.prefix).resolve():
        message = f"cudalock itself runs from {prefix}, and would be removed from it"
        fix = f"Install cudalock in an environment of its own. Or: {fix}"
        raise BadInput(message, fix, Code.FILE_IN_THE_WAY)


def prepare(layout: Layout, environment: Environment, uv: Uv, store: Store) -> None:
    """Leave a venv or a conda prefix that may be empty, and that is marked as cudalock's."""
    prefix = layout.prefix
    is_conda, is_venv = (prefix / "conda-meta").is_dir(), (prefix / "pyvenv.cfg").is_file()
    has_python = layout.python.exists() and layout.site.is_dir()
    if is_venv if environment.conda else (is_conda or is_venv) and not has_python:
        _clear(prefix, is_venv=is_venv)
    elif is_conda and not environment.conda and (prefix / OWN_FOLDER / "conda").exists():
        # The lock no longer has the conda packages that cudalock put here.
        _clear(prefix, is_venv=False)
        (prefix / OWN_FOLDER / "conda").unlink()
    if not is_managed(prefix):
        write_state(prefix, State())
    if environment.conda:
        (prefix / OWN_FOLDER / "conda").touch()
    elif not (layout.python.exists() and layout.site.is_dir()):
        store.progress(f"Making a venv with Python {layout.target.python}")
        make = "venv", "--no-project", "--allow-existing", "--python"
        if uv.attempt(*make, layout.target.python, prefix).returncode:
            uv.run(*make, _fetched_python(layout, environment, store), prefix)


def _clear(prefix: Path, *, is_venv: bool) -> None:
    """Remove only what an environment consists of, since a user may keep other files there."""
    if not (is_venv or is_managed(prefix)):
        message = f"{prefix} is a conda environment with another Python than the lock's"
        raise BadInput(message, "Choose another folder with --prefix.", Code.FILE_IN_THE_WAY)
    write_state(prefix, State())
    for record in prefix.glob("conda-meta/*.json"):
        for name in json.loads(record.read_bytes()).get("files", ()):
            (prefix / name).unlink(missing_ok=True)
    for name in ("bin", "Scripts", "lib", "Lib", "lib64", "conda-meta", _OWN_PYTHON, "pyvenv.cfg"):
        path = prefix / name
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _fetched_python(layout: Layout, environment: Environment, store: Store) -> Path:
    from cudalock.indexes.conda.channels import Channels, NoCondaSolution

    failure = error(Code.INSTALL_FAILED, "no-python", required=layout.target.python)
    if store.is_offline:
        raise CudalockError([failure])
    repository, home = store.repository, layout.prefix / _OWN_PYTHON
    channels = Channels(
        environment.channels, layout.target, None, repository.http, repository.cache
    )
    try:
        records = channels.solve(python_specs(layout.target.python))
    except NoCondaSolution:
        raise CudalockError([failure]) from None
    packages = [
        CondaPackage(r.name, r.version, r.build, r.channel, r.subdir, r.url, (), r.sha256)
        for r in records
    ]
    conda.sync(home, packages, store)
    return Layout(home, layout.target).python


def bundled_pip(layout: Layout) -> list[Path]:
    """Without a pip of its own, `pip install` in the active environment would change another."""
    library = layout.python.resolve().parent.parent / layout.site.parent.relative_to(layout.prefix)
    wheel = max(library.glob("ensurepip/_bundled/pip-*.whl"), default=None)
    if wheel is None:
        return []
    # Distributors patch this archive, in ways that uv refuses.
    copy = cache_folder() / "seeds" / sha256_of(wheel) / wheel.name
    if not copy.exists():
        with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(packed := io.BytesIO(), "w") as new:
            for name in old.namelist():
                new.writestr(name, old.read(name))
        write_atomically({copy: packed.getvalue()})
    return [copy]
