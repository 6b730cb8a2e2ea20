"""Reading and writing manifest files."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec

from cudalock.errors import BadInput
from cudalock.manifests.schema import SCHEMA, Manifest

T = TypeVar("T")

_PACKAGE = Path(__file__).parent.parent
# The wheel holds data/ inside the package; a checkout has it beside the package.
SHIPPED = (_PACKAGE if (_PACKAGE / "data").is_dir() else _PACKAGE.parent) / "data" / "manifests"


def read_curated(name: str, kind: type[T]) -> T:
    return msgspec.toml.decode((SHIPPED / "curated" / f"{name}.toml").read_bytes(), type=kind)


def read_scraped(folder: Path, name: str, row: type[T]) -> Manifest[T] | None:
    path = folder / f"{name}.json"
    if not path.is_file():
        return None
    kind: Any = Manifest
    try:
        manifest: Manifest[T] = msgspec.json.decode(path.read_bytes(), type=kind[row])
    except msgspec.DecodeError as error:
        fix = "Delete it; `cudalock manifests update` writes it again."
        raise BadInput(f"{path} is not a manifest that this cudalock reads: {error}", fix) from None
    return manifest if manifest.schema == SCHEMA else None


def newest_scraped(own_folder: Path | None, name: str, row: type[T]) -> Manifest[T]:
    """The user's copy, unless a later cudalock ships a newer one."""
    folders = [folder for folder in (own_folder, SHIPPED) if folder]
    found = [manifest for folder in folders if (manifest := read_scraped(folder, name, row))]
    return max(found, key=lambda manifest: manifest.date, default=Manifest(SCHEMA, "", (), ()))


def encode(manifest: Manifest[Any]) -> bytes:
    """One row a line, so that a refresh reads well as a diff."""
    head = msgspec.json.encode(msgspec.structs.replace(manifest, rows=())).removesuffix(b"]}")
    rows = b",\n".join(msgspec.json.encode(row, order="deterministic") for row in manifest.rows)
    return head + b"\n" + rows + b"\n]}\n"
