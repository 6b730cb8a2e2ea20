"""These helpers let a measuring tool take a few files out of an index's wheels."""

import re
from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version

from cudalock.indexes.pypi.pages import File
from cudalock.indexes.pypi.repository import Repository, user_index
from cudalock.indexes.remote_zip import remote_zip

LINUX_WHEEL = r"linux\w*_x86_64\.whl$"


def releases(repository: Repository, project: str, pattern: str) -> Iterator[tuple[str, File]]:
    """Yield each final release, newest first, with its last file whose name matches."""
    page = repository.page(repository.http.register(user_index(Path.cwd())), project)
    for version, packed in page.releases:
        files = [file for file in page.unpack(packed).files if re.search(pattern, file.name)]
        if files and not Version(version).is_prerelease:
            yield version, files[-1]


def extract(repository: Repository, file: File, pattern: str, folder: Path) -> list[Path]:
    """Read the members whose names match by Range request, and return where they now are."""
    with remote_zip(repository.http, file.url) as archive:
        members = [each for each in archive.infolist() if re.search(pattern, each.filename)]
        members.sort(key=lambda member: member.header_offset)
        return [Path(archive.extract(each, folder)) for each in members if not each.is_dir()]
