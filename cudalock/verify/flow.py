"""This flow shows that a lock links, without installing it."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from cudalock import rules
from cudalock.binaries.elf import LIBRARY_FILE
from cudalock.classify.binaries import Binary, Contents, cuda_libraries
from cudalock.errors import NetworkError
from cudalock.findings import Code, Finding, Severity, error, warning, worded
from cudalock.indexes.cache import own_manifests
from cudalock.indexes.locating import address_of
from cudalock.indexes.pypi.repository import Repository, open_repository
from cudalock.inventory import Inventory, Package
from cudalock.inventory.lock import environments, lock_inventory, project_folder, register_logins
from cudalock.inventory.records import RecordEntry
from cudalock.lockfile import CondaPackage, Environment, PypiPackage
from cudalock.lockfile.plan import whole_plan
from cudalock.lockfile.queries import LockedPackage
from cudalock.manifests import link_names
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.links import Library, links_of
from cudalock.manifests.schema import Build
from cudalock.rules import abi, additions, links
from cudalock.rules.collisions import collisions
from cudalock.rules.link_errors import optional_binaries
from cudalock.rules.policy import Policy
from cudalock.spec.lock_folder import lock_folder
from cudalock.verify.artifacts import Artifacts, is_binary

T = TypeVar("T")
P = TypeVar("P", CondaPackage, PypiPackage)

_STREAMS = 4


@dataclass(frozen=True)
class Verified:
    """This is the result for one environment of a lock."""

    name: str
    # CUDA libraries and the binaries that link them, and the CUDA symbols that those import.
    libraries: int
    symbols: int
    # Packages whose binaries were read from their artifacts, now or in a cached earlier run.
    streamed: tuple[str, ...]
    findings: list[Finding]


def verify(
    lock: Path | None = None,
    *,
    environment: str | None = None,
    offline: bool = False,
    progress: Callable[[str], None] = lambda _: None,
) -> list[Verified]:
    lock = lock or lock_folder()
    chosen, catalog = environments(lock, environment), Catalog(own_manifests())
    with open_repository(offline=offline) as repository:
        register_logins(repository.http, chosen, lock)
        located = [_located(repository, each, project_folder(lock)) for each in chosen]
        return [_Verification(catalog, repository, each, progress).run() for each in located]


def _located(repository: Repository, environment: Environment, project: Path) -> Environment:
    """Return the environment with the addresses that its files have on this machine."""

    def located(packages: Sequence[P]) -> tuple[P, ...]:
        urls = repository.map(lambda each: address_of(repository, each, project), packages)
        return tuple(replace(each, url=url) for each, url in zip(packages, urls, strict=True))

    builds = environment.source_builds
    if builds:
        packages = tuple(replace(each, requires=located(each.requires)) for each in builds.packages)
        builds = replace(builds, toolchain=located(builds.toolchain), packages=packages)
    conda, pypi = located(environment.conda), located(environment.pypi)
    return replace(environment, conda=conda, pypi=pypi, source_builds=builds)


class _Verification:
    def __init__(
        self,
        catalog: Catalog,
        repository: Repository,
        environment: Environment,
        progress: Callable[[str], None],
    ) -> None:
        self._catalog, self._environment, self._progress = catalog, environment, progress
        self._map = repository.map
        self._artifacts = Artifacts(repository, environment.target)
        self._findings: list[Finding] = []
        self._locked: dict[Package, LockedPackage] = {}
        self._binaries: dict[Package, list[Binary]] = {}

    def run(self) -> Verified:
        environment, artifacts = self._environment, self._artifacts
        if not environment.target.is_linux:
            finding = warning(Code.UNCHECKED, "not-linux", found=environment.target.platform)
            return Verified(environment.name, 0, 0, (), [finding])
        self._progress("Listing the files of each package")
        self._find_vanished()
        listed = self._map(partial(_served, artifacts.record), environment.packages)
        files = {
            locked.url: each for locked, each in zip(environment.packages, listed, strict=True)
        }

        def read_wheel(locked: PypiPackage, variant: str) -> Build | None:
            return (
                None
                if files[locked.url] is None
                else artifacts.build(self._catalog, locked, variant)
            )

        inventory = lock_inventory(
            self._catalog, environment, lambda p: files[p.url] or (), read_wheel
        )
        self._locked = dict(zip(inventory.packages, environment.packages, strict=True))
        for package in (p for p, locked in self._locked.items() if files[locked.url] is None):
            self._unread(package)
        records = {package: files[locked.url] or {} for package, locked in self._locked.items()}
        facts, unread_hosts = self._read_binaries(records)
        policy = Policy.of_inputs(environment.inputs, is_exact=True)
        optional = self._optional(inventory)
        mismatches = abi.extension_mismatches(inventory, self._binaries, unread_hosts, optional)
        findings = [
            *rules.audit(inventory, policy, complete=True, facts=facts, optional=optional),
            *(additions.with_working_version(inventory, each) for each in mismatches),
            *abi.newer_glibc(inventory, self._binaries, optional),
            *(clash.finding() for clash in collisions(records, links.cuda_packages(inventory))),
            *self._findings,
            *links.opened_by_name(inventory, facts),
        ]
        counted, findings = links.coverage(inventory, facts), policy.applied(findings)
        streamed = tuple(sorted(package.name for package in self._binaries))
        return Verified(environment.name, counted.libraries, counted.symbols, streamed, findings)

    def _find_vanished(self) -> None:
        """What the cache knows of a file does not show that it can still be had."""
        files = [] if self._artifacts.repository.http.offline else self._environment.files
        for locked, is_there in zip(files, self._map(self._artifacts.exists, files), strict=True):
            if not is_there:
                about = {"package": locked, "found": locked.file_name}
                self._findings.append(error(Code.FILE_GONE, "from-its-index", **about))

    def _optional(self, inventory: Inventory) -> set[tuple[Package, str]]:
        found = set()
        for package, own in self._binaries.items():
            requires = [p.name for p in self._locked.values() if package.name in p.needed_by]
            dynamics = {binary.path: binary.dynamic for binary in own}
            found |= optional_binaries(inventory, package, requires, dynamics)
        return found

    def _unread(self, package: Package) -> None:
        if package.is_rebuilt:
            locked = self._locked[package]
            is_local = isinstance(locked, PypiPackage) and bool(locked.path)
            compiled = whole_plan(self._environment).compiled
            # The user's own Python code has nothing to link.
            if locked in compiled or not is_local:
                self._findings.append(warning(Code.UNCHECKED, "from-source", package=package))
        elif not any(finding.package == package.name for finding in self._findings):
            fix = shlex.join(["cudalock", "resolve", "--upgrade-package", package.name])
            self._findings.append(warning(Code.UNCHECKED, "not-served", package=package, fix=fix))

    def _read_binaries(
        self, records: dict[Package, dict[str, RecordEntry]]
    ) -> tuple[dict[Package, list[Library]], set[link_names.HostFramework]]:
        """Return each package's facts, and the frameworks whose binaries could not be read."""
        manifest, facts = links_of(self._catalog), {}
        names = {
            package: [path.rpartition("/")[2] for path in files if LIBRARY_FILE.search(path)]
            for package, files in records.items()
        }
        for package, locked in self._locked.items():
            row = manifest.of_artifact(locked.name, locked.version, locked.sha256)
            # The manifests hold only CUDA's symbols, and a companion needs its framework's too.
            if row and not self._catalog.companion_of(locked.name):
                facts[package] = manifest.libraries(row)
        self._stream([package for package in names if names[package] and package not in facts])
        needed = {h for own in self._binaries.values() for h in abi.hosts_needed(own)}
        owners = {
            p: hosts for p in names if (hosts := needed & set(map(link_names.host_of, names[p])))
        }
        self._stream([package for package in owners if package in facts])
        facts |= {package: list(cuda_libraries(own)) for package, own in self._binaries.items()}
        unserved = {finding.package for finding in self._findings}
        unread = {h for p in owners if p not in self._binaries for h in owners[p]}
        unread |= {host for host in needed if host.framework in unserved}
        return facts, unread

    def _stream(self, packages: list[Package]) -> None:
        def read(package: Package) -> Contents | None:
            self._progress(f"Reading the binaries of {package}")
            return _served(self._artifacts.binaries, self._locked[package])

        results = self._map(read, packages, workers=_STREAMS)
        for package, found in zip(packages, results, strict=True):
            if found is None:
                self._unread(package)
                continue
            platform = self._environment.target.platform
            native = [binary for binary in found.binaries if binary.dynamic.platform == platform]
            self._binaries[package] = native
            foreign = [*found.foreign, *(b.path for b in found.binaries if b not in native)]
            if files := [f"{path} {why}" for path, why in found.damaged.items()]:
                self._findings.append(
                    warning(Code.UNCHECKED, "unread-files", package=package, files=files)
                )
            if foreign:
                # Debuggers and compilers ship some for other machines on purpose.
                severity: Severity = "note" if native else "warning"
                self._findings.append(
                    worded(
                        severity, Code.UNCHECKED, "foreign-binaries", package=package, found=foreign
                    )
                )


def _served(read: Callable[[LockedPackage], T], locked: LockedPackage) -> T | None:
    try:
        return read(locked) if is_binary(locked) else None
    except NetworkError as error:
        if error.status != 404:
            raise
        return None
