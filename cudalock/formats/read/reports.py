"""This module reads what pip list, conda list and collect_env print about an environment."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import Struct

from cudalock.findings import Code, Place, warning
from cudalock.formats.read import entries, origins
from cudalock.formats.read.documents import Document
from cudalock.formats.read.listing import LOCAL, Entry, Listing

# `name version`, with conda's build and channel or pip's location after it.
_ROW = re.compile(r"(\w[\w.-]*)\s+(\d\S*)(?:\s+(\S+))?(?:\s+(\S+))?(?:\s.*)?")
_EXPORTED = re.compile(r"(\w[\w.-]*)=(\d[^=\s]*)(?:=([^=\s]+))?()")
_PLATFORM = re.compile(r"(?m)^#\s*platform:\s*(\S+)")
_DECORATION = re.compile(
    r"(?i)#.*|(package|name)\s+version.*|[-─\s]*|list of packages.*|\[notice\].*|warning:.*"
    r"|.*\b(pip3?|conda|mamba) list.*|you should consider upgrading.*"
)


def stated_platform(document: Document) -> str:
    match = _PLATFORM.search(document.text)
    return match[1] if match else ""


def _rows(document: Document) -> Iterator[tuple[Place, str, re.Match[str] | None]]:
    for number, line in enumerate(map(str.strip, document.lines), 1):
        if not _DECORATION.fullmatch(line):
            yield document.at(number), line, _ROW.fullmatch(line) or _EXPORTED.fullmatch(line)


def is_table(document: Document) -> bool:
    """`name=1.2` alone is more likely a slip in a requirements file than conda's export."""
    rows = [row for _, _, row in _rows(document)]
    return 2 * sum(bool(row and (row.re is _ROW or row[3])) for row in rows) > len(rows)


def _installed(name: str, version: str, build: str, channel: str, place: Place) -> Entry:
    is_location = bool(re.search(r"[/\\]", build))
    if build in ("", "pypi_0", "<pip>", "dev_0") or is_location or channel == "pypi":
        entry = replace(entries.pinned(name, version, place), completeness="loose")
        if is_location:
            entry = origins.located(entry, build, Path(), is_editable=True)
        elif build == "dev_0":
            entry = replace(entry, url=LOCAL)
    else:
        entry = entries.conda_package(name, version, build, channel, place)
    return replace(entry, is_installed=True)


def read_table(document: Document) -> list[Listing]:
    listing = Listing(document.name, platform=stated_platform(document))
    # pip's third column, where it has one, is a build tag or a path.
    is_pips = re.search(r"(?im)^\s*package\s+version", document.text)
    has_projects = re.search(r"(?im)^\s*package\s+version.*editable project", document.text)
    for place, line, row in _rows(document):
        if row:
            build, channel = row.groups("")[2:]
            if is_pips:
                build, channel = (
                    "".join(re.findall(r"\S*[/\\].*", line) if has_projects else ()),
                    "",
                )
            listing.entries.append(_installed(row[1], row[2], build, channel, place))
        else:
            listing.skip(place, warning(Code.UNCHECKED, "not-a-row", found=entries.excerpt(line)))
    return [listing]


class _JsonRow(Struct):
    name: str
    version: str
    build_string: str = ""
    channel: str = ""
    editable_project_location: str = ""


def read_json(document: Document, value: Any) -> list[Listing]:
    found = [
        _installed(
            *(r.name, r.version, r.build_string or r.editable_project_location, r.channel),
            document.place_of(r.name),
        )
        for r in document.shaped(value, list[_JsonRow], "list of packages")
    ]
    return [Listing(document.name, found)]


def is_collect_env(document: Document) -> bool:
    return bool(re.search(r"(?im)^[ \t]*(PyTorch version\s*:|\[(pip3?|conda)\] )", document.text))


def read_collect_env(document: Document) -> list[Listing]:
    """It shows only packages whose names it knows, so an absent wheel proves nothing."""

    def stated(label: str, pattern: str) -> list[str]:
        return re.findall(rf"(?im)^[ \t]*{label}[ \t]*:[ \t]*{pattern}", document.text)

    def first(label: str, pattern: str) -> str:
        return next(iter(stated(label, pattern)), "")

    found: dict[tuple[str, str], Entry] = {}
    for number, line in enumerate(document.lines, 1):
        tool, _, text = line.strip().partition("] ")
        if tool.startswith("[") and (row := _ROW.fullmatch(text.replace("==", " "))):
            entry = _installed(row[1], row[2], row[3] or "", row[4] or "", document.at(number))
            found.setdefault((entry.ecosystem, entry.name), entry)
    # torch.__version__ names the build, which the package's own version often does not.
    version, cuda = (
        first("PyTorch version", r"(\d\S*)"),
        first("CUDA used to build PyTorch", r"(\S+)"),
    )
    if version and not any(name == "pytorch" for _, name in found):
        if "+" not in version and re.fullmatch(r"\d+\.\d+", cuda):
            version += f"+cu{cuda.replace('.', '')}"
        elif "+" not in version and cuda == "None":
            version += "+cpu"
        place = document.find(r"(?i)PyTorch version")
        found["pypi", "torch"] = _installed("torch", version, "", "", place)
    system = " ".join(stated("(?:OS|Python platform)", "(.*)")).lower()
    platforms = {"windows": "win-64", "macos": "osx-arm64", "aarch64": "linux-aarch64"}
    listing = Listing(
        document.name,
        [replace(e, completeness="open") if e.ecosystem == "pypi" else e for e in found.values()],
        platform=next((name for word, name in platforms.items() if word in system), ""),
        python=first("Python version", r"(3\.\d+)"),
        glibc=first("Libc version", r"glibc-(2\.\d\d)"),
        driver=first("Nvidia driver version", r"(\d{3}[\d.]*)"),
        gpus=tuple(stated(r"(?:GPU models and configuration[ \t]*:[ \t]*)?GPU \d+", r"(\S.*)")),
    )
    return [listing]
