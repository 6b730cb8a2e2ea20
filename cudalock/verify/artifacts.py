"""The files and binaries of a lock's packages, read from their indexes without installing."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from cudalock.binaries.elf import LIBRARY_FILE
from cudalock.classify.binaries import Contents, read_binaries
from cudalock.classify.wheels import bundled_components
from cudalock.indexes.conda import contents
from cudalock.indexes.pypi.repository import Repository
from cudalock.indexes.remote_zip import remote_zip
from cudalock.inventory import Package
from cudalock.lockfile import CondaPackage, Environment, PypiPackage
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import HASH_DIGITS, Build
from cudalock.model import series_of
from cudalock.rules.collisions import Claim

Locked = CondaPackage | PypiPackage


def is_binary(locked: Locked) -> bool:
    return isinstance(locked, CondaPackage) or locked.file.endswith(".whl")


def as_package(
    catalog: Catalog, environment: Environment, locked: Locked, paths: Iterable[str]
) -> Package:
    """With a build only if the lock counts it as a user of the GPU."""
    is_conda, name = isinstance(locked, CondaPackage), locked.name
    framework = catalog.conda_framework_in(name) if is_conda else catalog.framework_of(name)
    package = Package("conda" if is_conda else "pypi", name, locked.version)
    if not (framework and environment.cuda and (is_conda or catalog.carries_build(name))):
        return package
    is_listed = framework.name in environment.frameworks
    may_idle = framework.optional or framework.runs_without_cuda or not locked.in_stack
    if may_idle and not is_listed:
        return package
    platform, cuda = environment.target.platform, series_of(environment.cuda)
    build = None if is_conda else catalog.builds.get((name, locked.version, platform))
    if not (build and locked.sha256[:HASH_DIGITS] in build.hashes.split()):
        bundles = bundled_components(catalog, paths)
        build = Build(name, locked.version, platform, "other", cuda, "", bundles=bundles)
    return replace(package, build=build, listed=is_listed)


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
