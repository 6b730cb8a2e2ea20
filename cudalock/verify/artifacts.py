"""This module reads the files and binaries of a lock's packages, without installing them."""

import re
from dataclasses import dataclass
from functools import partial

from cudalock.classify.wheels import WheelFile, wheel_build
from cudalock.errors import NetworkError
from cudalock.indexes.conda import contents
from cudalock.indexes.pypi.interpreter import Interpreter, python_folder
from cudalock.indexes.pypi.metadata import Metadata, archive_metadata
from cudalock.indexes.pypi.repository import Repository
from cudalock.indexes.remote_zip import remote_zip
from cudalock.inventory.records import RecordEntry
from cudalock.linking.elf import LIBRARY_FILE
from cudalock.lockfile import CondaPackage, PypiPackage
from cudalock.lockfile.queries import LockedPackage
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import Build
from cudalock.model import Target


def is_binary(locked: LockedPackage) -> bool:
    return isinstance(locked, CondaPackage) or (locked.file.endswith(".whl") and not locked.path)


@dataclass(frozen=True)
class Artifacts:
    repository: Repository
    target: Target

    @property
    def site(self) -> str:
        return f"lib/{python_folder(self.target.python)}/site-packages"

    def exists(self, package: LockedPackage) -> bool:
        http = self.repository.http
        if path := http.local_path(package.url):
            return path.exists()
        try:
            with http.stream(package.url, {"Range": "bytes=0-0"}):
                return True
        except NetworkError as error:
            if error.status not in (404, 410):
                raise
            return False

    def record(self, package: LockedPackage) -> dict[str, RecordEntry]:
        """Return the files of code, by the path at which they would be installed."""

        def read() -> dict[str, RecordEntry]:
            found = (
                self._of_conda(package)
                if isinstance(package, CondaPackage)
                else self._of_wheel(package)
            )
            return {p: c for p, c in found.items() if p.endswith(".py") or LIBRARY_FILE.search(p)}

        cache, key = self.repository.cache, f"{package.sha256} {self.site}"
        return (
            cache.remember("claims", key, dict[str, RecordEntry], read)
            if package.sha256
            else read()
        )

    def build(self, catalog: Catalog, locked: PypiPackage, variant: str) -> Build:
        cache, open_wheel = (
            self.repository.cache,
            partial(remote_zip, self.repository.http, locked.url),
        )

        def read() -> Metadata:
            with open_wheel() as archive:
                return archive_metadata(archive)

        metadata = partial(
            cache.remember, "locked-metadata", locked.sha256 or locked.url, Metadata, read
        )
        names = locked.name, locked.version, locked.file
        wheel = WheelFile(*names, metadata, open_wheel, locked.url, locked.sha256, variant)
        return wheel_build(catalog, wheel, Interpreter(self.target), cache)

    def _of_wheel(self, package: PypiPackage) -> dict[str, RecordEntry]:
        with remote_zip(self.repository.http, package.url) as archive:
            entries = archive.infolist()
        return {
            self._installed_at(e.filename): RecordEntry(e.file_size, "crc32", f"{e.CRC:x}")
            for e in entries
        }

    def _installed_at(self, name: str) -> str:
        match = re.fullmatch(r"[^/]+\.data/(\w+)/(.*)", name)
        if match is None or match[1] in ("purelib", "platlib"):
            return f"{self.site}/{match[2] if match else name}"
        return match[2] if match[1] == "data" else name

    def _of_conda(self, package: CondaPackage) -> dict[str, RecordEntry]:
        return {
            re.sub("^site-packages", self.site, entry.path): RecordEntry(
                entry.size_in_bytes, "sha256" if entry.sha256 else "", entry.sha256 or ""
            )
            for entry in contents.path_entries(self.repository.http, package.url)
        }
