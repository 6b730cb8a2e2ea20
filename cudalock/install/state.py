"""This module reads what an environment holds, and what `install` last put there."""

import csv
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name

from cudalock.files import write_atomically
from cudalock.indexes.pypi.interpreter import python_folder
from cudalock.model import Target

OWN_FOLDER = Path("etc/cudalock")
_STATE = OWN_FOLDER / "installed.json"


class State(msgspec.Struct):
    """Installers do not record a file's hash, so this says which file each package came from."""

    environment: str = ""
    # By name: the identity of its source, and when its RECORD was written.
    wheels: dict[str, tuple[str, int]] = {}
    # This is the identity of all that the closing checks last passed on.
    checked: str = ""


def is_managed(prefix: Path) -> bool:
    return (prefix / _STATE).is_file()


def read_state(prefix: Path) -> State:
    try:
        return msgspec.json.decode((prefix / _STATE).read_bytes(), type=State)
    except (OSError, msgspec.DecodeError):
        return State()


def write_state(prefix: Path, state: State) -> None:
    write_atomically({prefix / _STATE: msgspec.json.encode(state)}, durable=False)


@dataclass(frozen=True)
class Layout:
    prefix: Path
    target: Target

    @property
    def is_windows(self) -> bool:
        return self.target.platform.startswith("win")

    @property
    def python(self) -> Path:
        if not self.is_windows:
            return self.prefix / "bin/python"
        is_conda = (self.prefix / "conda-meta").is_dir()
        return self.prefix / ("python.exe" if is_conda else "Scripts/python.exe")

    @property
    def site(self) -> Path:
        library = "Lib" if self.is_windows else f"lib/{python_folder(self.target.python)}"
        return self.prefix / library / "site-packages"

    def distributions(self) -> dict[str, Path]:
        """Return the .dist-info folder of each distribution that conda does not own."""
        of_conda = "".join(
            path.read_text("utf-8") for path in self.prefix.glob("conda-meta/*.json")
        )
        return {
            canonicalize_name(info.name.partition("-")[0]): info
            for info in self.site.glob("*.dist-info")
            if f"site-packages/{info.name}/" not in of_conda
        }


def written_at(info: Path) -> int:
    record = info / "RECORD"
    return record.stat().st_mtime_ns if record.is_file() else 0


def recorded_files(info: Path) -> dict[str, str]:
    """Return the size of each file, as text, by its path from site-packages."""
    if not (info / "RECORD").is_file():
        return {}
    with (info / "RECORD").open(encoding="utf-8", newline="") as lines:
        return {row[0]: row[-1] for row in csv.reader(lines) if row and not row[0].endswith(".pyc")}


def damaged(site: Path, distributions: dict[str, Path]) -> set[str]:
    """Name those that have lost a file, as happens when one that shared it is removed."""
    records = {name: recorded_files(info) for name, info in distributions.items()}
    owners = Counter(path for files in records.values() for path in files)

    def is_sound(path: str, size: str) -> bool:
        try:
            found = os.stat(f"{site}/{path}").st_size  # noqa: PTH116 (there are tens of thousands)
        except OSError:
            return False
        # Installers rewrite scripts, and of a shared file only one version can be there.
        return not size or found == int(size) or owners[path] > 1 or path.startswith("..")

    return {
        name for name, files in records.items() if not all(map(is_sound, files, files.values()))
    }
