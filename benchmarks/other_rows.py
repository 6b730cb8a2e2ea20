"""A copy of cudalock that ships other rows than its own."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path

from cudalock.manifests import store

Rows = list[dict]


def copy_with(folder: Path, changed: Callable[[str, Rows], Rows]) -> Path:
    """Return a folder for PYTHONPATH. `changed` is given each file's table and rows."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(Path(store.__file__).parents[1], folder / "cudalock")
    manifests = shutil.copytree(store.SHIPPED, folder / "data" / "manifests")
    for path in manifests.rglob(f"*{store.SUFFIX}"):
        table = path.stem if path.parent == manifests else path.parent.name
        rows = changed(table, list(map(json.loads, path.read_bytes().splitlines())))
        lines = (json.dumps(row, separators=(",", ":")) + "\n" for row in rows)
        path.write_text("".join(lines), "utf-8")
    return folder
