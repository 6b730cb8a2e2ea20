"""This module reads conda's environment.yml."""

import re
from dataclasses import replace
from typing import Any

from msgspec import Struct

from cudalock.findings import Code, warning
from cudalock.formats.read import entries
from cudalock.formats.read.documents import Document
from cudalock.formats.read.listing import Listing
from cudalock.formats.read.requirements import PipInstall

# conda-lock's `# [linux]` and mamba's `sel(linux):`.
_SELECTORS = {
    "linux": "sys_platform == 'linux'",
    "linux64": "sys_platform == 'linux' and platform_machine == 'x86_64'",
    "aarch64": "platform_machine == 'aarch64'",
    "unix": "os_name == 'posix'",
    "osx": "sys_platform == 'darwin'",
    "win": "sys_platform == 'win32'",
    "win64": "sys_platform == 'win32'",
    "not osx": "sys_platform != 'darwin'",
    "not win": "sys_platform != 'win32'",
    "not linux": "sys_platform != 'linux'",
}


class _File(Struct):
    # A key with nothing after it reads as "".
    dependencies: list[str | dict[str, str | list[str]]] | str
    channels: list[str] | str = ""
    platforms: list[str] = []
    variables: dict[str, str] | str = ""


def read(document: Document, value: dict[str, Any]) -> list[Listing]:
    lowered = {key.lower(): item for key, item in value.items()}
    file = document.shaped(lowered, _File, "environment file")
    channels = {
        (name if "://" in name else name.lower()).rstrip("/"): document.place_of(name)
        for name in _each(file.channels)
    }
    listing = Listing(document.name, channels=list(channels), mentions=channels)
    if isinstance(file.variables, dict):
        listing.variables = file.variables
    install = PipInstall(listing, document.path.parent.joinpath)
    for item in _each(file.dependencies):
        for key, texts in item.items() if isinstance(item, dict) else [("", item)]:
            for text in _each(texts):
                place = document.place_of(text)
                if key.lower() == "pip":
                    install.read_line(text, place)
                    continue
                comment = re.search(r"#\s*\[([a-z0-9 ]+)\]\s*$", document.lines[place.line - 1])
                selector = key.removeprefix("sel(").removesuffix(")") or (comment and comment[1])
                try:
                    if key and selector not in _SELECTORS:
                        raise ValueError(f"{key!r} is not a section that conda knows")
                    entry = entries.conda_spec(text, place)
                except ValueError as error:
                    listing.skip(
                        place, warning(Code.UNCHECKED, "not-a-conda-package", found=text, why=error)
                    )
                else:
                    marker = _SELECTORS.get(selector or "", "")
                    listing.entries.append(replace(entry, marker=marker))
    listing.entries += install.entries
    listing.sources = install.sources
    return [replace(listing, platform=str(name)) for name in file.platforms] or [listing]


def _each(value: Any) -> list[Any]:
    return [item for item in (value if isinstance(value, list) else [value]) if item]
