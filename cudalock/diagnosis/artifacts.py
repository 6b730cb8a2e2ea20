"""The files and binaries of a lock's packages, read from their indexes without installing."""

import re
from dataclasses import dataclass

from cudalock.conda import contents
from cudalock.diagnosis.collisions import Claim
from cudalock.linking.elf import LIBRARY_FILE
from cudalock.lockfile import CondaPackage, PypiPackage
from cudalock.net.remote_zip import remote_zip
from cudalock.pypi.repository import Repository
from cudalock.scrape.binaries import Contents, read_binaries

Locked = CondaPackage | PypiPackage


@dataclass(frozen=True)
class Artifacts:
    repository: Repository
    # Where wheels go, within the prefix.
    site: str

    def claims(self, package: Locked) -> dict[str, Claim]:
        """The files of code, by the path at which they would be installed."""

        def read() -> dict[str, Claim]:
            found = (
                self._of_conda(package)
                if isinstance(package, CondaPackage)
                else self._of_wheel(package)
            )
            return {p: c for p, c in found.items() if p.endswith(".py") or LIBRARY_FILE.search(p)}

        cache, key = self.repository.cache, f"{package.sha256} {self.site}"
        return cache.remember("claims", key, dict[str, Claim], read) if package.sha256 else read()

    def binaries(self, package: Locked) -> Contents:
        http, cache = self.repository.http, self.repository.cache
        return read_binaries(http, cache, package.url, package.sha256)

    def _of_wheel(self, package: PypiPackage) -> dict[str, Claim]:
        with remote_zip(self.repository.http, package.url) as archive:
            return {
                self._installed_at(entry.filename): Claim(
                    entry.file_size, "crc32", f"{entry.CRC:x}"
                )
                for entry in archive.infolist()
            }

    def _installed_at(self, name: str) -> str:
        match = re.fullmatch(r"[^/]+\.data/(\w+)/(.*)", name)
        if match is None or match[1] in ("purelib", "platlib"):
            return f"{self.site}/{match[2] if match else name}"
        return match[2] if match[1] == "data" else name

    def _of_conda(self, package: CondaPackage) -> dict[str, Claim]:
        return {
            re.sub("^site-packages", self.site, entry.path): Claim(
                entry.size_in_bytes, "sha256" if entry.sha256 else "", entry.sha256 or ""
            )
            for entry in contents.path_entries(self.repository.http, package.url)
        }
