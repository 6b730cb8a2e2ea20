"""Showing that a lock links, without installing it."""

import shlex
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from cudalock.binaries.elf import LIBRARY_FILE
from cudalock.classify.binaries import Binary, Contents, cuda_libraries
from cudalock.errors import NetworkError
from cudalock.findings import Code, Finding, Severity
from cudalock.indexes import settings
from cudalock.indexes.cache import own_manifests
from cudalock.indexes.http import CONNECTIONS
from cudalock.indexes.pypi.repository import Repository, open_repository, user_index
from cudalock.inventory import Inventory, Package, locks
from cudalock.lockfile import Environment
from cudalock.manifests import link_names
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.links import Library, links_of
from cudalock.model import series_of
from cudalock.rules import builds, libraries, links
from cudalock.rules.breaks import some
from cudalock.rules.collisions import Claim, collisions
from cudalock.verify import locked_abi
from cudalock.verify.artifacts import Artifacts, Locked, as_package, is_binary

T = TypeVar("T")

_STREAMS = 4


@dataclass(frozen=True)
class Verified:
    """One environment of a lock."""

    name: str
    # CUDA libraries and the binaries that link them, and the CUDA symbols that those import.
    libraries: int
    symbols: int
    # Packages whose binaries were read from their artifacts, now or in a cached earlier run.
    streamed: tuple[str, ...]
    findings: list[Finding]


def verify(
    lock: Path = Path("lock"),
    *,
    environment: str | None = None,
    offline: bool = False,
    progress: Callable[[str], None] = lambda _: None,
) -> list[Verified]:
    chosen, catalog = locks.environments(lock, environment), Catalog(own_manifests())
    with open_repository(offline=offline) as repository:
        _register_logins(repository, chosen, lock)
        return [_Verification(catalog, repository, each, progress).run() for each in chosen]


def _register_logins(repository: Repository, environments: list[Environment], lock: Path) -> None:
    """A lock holds no credentials; the user's own settings may."""
    from cudalock.indexes.conda.channels import channel_url

    repository.http.register(user_index(lock.absolute().parent))
    for name in {package.channel for each in environments for package in each.conda}:
        repository.http.register(channel_url(name, settings.conda_settings()))


class _Verification:
    def __init__(
        self,
        catalog: Catalog,
        repository: Repository,
        environment: Environment,
        progress: Callable[[str], None],
    ) -> None:
        self._catalog, self._environment, self._progress = catalog, environment, progress
        site = f"lib/python{series_of(environment.target.python)}/site-packages"
        self._artifacts = Artifacts(repository, site)
        self._findings: list[Finding] = []
        self._locked: dict[Package, Locked] = {}
        self._binaries: dict[Package, list[Binary]] = {}

    def run(self) -> Verified:
        environment = self._environment
        if not environment.target.is_linux:
            message = (
                f"link checks are for Linux, and this lock is for {environment.target.platform}"
            )
            return Verified(
                environment.name, 0, 0, (), [Finding(Code.UNCHECKED, "warning", message)]
            )
        claims = self._list_files()
        release = next(iter(self._catalog.releases_within(environment.cuda or "0")), None)
        inventory = Inventory(self._catalog, environment.target, tuple(self._locked), release)
        facts, unread_hosts = self._read_binaries(claims)
        stack = links.cuda_packages(inventory)
        findings = [
            *libraries.duplicates(inventory),
            *libraries.mixed_majors(inventory),
            *(f for f in builds.unfit(inventory) if f.code == Code.MIXED_CUDA_MAJORS),
            *builds.unmet_needs(inventory),
            *links.unlinked(inventory, facts, complete=True),
            *locked_abi.extension_mismatches(inventory, self._binaries, unread_hosts),
            *locked_abi.newer_glibc(inventory, self._binaries),
            *(
                Finding(Code.FILE_COLLISION, c.severity, str(c), "Keep one of them.", c.first.name)
                for c in collisions(claims, stack)
            ),
            *self._findings,
            *_opened_by_name(inventory, facts),
        ]
        counted = links.coverage(inventory, facts)
        streamed = tuple(sorted(package.name for package in self._binaries))
        findings = list(locks.with_acceptances(environment, findings))
        return Verified(environment.name, counted.libraries, counted.symbols, streamed, findings)

    def _list_files(self) -> dict[Package, dict[str, Claim]]:
        self._progress("Listing the files of each package")
        packages = self._environment.packages
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            listings = list(pool.map(lambda p: self._served(self._artifacts.claims, p), packages))
        claims = {}
        for locked, files in zip(packages, listings, strict=True):
            package = as_package(self._catalog, self._environment, locked, files or ())
            self._locked[package] = locked
            claims[package] = files or {}
            if files is None:
                self._unread(package)
        return claims

    def _served(self, read: Callable[[Locked], T], locked: Locked) -> T | None:
        if not is_binary(locked):
            return None
        try:
            return read(locked)
        except NetworkError as error:
            if error.status != 404:
                raise
            return None

    def _unread(self, package: Package) -> None:
        locked = self._locked[package]
        why = "its index no longer serves it"
        fix = shlex.join(["cudalock", "resolve", "--upgrade-package", locked.name])
        if not is_binary(locked):
            why, fix = "it is built from source", "Run `cudalock doctor` once it is installed."
        self._unchecked(package, "warning", f"{package} was not checked: {why}", fix)

    def _unchecked(self, package: Package, severity: Severity, message: str, fix: str) -> None:
        self._findings.append(Finding(Code.UNCHECKED, severity, message, fix, package.name))

    def _read_binaries(
        self, claims: dict[Package, dict[str, Claim]]
    ) -> tuple[dict[Package, list[Library]], set[link_names.HostFramework]]:
        """The facts of every package, and the frameworks whose binaries could not be read."""
        manifest, facts = links_of(self._catalog), {}
        names = {
            package: [path.rpartition("/")[2] for path in files if LIBRARY_FILE.search(path)]
            for package, files in claims.items()
        }
        for package, locked in self._locked.items():
            row = manifest.of_artifact(locked.name, locked.version, locked.sha256)
            # The manifests hold only CUDA's symbols, and a companion needs its framework's too.
            framework = self._catalog.framework_of(locked.name)
            if row and not (framework and framework.companion_of):
                facts[package] = manifest.libraries(row)
        self._stream([package for package in names if names[package] and package not in facts])
        needed = {h for own in self._binaries.values() for h in locked_abi.hosts_needed(own)}
        holders = {
            p: hosts for p in names if (hosts := needed & set(map(link_names.host_of, names[p])))
        }
        self._stream([package for package in holders if package in facts])
        facts |= {package: list(cuda_libraries(own)) for package, own in self._binaries.items()}
        unserved = {finding.package for finding in self._findings}
        unread = {h for p in holders if p not in self._binaries for h in holders[p]}
        unread |= {host for host in needed if host.framework in unserved}
        return facts, unread

    def _stream(self, packages: list[Package]) -> None:
        def read(package: Package) -> Contents | None:
            self._progress(f"Reading the binaries of {package}")
            return self._served(self._artifacts.binaries, self._locked[package])

        with ThreadPoolExecutor(_STREAMS) as pool:
            results = list(pool.map(read, packages))
        for package, found in zip(packages, results, strict=True):
            if found is None:
                self._unread(package)
                continue
            platform = self._environment.target.platform
            native = self._binaries[package] = [
                b for b in found.binaries if b.dynamic.platform == platform
            ]
            foreign = [*found.foreign, *(b.path for b in found.binaries if b not in native)]
            fix = "Use another build or version of it."
            if found.damaged:
                files = some(f"{path} {why}" for path, why in found.damaged.items())
                self._unchecked(package, "warning", f"{package} was not checked: {files}", fix)
            if foreign:
                # Debuggers and compilers ship some for other machines on purpose.
                message = f"{package} has binaries for another kind of machine: {some(foreign)}"
                self._unchecked(package, "note" if native else "warning", message, fix)


def _opened_by_name(inventory: Inventory, facts: links.Facts) -> Iterator[Finding]:
    for package, build in inventory.builds:
        if build.needs and facts.get(package) == []:
            message = f"{package} opens CUDA's libraries by name, so no symbols could be compared"
            yield Finding(Code.UNCHECKED, "note", message, package=package.name)
