"""This flow shows that a lock links, without installing it."""

import dataclasses
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from cudalock import rules
from cudalock.errors import NetworkError
from cudalock.findings import Code, Finding, Severity, error, warning, worded
from cudalock.indexes.locating import address_of
from cudalock.indexes.pypi.repository import Repository, open_repository
from cudalock.inventory import Inventory, Package
from cudalock.inventory.lock import (
    artifact_of_locked,
    environments,
    lock_inventory,
    project_folder,
    register_logins,
)
from cudalock.inventory.providers import LinkView
from cudalock.inventory.records import RecordEntry
from cudalock.linking.elf import LIBRARY_FILE
from cudalock.linking.export_rows import exports_of
from cudalock.linking.facts import LinkFacts
from cudalock.linking.sources import FactSources
from cudalock.lockfile import CondaPackage, Environment, PypiPackage
from cudalock.lockfile.plan import whole_plan
from cudalock.lockfile.queries import LockedPackage
from cudalock.manifests import link_names
from cudalock.manifests.catalog import Catalog, open_catalog
from cudalock.manifests.schema import Build
from cudalock.rules import linkage
from cudalock.rules.collisions import collisions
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
    chosen, catalog = environments(lock, environment), open_catalog(offline=offline)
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
        self._http = repository.http
        self._sources = FactSources(catalog, environment.target.platform, repository.cache)
        self._streamed: dict[Package, LinkFacts] = {}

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
        inventory = self._with_link_facts(inventory, records)
        policy = Policy.of_inputs(environment.inputs, is_exact=True)
        cuda_packages = LinkView(inventory, complete=True).cuda_packages
        findings = [
            *rules.audit(inventory, policy, complete=True),
            *(clash.finding() for clash in collisions(records, cuda_packages)),
            *self._findings,
            *linkage.opened_by_name(inventory),
        ]
        counted, findings = linkage.coverage(inventory), policy.applied(findings)
        streamed = tuple(sorted(package.name for package in self._streamed))
        return Verified(environment.name, counted.libraries, counted.symbols, streamed, findings)

    def _find_vanished(self) -> None:
        """What the cache knows of a file does not show that it can still be had."""
        files = [] if self._artifacts.repository.http.offline else self._environment.files
        for locked, is_there in zip(files, self._map(self._artifacts.exists, files), strict=True):
            if not is_there:
                about = {"package": locked, "found": locked.file_name}
                self._findings.append(error(Code.FILE_GONE, "from-its-index", **about))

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

    def _with_link_facts(
        self, inventory: Inventory, records: dict[Package, dict[str, RecordEntry]]
    ) -> Inventory:
        """Give every package with binaries the facts of its very file."""
        libraries = {p: list(filter(LIBRARY_FILE.search, files)) for p, files in records.items()}
        # The manifests hold only CUDA's symbols of a companion, which needs its framework's too.
        is_companion = self._catalog.companion_of
        self._stream(
            [p for p in libraries if libraries[p] and (not p.facts or is_companion(p.name))]
        )
        known = (self._streamed.get(package, package.facts) for package in inventory.packages)
        wanted = {name for facts in known if facts for name in facts.required_frameworks}
        self._stream([p for p in libraries if self._has_unknown_exports(p, libraries[p], wanted)])
        packages = []
        for package in inventory.packages:
            facts = self._streamed.get(package, package.facts)
            facts = facts and facts.with_files(libraries[package])
            if facts and package.name in self._environment.optional:
                facts = facts.as_optional()
            packages.append(dataclasses.replace(package, facts=facts))
        return dataclasses.replace(inventory, packages=tuple(packages))

    def _has_unknown_exports(self, package: Package, paths: list[str], wanted: set[str]) -> bool:
        """Tell whether it holds libraries of a wanted framework that no manifest describes."""
        hosts = (link_names.host_of(path.rpartition("/")[2]) for path in paths)
        if package in self._streamed or not any(
            host and host.framework in wanted for host in hosts
        ):
            return False
        return not exports_of(self._catalog).describes(package.name, self._locked[package].sha256)

    def _stream(self, packages: list[Package]) -> None:
        def stream(locked: LockedPackage) -> LinkFacts:
            return self._sources.streamed(artifact_of_locked(locked), self._http)

        def read(package: Package) -> LinkFacts | None:
            self._progress(f"Reading the binaries of {package}")
            return _served(stream, self._locked[package])

        results = self._map(read, packages, workers=_STREAMS)
        for package, facts in zip(packages, results, strict=True):
            if facts is None:
                self._unread(package)
                continue
            self._streamed[package] = facts
            if facts.foreign_files:
                # Debuggers and compilers ship some for other machines on purpose.
                severity: Severity = "warning" if facts.has_only_foreign_files else "note"
                about = {"package": package, "found": facts.foreign_files}
                self._findings.append(worded(severity, Code.UNCHECKED, "foreign-binaries", **about))


def _served(read: Callable[[LockedPackage], T], locked: LockedPackage) -> T | None:
    try:
        return read(locked) if is_binary(locked) else None
    except NetworkError as error:
        if error.status != 404:
            raise
        return None
