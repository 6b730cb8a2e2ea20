"""Some builds download from other hosts, so unattended runs build only sdists that were read."""

from collections.abc import Callable
from pathlib import Path

from cudalock.errors import CudalockError
from cudalock.findings import Code, Finding
from cudalock.indexes.pypi.metadata import Metadata
from cudalock.indexes.pypi.pages import File
from cudalock.lockfile import Environment
from cudalock.prove.contents import PrefixFiles
from cudalock.prove.scratch import ScratchPrefix
from cudalock.prove.sdists import MetadataBuilder

LIST = Path(__file__).with_name("read_sdists.txt")


def is_read(file_name: str) -> bool:
    return file_name in LIST.read_text("utf-8").split()


class GuardedPrefix(ScratchPrefix):
    def holding(self, environment: Environment, progress: Callable[[str], None]) -> PrefixFiles:
        built = [p for p in environment.pypi if not (p.file.endswith(".whl") or p.path)]
        if unread := [package.file for package in built if not is_read(package.file)]:
            message = f"not among the sdists that have been read: {' '.join(unread)}"
            raise CudalockError([Finding(Code.SOURCE_BUILD, "error", message)])
        return super().holding(environment, progress)


class GuardedBuilder(MetadataBuilder):
    def __call__(self, project: str, file: File, stated: Metadata) -> Metadata | None:
        if not is_read(file.name):
            print(f"not among the sdists that have been read: {file.name}")
            return None
        return super().__call__(project, file, stated)
