"""This module keeps each release's bytecode apart, since compiling is most of a first import.

Python tells a changed source by its size and second, which two releases can share.
"""

import hashlib
import shutil
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

_LABEL = "releases.txt"
_MOST_SET_ASIDE = 300


def match_bytecode(root: Path, site: Path, sources: Mapping[str, Iterable[str]]) -> None:
    """Leave only the bytecode of the installed releases where Python looks for it.

    `root` is Python's cache prefix, and `sources` has each release's paths from `site`. Other
    releases' bytecode is set aside, since a search often comes back to one.
    """
    compiled, shelf = root / site.relative_to(site.anchor), root / "set-aside"
    compiled.mkdir(parents=True, exist_ok=True)
    shelf.mkdir(exist_ok=True)
    for loose_module in compiled.glob("*.pyc"):
        loose_module.unlink()

    # Several packages can put modules into one folder.
    releases_in = defaultdict(set)
    for release, paths in sources.items():
        for name in {path.partition("/")[0] for path in paths if "/" in path}:
            releases_in[name].add(release)
    for name, releases in releases_in.items():
        folder = compiled / name
        label = hashlib.sha256(repr((str(folder), sorted(releases))).encode()).hexdigest()
        _swap(folder, label, shelf)

    oldest_first = sorted(shelf.iterdir(), key=lambda each: each.stat().st_ctime)
    for each in oldest_first[:-_MOST_SET_ASIDE]:
        shutil.rmtree(each)


def _swap(folder: Path, wanted: str, shelf: Path) -> None:
    label = folder / _LABEL
    present = label.read_text("ascii") if label.exists() else ""
    if present == wanted:
        return
    if present:
        folder.rename(shelf / present)
    elif folder.exists():
        shutil.rmtree(folder)
    if (shelf / wanted).exists():
        (shelf / wanted).rename(folder)
    else:
        folder.mkdir()
        label.write_text(wanted, "ascii")
