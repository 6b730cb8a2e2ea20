"""This module stores what `install` did in a prefix."""

from pathlib import Path

import msgspec

from cudalock.files import write_atomically

OWN_FOLDER = Path("etc/cudalock")
_STATE = OWN_FOLDER / "installed.json"
# Each release has written these. A state that lists no files of its own stands for them.
_FIRST_OWN_FILES = (
    "etc/cudalock/activate.sh",
    "etc/cudalock/deactivate.sh",
    "etc/cudalock/constraints.txt",
    "etc/cudalock/conda",
    "etc/conda/activate.d/zz-cudalock.sh",
    "etc/conda/deactivate.d/zz-cudalock.sh",
    "bin/activate",
)


class Origin(msgspec.Struct, frozen=True):
    """This says what a finished install was made from."""

    # The folder of the spec, or the one above the lock.
    project: str
    lock: str
    # It is empty unless the spec was named.
    spec: str
    groups: tuple[str, ...]
    has_project: bool
    has_only_groups: bool
    # This changes whenever the lock would install something else.
    contents: str
    # The fingerprint of the lock and of each file that the spec was read from, by path.
    files: dict[str, str]


class State(msgspec.Struct):
    # The folder that it was installed in. Scripts and conda's packages hold that path.
    prefix: str = ""
    # cudalock made the environment or was told to adopt it, and may remove any package.
    is_ours: bool = False
    # The folder was empty before cudalock came.
    is_made_here: bool = False
    # It is set from before the first change until the last one is made.
    is_unfinished: bool = False
    environment: str = ""
    # By name: the identity of its source, and when its RECORD was written. Installers do not
    # record the hash of the file that a package came from.
    wheels: dict[str, tuple[str, int]] = {}
    # The names of the conda packages that cudalock linked.
    conda: list[str] = []
    # The files that cudalock wrote outside any package, by their paths within the prefix.
    own_files: list[str] = []
    # The files of the venv itself, if cudalock made it.
    venv_files: list[str] = []
    has_bytecode: bool = False
    # This is the identity of all that the closing checks last passed on.
    checked: str = ""
    origin: Origin | None = None
    # The lock's variables: each name with its value, and the separator if it is prepended.
    variables: list[tuple[str, str, str]] = []


def read_state(prefix: Path) -> State | None:
    """Return None if cudalock has never installed anything in the prefix."""
    try:
        state = msgspec.json.decode((prefix / _STATE).read_bytes(), type=State)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except msgspec.DecodeError:
        return State(prefix=str(prefix), is_unfinished=True)
    return state if state.prefix else _migrated(prefix, state)


def write_state(prefix: Path, state: State) -> None:
    write_atomically({prefix / _STATE: msgspec.json.encode(state)}, durable=False)


def _migrated(prefix: Path, state: State) -> State:
    """Complete a state from before cudalock recorded where it was, and whose."""
    linked_conda = (prefix / OWN_FOLDER / "conda").exists()
    # Such an install had removed everything else, unless it only put wheels into a conda prefix.
    state.is_ours = linked_conda or not (prefix / "conda-meta").is_dir()
    if linked_conda:
        state.conda = sorted(p.name.rsplit("-", 2)[0] for p in prefix.glob("conda-meta/*.json"))
    state.own_files = list(_FIRST_OWN_FILES)
    if (prefix / "pyvenv.cfg").exists():
        state.own_files.remove("bin/activate")
    paths = (prefix / "pip.conf", prefix / "pip.ini")
    settings = [path.read_text("utf-8", "replace") for path in paths if path.is_file()]
    constraints = prefix / OWN_FOLDER / "constraints.txt"
    is_in_place = any(str(constraints) in text or constraints.as_uri() in text for text in settings)
    state.prefix = str(prefix) if is_in_place else "another folder"
    return state
