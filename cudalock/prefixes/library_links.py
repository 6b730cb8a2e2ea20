"""This module fills a folder that puts a prefix's CUDA libraries, and no others, on the path.

conda's whole lib folder would also replace OpenSSL and the like in every other program.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def make_links(folder: Path, targets: Iterable[Path], unversioned: Iterable[Path] = ()) -> None:
    """Make the folder hold a link to each of the files, and no other link.

    The link to one of the `unversioned` files has a name that ends in ".so".
    """
    wanted = {path.name: os.path.relpath(path, folder) for path in targets}
    for path in unversioned:
        wanted.setdefault(path.name.partition(".so")[0] + ".so", os.path.relpath(path, folder))
    present = {path.name: str(path.readlink()) for path in folder.glob("*") if path.is_symlink()}
    for name, target in present.items():
        if wanted.get(name) != target:
            (folder / name).unlink(missing_ok=True)
    for name, target in wanted.items():
        if present.get(name) != target:
            folder.mkdir(parents=True, exist_ok=True)
            # Several jobs may start at once.
            with suppress(FileExistsError):
                (folder / name).symlink_to(target)
    if not wanted:
        with suppress(OSError):
            folder.rmdir()
