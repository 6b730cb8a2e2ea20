"""This module says where things are in a prefix, and refuses a folder that must not be one."""

import sys
from dataclasses import dataclass
from pathlib import Path

from cudalock.errors import BadInput
from cudalock.findings import Code
from cudalock.indexes.pypi.interpreter import python_folder
from cudalock.model import Target
from cudalock.prefixes.state import OWN_FOLDER, read_state


@dataclass(frozen=True)
class Layout:
    prefix: Path
    target: Target

    @property
    def is_windows(self) -> bool:
        return self.target.platform.startswith("win")

    @property
    def is_venv(self) -> bool:
        return (self.prefix / "pyvenv.cfg").is_file()

    @property
    def is_conda(self) -> bool:
        return (self.prefix / "conda-meta").is_dir()

    @property
    def python(self) -> Path:
        if not self.is_windows:
            return self.prefix / "bin/python"
        return self.prefix / ("python.exe" if self.is_conda else "Scripts/python.exe")

    @property
    def site(self) -> Path:
        library = "Lib" if self.is_windows else f"lib/{python_folder(self.target.python)}"
        return self.prefix / library / "site-packages"


def is_blank(prefix: Path) -> bool:
    """Tell whether the folder holds nothing, or only what a run left before it wrote its state."""
    if not prefix.exists():
        return True
    if not prefix.is_dir() or read_state(prefix):
        return False
    others = [path for path in prefix.iterdir() if path.name != OWN_FOLDER.parent.name]
    others += [path for path in prefix.glob("etc/*") if path != prefix / OWN_FOLDER]
    return not others and not (prefix / "etc").is_file()


def refuse_if_in_the_way(prefix: Path) -> None:
    fix = "Choose another folder with --prefix."
    markers = (prefix / "pyvenv.cfg", prefix / "conda-meta")
    is_environment = bool(read_state(prefix)) or any(path.exists() for path in markers)
    if not (is_environment or is_blank(prefix)):
        message = f"{prefix} is not an environment, and is not empty"
        raise BadInput(message, fix, Code.FILE_IN_THE_WAY)
    if (prefix / "condabin").exists():
        raise BadInput(f"{prefix} is conda's own base environment", fix, Code.FILE_IN_THE_WAY)
    if prefix in (Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve()):
        message = f"cudalock itself runs from {prefix}, and would be removed from it"
        fix = f"Install cudalock in an environment of its own. Or: {fix}"
        raise BadInput(message, fix, Code.FILE_IN_THE_WAY)
