"""This module has uv install exactly the files that it is given."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomli_w
from packaging.utils import parse_wheel_filename

from cudalock.indexes.uv import Uv
from cudalock.install.store import Store, sha256_of
from cudalock.lockfile import PypiPackage


def install_wheels(
    uv: Uv, store: Store, where: Sequence[str | Path], wheels: Sequence[PypiPackage | Path]
) -> None:
    """`where` holds uv's options for the destination.

    uv fetches what it can, since its cache makes a second environment nearly free. The store has
    the logins and settings that uv lacks, and tells a file that has gone from a sick index.
    """
    locked = [each for each in wheels if isinstance(each, PypiPackage)]
    own = [
        each
        for each in locked
        if store.is_offline or not each.url.startswith("http") or "$" in each.url
    ]
    with tempfile.TemporaryDirectory() as scratch:
        listing = Path(scratch, "pylock.toml")
        command: tuple[str | Path, ...] = (
            "pip",
            "install",
            *where,
            "--no-deps",
            "--reinstall",
            "-r",
            listing,
        )
        command += ("--preview-features", "pylock")
        _write(listing, wheels, dict(zip(own, store.fetch_all(own), strict=True)))
        if own == locked:
            uv.run(*command)
        # Online, uv downloads a cached file again if its server sent no cache headers.
        elif uv.attempt(*command, "--offline").returncode and uv.attempt(*command).returncode:
            _write(listing, wheels, dict(zip(locked, store.fetch_all(locked), strict=True)))
            uv.run(*command)


def _write(
    listing: Path, wheels: Sequence[PypiPackage | Path], fetched: Mapping[PypiPackage, Path]
) -> None:
    def entry(wheel: PypiPackage | Path) -> dict[str, Any]:
        if isinstance(wheel, PypiPackage) and wheel not in fetched:
            file = {"name": wheel.file, "url": wheel.url, "hashes": {"sha256": wheel.sha256}}
        else:
            path = fetched[wheel] if isinstance(wheel, PypiPackage) else wheel
            file = {
                "name": path.name,
                "path": str(path.resolve()),
                "hashes": {"sha256": sha256_of(path)},
            }
        name, version, *_ = parse_wheel_filename(str(file["name"]))
        return {"name": name, "version": str(version), "wheels": [file]}

    document = {"lock-version": "1.0", "created-by": "cudalock", "packages": [*map(entry, wheels)]}
    listing.write_text(tomli_w.dumps(document), "utf-8")
