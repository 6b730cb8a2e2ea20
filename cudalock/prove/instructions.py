"""This module finds the packages that a project tells its readers to install, beside its spec.

A part of a repository often has a requirements file of its own, or a `pip install` line in its
README. The project has then vouched for that name, as it has for one under an extra.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cudalock.errors import BadInput
from cudalock.findings import Place
from cudalock.formats import read
from cudalock.formats.read.docker_stage import Stage
from cudalock.formats.read.docker_syntax import commands
from cudalock.formats.read.documents import load
from cudalock.formats.read.listing import Listing

_LISTS = "*requirements*.txt", "requirements/*.txt", "environment*.y*ml"
_GUIDE = re.compile(r"(?i)(readme|install\w*)(\.(md|rst|txt))?")
# A command has a line or quotes of its own. In a sentence, the words after it are no packages.
_PIP_INSTALL = re.compile(r"(?m)(?:^[ \t$!%>]*|`)(?:python3? -m |uv )?(pip3? install [^`\n]+)")


def packages_told_to_install(project: Path, importer: str) -> list[str]:
    """Name them, from the folder of the importing file up to the project's.

    A name that is to come from a URL or from another index is left out, since on the default
    index it may be a stranger's.
    """
    names = []
    for folder in Path(importer).parents or [Path()]:
        for listing in _listings(project / folder):
            for entry in listing.entries:
                sources = entry.sources or listing.sources
                is_from_elsewhere = entry.url or sources.urls or entry.ecosystem != "pypi"
                if not (is_from_elsewhere or entry.is_constraint):
                    names.append(entry.name)
    return list(dict.fromkeys(names))


def _listings(folder: Path) -> Iterator[Listing]:
    """The user did not name these files, so one that cannot be read is no error."""
    for pattern in _LISTS:
        for path in sorted(folder.glob(pattern)):
            with suppress(BadInput):
                yield from read.read(path)[0]
    for path in sorted(folder.iterdir()):
        if _GUIDE.fullmatch(path.name) and path.is_file():
            with suppress(BadInput):
                yield from _pip_lines(path)


def _pip_lines(guide: Path) -> Iterator[Listing]:
    place = Place(guide.name)
    for line in _PIP_INSTALL.findall(load(guide).text.replace("\\\n", " ")):
        stage = Stage(Listing(guide.name), guide.parent, lambda _: [])
        try:
            for words in commands(line):
                stage.run(words, lambda _: place)
        except ValueError:
            continue
        if all(finding.severity == "note" for finding in stage.listing.unread):
            yield stage.listing
