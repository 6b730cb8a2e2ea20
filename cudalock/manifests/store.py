"""This module reads and writes manifest files."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any, Protocol, TypeVar

import msgspec

from cudalock.errors import BadInput
from cudalock.manifests.schema import SCHEMA, CuratedBuilds, Manifest


class _Dated(Protocol):
    @property
    def schema(self) -> int: ...
    @property
    def date(self) -> str: ...


T = TypeVar("T")
M = TypeVar("M", bound=_Dated)

_PACKAGE = Path(__file__).parent.parent
# The wheel holds data/ inside the package; a checkout has it beside the package.
SHIPPED = (_PACKAGE if (_PACKAGE / "data").is_dir() else _PACKAGE.parent) / "data" / "manifests"


def read_curated(name: str, kind: type[T]) -> T:
    return msgspec.toml.decode((SHIPPED / "curated" / f"{name}.toml").read_bytes(), type=kind)


@cache
def curated_digest(*names: str) -> str:
    """Return a hash of some curated files, for the key of what is worked out with their help."""
    contents = b"".join((SHIPPED / "curated" / f"{name}.toml").read_bytes() for name in names)
    return hashlib.sha256(contents).hexdigest()


def read_curated_builds() -> CuratedBuilds:
    return msgspec.json.decode((SHIPPED / "curated/builds.json").read_bytes(), type=CuratedBuilds)


def _read(path: Path, kind: type[M]) -> M | None:
    if not path.is_file():
        return None
    try:
        manifest = msgspec.json.decode(path.read_bytes(), type=kind)
    except msgspec.DecodeError as error:
        fix = "Delete it; `cudalock manifests update` writes it again."
        raise BadInput(f"{path} is not a manifest that this cudalock reads: {error}", fix) from None
    return manifest if manifest.schema == SCHEMA else None


def newest(own_folder: Path | None, file_name: str, kind: type[M]) -> M | None:
    """Return the user's copy, unless a later cudalock ships a newer one."""
    folders = [folder for folder in (own_folder, SHIPPED) if folder]
    found = [manifest for folder in folders if (manifest := _read(folder / file_name, kind))]
    return max(found, key=lambda manifest: manifest.date, default=None)


def newest_scraped(own_folder: Path | None, name: str, row: type[T]) -> Manifest[T]:
    kind: Any = Manifest
    return newest(own_folder, f"{name}.json", kind[row]) or Manifest(SCHEMA, "", (), ())


def encode(manifest: Manifest[Any]) -> bytes:
    """Write one row a line, so that a refresh reads well as a diff."""
    head = msgspec.json.encode(msgspec.structs.replace(manifest, rows=())).removesuffix(b"]}")
    rows = b",\n".join(msgspec.json.encode(row, order="deterministic") for row in manifest.rows)
    return head + b"\n" + rows + b"\n]}\n"


def edition(own_folder: Path | None) -> list[tuple[int, int]]:
    """Return a value that changes whenever a manifest does, for the key of what is derived."""
    paths = (path for folder in (own_folder, SHIPPED) if folder for path in folder.rglob("*.*"))
    return sorted((path.stat().st_size, path.stat().st_mtime_ns) for path in paths)
