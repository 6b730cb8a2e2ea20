"""The builder holds the packages of one environment while they are worked out from its entries."""

import re
from dataclasses import replace
from typing import get_args

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock import inventory
from cudalock.classify.tags import variants_in
from cudalock.findings import Code, Finding, error, warning
from cudalock.formats.read.listing import Completeness, Entry, Sources
from cudalock.indexes.cache import Cache, cache_folder
from cudalock.inventory import Inventory, Package
from cudalock.inventory.files.environments import FileEnvironment
from cudalock.inventory.lock import is_for_the_gpu, lock_inventory
from cudalock.linking.extension_rows import extensions_of
from cudalock.linking.facts import LinkFacts
from cudalock.linking.sources import Artifact, FactSources
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import Build, Framework
from cudalock.model import Ecosystem, starts_with


def may_be(entry: Entry, wanted: str) -> bool:
    return inventory.may_be(entry.ecosystem, entry.version, entry.specifier, wanted)


class InventoryBuilder:
    """Where the files leave a choice open, it is skipped, or else made if `is_guessing`."""

    def __init__(
        self, catalog: Catalog, environment: FileEnvironment, *, is_guessing: bool
    ) -> None:
        self.catalog, self.environment, self.is_guessing = catalog, environment, is_guessing
        self.platform = environment.target.platform
        # These say what could not be worked out, and which entries exclude each other.
        self.findings: list[Finding] = []
        # These are the choices that were open, each with whether it is pip's choice of a release.
        self.assumptions: dict[str, bool] = {}
        # These are pip's likely choices among the releases of other packages.
        self.likely_releases: dict[str, str] = {}
        # For each package that the files do not name, this names the one that requires it.
        self.brought_by: dict[str, str] = {}
        # These frameworks are guessed to use the GPU, though nothing in the files says so.
        self.likely_for_the_cpu: set[str] = set()
        # These are the conda frameworks whose build the solver will choose.
        self.open_builds: list[tuple[Framework, Entry]] = []
        self.packages: dict[tuple[Ecosystem, str], Package] = {}
        # What `resolve` or `verify` has read of a file holds wherever its hash is named.
        cache = Cache(cache_folder())
        self._sources = FactSources(catalog, self.platform, cache)
        self._locked = environment.lock and lock_inventory(catalog, environment.lock, cache=cache)
        self.entries: dict[tuple[Ecosystem, str], Entry] = {}
        self.constraints: dict[str, Entry] = {}
        # Constraints by themselves install nothing, so what they pin is taken to be installed.
        self.has_only_constraints = all(entry.is_constraint for entry in environment.entries)
        for entry in environment.entries:
            if entry.is_constraint:
                # Constraints that contradict each other matter only if the package is wanted.
                earlier = self.constraints.get(entry.name, entry)
                self.constraints[entry.name] = _combined(earlier, entry)
        for entry in environment.entries:
            if not entry.is_constraint or (self.has_only_constraints and entry.version):
                self.require(entry)
        # These are the entries before any is implied, dropped or given a version.
        self.written = list(self.entries.values())

    @property
    def excludes_wheels(self) -> bool:
        """Tell whether lone constraints ban cuBLAS's wheels, leaving frameworks to conda."""
        cublas = self.catalog.components["cublas"]
        bounds = (self.constraints.get(cublas.wheel_name(major)) for major in cublas.majors)
        return self.has_only_constraints and all(b and b.specifier == "<0" for b in bounds)

    def of(self, ecosystem: Ecosystem) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.ecosystem == ecosystem]

    def entry_of(self, name: str, *, from_conda: bool = False) -> Entry | None:
        """Return the entry for a name on PyPI, whichever ecosystem it is in unless `from_conda`."""
        keys = self.catalog.spellings(name)[from_conda:]
        return next(filter(None, map(self.entries.get, keys)), None)

    def inventory(self) -> Inventory:
        packages = tuple(self.packages.values())
        if self._locked:
            return replace(self._locked, target=self.environment.target, packages=packages)
        return Inventory(self.catalog, self.environment.target, packages, None)

    def require(self, entry: Entry) -> Entry:
        """Add an entry to what is already asked of its package."""
        key = entry.ecosystem, entry.name
        if key not in self.entries and entry.ecosystem == "pypi" and entry.name in self.constraints:
            entry = self._merged(entry, self.constraints[entry.name])
        self.entries[key] = self._merged(self.entries.get(key), entry)
        return self.entries[key]

    def add(self, entry: Entry, build: Build | None = None, via: Package | None = None) -> Package:
        """Make the entry a package, in place of any earlier one of that name."""
        is_open, is_wheel = entry.completeness == "open", entry.ecosystem == "pypi"
        is_from_source = entry.url.startswith(("git", "file")) and not entry.url.endswith(".whl")
        if via is None and is_wheel:
            via = self.packages.get(("pypi", self.brought_by.get(entry.name, "")))
        self.packages[entry.ecosystem, entry.name] = package = Package(
            *(entry.ecosystem, entry.name, entry.version, build, is_open, via),
            *(entry.specifier, entry.place, is_open, entry.is_installed),
            is_rebuilt=is_wheel and (is_from_source or self.excludes_wheels),
            conda_build="" if "*" in entry.build else entry.build,
            facts=self._link_facts(entry),
        )
        return package

    def _link_facts(self, entry: Entry) -> LinkFacts | None:
        """Find them by the file's hash or, with none, by the release."""
        if self._locked and (locked := self._locked.by_name.get((entry.ecosystem, entry.name))):
            return locked.facts if locked.version == entry.version else None
        sources, known = entry.sources or self.environment.sources, extensions_of(self.catalog)
        if entry.ecosystem == "conda":
            return known.of_conda_build(entry.name, entry.version, entry.build, self.platform)
        # Several hashes are those of a release's files for every platform.
        if len(entry.hashes) == 1:
            sha256 = min(entry.hashes)
            if facts := self._sources.known(Artifact("pypi", entry.name, entry.version, sha256)):
                return facts
        if not entry.version or entry.url or self.excludes_wheels:
            return None
        if self._may_be_another_build(entry, sources):
            return None
        return known.of_release(entry.name, entry.version, self.platform)

    def _may_be_another_build(self, entry: Entry, sources: Sources) -> bool:
        """An index for one CUDA can hold another build under the version that PyPI has."""
        if self.catalog.variant_index_of(entry.name):
            return bool(variants_in(sources.urls))
        own = [url for url in sources.urls if url == sources.index or entry.name in url]
        return any(re.search(r"/cu1\d\d\b", url) for url in own)

    def add_from_lock(self, entry: Entry) -> bool:
        """Add a framework as cudalock.lock has it, and tell whether the lock has that version."""
        key, lock = (entry.ecosystem, entry.name), self.environment.lock
        locked = self._locked.by_name.get(key) if self._locked else None
        if not (lock and locked and locked.version == entry.version):
            return False
        self.packages[key] = replace(self.add(entry, locked.build), listed=locked.listed)
        if locked.build is None and is_for_the_gpu(self.catalog, lock, *key):
            self.report(entry, warning(Code.UNCHECKED, "locked-wheel", package=entry))
        return True

    def report(self, entry: Entry, finding: Finding) -> None:
        self.findings.append(entry.mark(finding))

    def assume(self, assumption: str, *, is_release: bool = False) -> bool:
        """Record an open choice, and tell whether to go on as if it had been made."""
        self.assumptions[assumption] = is_release
        return self.is_guessing

    def guess_release(self, name: str, version: str) -> bool:
        """Do the same for pip's choice of a package that is no framework."""
        self.likely_releases[name] = version
        return self.is_guessing

    def _merged(self, first: Entry | None, second: Entry) -> Entry:
        if first is None or _agree(first, second):
            return _combined(first, second) if first else second
        # Old Poetry locks hold several builds of a package, and no markers to choose by.
        is_old_lock = first.sources and not first.hashes and first.completeness == "complete"
        if is_old_lock and first.place.file == second.place.file:
            self.report(
                second, warning(Code.UNCHECKED, "locked-twice", required=first, found=second)
            )
        else:
            self.report(
                second, error(Code.UNSATISFIABLE, "lines-conflict", required=first, found=second)
            )
        return first


def _combined(first: Entry, second: Entry) -> Entry:
    exact = max(first, second, key=lambda entry: len(entry.version))
    both = ",".join(dict.fromkeys(filter(None, (first.specifier, second.specifier))))
    if first.ecosystem == "pypi" and first.specifier and second.specifier:
        both = _without_looser_bounds(both)
    return replace(
        first,
        version=exact.version,
        specifier=exact.specifier if exact.version and _agree(first, second) else both,
        completeness=max(first.completeness, second.completeness, key=get_args(Completeness).index),
        extras=first.extras | second.extras,
        url=first.url or second.url,
        is_editable=first.is_editable or second.is_editable,
        hashes=first.hashes | second.hashes,
        sources=first.sources or second.sources,
        build=first.build or second.build,
        channel=first.channel or second.channel,
    )


def _without_looser_bounds(specifier: str) -> str:
    """Keep the highest floor and the lowest cap, so that messages show a range that can be read."""
    clauses = sorted(SpecifierSet(specifier), key=str)
    floors = [each for each in clauses if each.operator == ">="]
    caps = [each for each in clauses if each.operator == "<"]
    others = [each for each in clauses if each not in (*floors, *caps)]
    floors.sort(key=lambda each: Version(each.version))
    caps.sort(key=lambda each: Version(each.version))
    return ",".join(map(str, (*floors[-1:], *caps[:1], *others)))


def _agree(first: Entry, second: Entry) -> bool:
    if first.ecosystem == "conda":
        versions = first.version, second.version
        return starts_with(*versions) or starts_with(*reversed(versions))
    return may_be(first, second.specifier) or may_be(second, first.specifier)
