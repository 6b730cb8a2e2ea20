"""The store supplies a lock's files by their hashes, from the network or from a download."""

import hashlib
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cudalock.errors import BadInput, CudalockError, NetworkError
from cudalock.files import sha256_of
from cudalock.findings import Code, error
from cudalock.indexes.locating import address_of
from cudalock.indexes.pypi import git
from cudalock.indexes.pypi.repository import Repository
from cudalock.install import commits
from cudalock.lockfile import PypiPackage
from cudalock.lockfile.queries import LockedPackage

_STREAMS = 6


@dataclass(frozen=True)
class Store:
    repository: Repository
    folder: Path
    progress: Callable[[str], None]
    # This is the spec's folder, where settings may name an index.
    project: Path
    # A file is hashed once in a run.
    _checked: set[Path] = field(default_factory=set)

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
        if path in self._checked or (path.is_file() and self._is_sound(package, path)):
            self._checked.add(path)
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
            partial.replace(path)
        self._checked.add(path)
        return path

    def _is_sound(self, package: LockedPackage, path: Path) -> bool:
        if not (isinstance(package, PypiPackage) and package.is_git):
            return package.sha256 in ("", sha256_of(path))
        with tempfile.TemporaryDirectory() as scratch:
            try:
                commits.unpack(path, git.split_revision(package.url)[1], Path(scratch))
            except commits.DamagedCommit:
                return False
        return True

    def public_addresses(self, packages: Sequence[PypiPackage]) -> dict[PypiPackage, str]:
        """Return the addresses that hold no secret, and that uv may therefore keep."""
        if self.is_offline or not packages:
            return {}
        urls = self.repository.map(lambda p: address_of(self.repository, p, self.project), packages)
        addresses, found = self.repository.http.addresses, {}
        for package, url in zip(packages, urls, strict=True):
            private, login = addresses.reveal(url)
            has_login = login or any(each.login for each, _ in addresses.nearest(private))
            if url.startswith("http") and private == url and not has_login:
                found[package] = url
        return found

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
        source = http.addresses.register(package.url)
        # The lock has no login. The spec's is for the same repository, at the revision it named.
        repository = git.split_revision(source.private)[0]
        for address, _ in http.addresses.nearest(source.private):
            if address.login and git.split_revision(address.private)[0] == repository:
                source = replace(source, login=address.login)
        git.checkout(http, package.name, source, tree, whole=True)
        commits.pack(tree, path)

    def unpack_commit(self, package: PypiPackage, folder: Path) -> Path:
        """Return the package's own folder within its repository."""
        commits.unpack(self.fetch(package), git.split_revision(package.url)[1], folder)
        return git.subdirectory(package.name, package.url, folder)
