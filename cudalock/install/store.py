"""The store supplies a lock's files by their hashes, from the network or from a download."""

import hashlib
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cudalock.errors import BadInput, CudalockError, NetworkError
from cudalock.findings import Code, error
from cudalock.indexes.locating import address_of
from cudalock.indexes.pypi import git
from cudalock.indexes.pypi.repository import Repository
from cudalock.lockfile import PypiPackage
from cudalock.lockfile.queries import LockedPackage

_STREAMS = 6


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Store:
    repository: Repository
    folder: Path
    progress: Callable[[str], None]
    # This is the spec's folder, where settings may name an index.
    project: Path

    @property
    def is_offline(self) -> bool:
        return self.repository.http.offline

    def path(self, package: LockedPackage) -> Path:
        """Two indexes can hold different files under one name."""
        if isinstance(package, PypiPackage) and package.is_git:
            key = hashlib.sha256(package.url.encode()).hexdigest()
            return self.folder / key[:16] / f"{package.name}.git.tar"
        return self.folder / (package.sha256[:16] or "unhashed") / Path(package.file_name).name

    def fetch_all(self, packages: Sequence[LockedPackage]) -> list[Path]:
        return self.repository.map(self.fetch, packages, workers=_STREAMS)

    def fetch(self, package: LockedPackage) -> Path:
        """Return the file, once its hash is checked."""
        path = self.path(package)
        if path.is_file() and package.sha256 in ("", sha256_of(path)):
            return path
        if self.is_offline:
            problem = "is damaged" if path.exists() else "is missing"
            fix = "Run `cudalock download` with this lock again, and copy the whole folder."
            raise BadInput(f"{path} {problem}", fix, Code.FILE_GONE)
        self.progress(f"Downloading {package.name} {package.version}")
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            partial = Path(scratch, "partial")
            if isinstance(package, PypiPackage) and package.is_git:
                self._pack_commit(package, partial)
            else:
                self._download(package, partial)
            return partial.replace(path)

    def _download(self, package: LockedPackage, path: Path) -> None:
        about = {"package": package, "found": package.file_name}
        url = address_of(self.repository, package, self.project)
        try:
            with path.open("w+b") as file:
                sha256 = self.repository.http.download(url, file)
        except NetworkError as failure:
            if failure.status not in (404, 410):
                raise
            raise CudalockError([error(Code.FILE_GONE, "from-its-index", **about)]) from None
        if package.sha256 not in ("", sha256):
            raise CudalockError(
                [error(Code.HASH_MISMATCH, "download", required=package.sha256, **about)]
            )

    def _pack_commit(self, package: PypiPackage, path: Path) -> None:
        http, tree = self.repository.http, path.with_name("tree")
        tree.mkdir()
        git.checkout(http, package.name, http.addresses.register(package.url), tree, whole=True)
        with tarfile.open(path, "w") as archive:
            archive.add(tree, ".")

    def unpack_commit(self, package: PypiPackage, folder: Path) -> Path:
        """Return the package's own folder within its repository."""
        shutil.unpack_archive(self.fetch(package), folder, "tar", filter="tar")
        return git.subdirectory(package.name, package.url, folder)
