"""This module has uv choose what an installer would, for the entries that a file leaves open."""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from cudalock.findings import Code, Finding, Place, note, warning
from cudalock.formats.read import entries
from cudalock.formats.read.listing import Entry
from cudalock.indexes.uv import Uv
from cudalock.inventory.files.environments import FileEnvironment
from cudalock.manifests.recipes import recipe_for

_UV_PLATFORMS = {
    "linux-64": "x86_64-manylinux_2_35",
    "linux-aarch64": "aarch64-manylinux_2_35",
    "win-64": "windows",
    "osx-arm64": "aarch64-apple-darwin",
}


def resolved(uv: Uv, environment: FileEnvironment, python: str) -> FileEnvironment | Finding:
    """No package's code is run, so one that has only source keeps its entry as it is."""
    own = {
        entry.name: entry
        for entry in environment.entries
        if entry.ecosystem == "pypi" and entry.completeness == "open" and not entry.is_constraint
        if not (entry.url or recipe_for(entry.name))
    }
    from_conda = {entry.name for entry in environment.entries if entry.ecosystem == "conda"}
    sources, place = environment.sources, Place(environment.listings[0].file)
    if not own or environment.target.platform not in _UV_PLATFORMS:
        return environment
    if from_conda - {"python", "pip"}:
        return place.mark(note(Code.UNCHECKED, "conda-not-resolved"))
    python = python if python in environment.pythons else environment.pythons[-1]
    options = [f"--index={url}" for url in sources.extra_indexes if "://" in url]
    if "://" in sources.index:
        options.append(f"--default-index={sources.index}")
    options += [f"--find-links={url}" for url in sources.links if "://" in url]
    options += [f"--python-version={python}", f"--python={sys.executable}"]
    options += [f"--python-platform={_UV_PLATFORMS[environment.target.platform]}"]
    with tempfile.TemporaryDirectory() as name:
        wanted, limits, pins = (Path(name, f"{each}.txt") for each in ("wanted", "limits", "pins"))
        asked = [e for e in environment.entries if e.name in own and not e.is_constraint]
        wanted.write_text("\n".join(map(_line, asked)), "utf-8")
        bounds = (e.name + e.specifier for e in environment.entries if e.is_constraint)
        limits.write_text("\n".join(bounds), "utf-8")
        # pip takes the best version from all its indexes.
        fixed = "--no-build", "--no-annotate", "--no-header", "--index-strategy=unsafe-best-match"
        done = uv.attempt(
            "pip", "compile", "--quiet", *fixed, *options, wanted, "-c", limits, "-o", pins
        )
        if done.returncode:
            return place.mark(
                warning(Code.UNCHECKED, "not-resolved", why=" ".join(done.stdout.split())[:400])
            )
        found = [entries.requirement(line, place) for line in pins.read_text("utf-8").splitlines()]
    chosen = [
        replace(
            own.get(e.name, e), version=e.version, specifier=e.specifier, completeness="complete"
        )
        for e in found
    ]
    others = (e for e in environment.entries if e.name not in own and not e.is_constraint)
    return replace(environment, entries=(*chosen, *others))


def _line(entry: Entry) -> str:
    return entry.name + (f"[{','.join(entry.extras)}]" if entry.extras else "") + entry.specifier
