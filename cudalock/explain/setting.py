"""This module finds out what was installed where a log was written.

The log may say so itself. If it does not, an environment or a lock beside it may.
"""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from cudalock.errors import BadInput
from cudalock.explain import blame
from cudalock.explain.log import Log
from cudalock.findings import Finding, Place, phrase
from cudalock.formats.read import entries
from cudalock.formats.read.listing import Entry, Listing
from cudalock.host import read_host
from cudalock.inventory import Inventory, Package
from cudalock.inventory.files import files_inventory
from cudalock.inventory.files.builder import InventoryBuilder
from cudalock.inventory.files.environments import FileEnvironment, StatedMachine, environments
from cudalock.inventory.files.reading import read_all
from cudalock.inventory.prefix.installed import read_own_packages
from cudalock.lockfile import LOCK_NAME
from cudalock.manifests import link_names
from cudalock.manifests.catalog import Catalog
from cudalock.model import PLATFORMS, numbers
from cudalock.prefixes.location import DEFAULT_PREFIX, is_environment
from cudalock.rules.files.verdicts import judge
from cudalock.rules.release import with_likeliest_release
from cudalock.spec.lock_folder import BESIDE_PACKAGES, USUAL

# A line of `pip freeze`, `pip list` or a report's template, which names a version and no more.
_VERSION_LINE = re.compile(
    r"[\s*-]{0,9}(?:\[pip3?\] )?'?(?P<name>[A-Za-z][\w.-]{1,60})'?(?: [Vv]ersion)?(?: \(GPU\?\))?"
    r"[ :=]{1,60}v?(?P<version>\d+\.\d+\.\d[\w.+]{0,60})(?: \(\w+\))?\s*"
)
_PREFIX = re.compile(r"(?<![\w./~-])(/[^\s':]{1,400}?)/lib/python3\.\d+/site-packages/")
_NAMED_GPU = re.compile(r"(?i)(?:cuda|compute) capability:? (?:sm_)?[\d.]+")
_MOST_PREFIXES = 20


@dataclass(frozen=True)
class Setting:
    catalog: Catalog
    log: Log
    # With no folder, nothing but the log is read.
    folder: Path | None

    @cached_property
    def text(self) -> str:
        return " ".join((self.log.warnings, self.log.earlier, self.log.last_report))

    @cached_property
    def platform(self) -> str:
        if re.search(r"-packages\\|win_amd64", self.text):
            return "win-64"
        return "linux-aarch64" if re.search("aarch64|sbsa", self.text) else "linux-64"

    @cached_property
    def gpu(self) -> str:
        """This is the compute capability that the log names, if it names one."""
        named = _NAMED_GPU.search(self.text)
        return blame.capability_in(named[0].lower().replace(":", "")) if named else ""

    @cached_property
    def framework(self) -> str:
        """This is the framework that failed, or "" if nothing tells."""
        if name := blame.framework_in(self.catalog, self.text):
            return name
        names = self.catalog.known_errors.frameworks
        return next((name for name in names if self.package(name)), "")

    @cached_property
    def environment(self) -> FileEnvironment | None:
        stated = _stated_versions(self.log)
        listings = _listings_beside(self.catalog, self.text, self.folder) if self.folder else []
        gpus = (self.gpu,) if self.gpu else ()
        for listing in listings:
            # A log that was pasted from another machine says nothing of this project.
            if not _contradicts(listing, stated):
                return _environment_of(listing, StatedMachine(gpus=gpus))
        if not stated:
            return None
        listing = Listing(phrase("the-log"), stated, platform=self.platform)
        return _environment_of(listing, StatedMachine(gpus=gpus))

    @property
    def where(self) -> str:
        return self.environment.listings[0].file if self.environment else ""

    @property
    def is_from_the_log(self) -> bool:
        return self.where in ("", phrase("the-log"))

    @cached_property
    def inventory(self) -> Inventory | None:
        if self.environment is None:
            return None
        builder = InventoryBuilder(self.catalog, self.environment, is_guessing=False)
        return with_likeliest_release(files_inventory(builder))

    @cached_property
    def cuda_major(self) -> int | None:
        majors = set(re.findall(r"[-_+/]cu(1[1-9])\d?\b", self.text))
        if len(majors) == 1:
            return int(majors.pop())
        release = self.inventory.release if self.inventory else None
        return release.major if release and not self.is_from_the_log else None

    def package(self, name: str) -> Package | None:
        return self.inventory.find(name) if self.inventory and name else None

    def version_of(self, name: str) -> str:
        """Return the package's version, without a local part, or "" if it is not known."""
        if package := self.package(name):
            return package.version.partition("+")[0]
        pattern = rf"(?i)(?<![\w-])(?:py)?{name}(?: version)?(?:==|[-:=( ] ?)v?(\d+\.\d+\.\d+)"
        mentioned = re.search(pattern, self.text)
        return mentioned[1] if mentioned else ""

    def holder_of(self, soname: str) -> Package | None:
        """Return the package here that has a CUDA library under this soname."""
        if self.inventory is None or self.is_from_the_log:
            return None
        component = link_names.component_of(soname) or ""
        for provider in self.inventory.providers.get(component, ()):
            shipped = self.catalog.sonames(component, provider.version or "0") or ()
            if link_names.number_of(soname) in map(link_names.number_of, shipped):
                return provider.package
        return None

    def faults(self) -> list[Finding]:
        """Return the errors that `check` finds here."""
        findings = judge(self.catalog, self.environment) if self.environment else []
        return [finding for finding in findings if finding.severity == "error"]


def _environment_of(listing: Listing, machine: StatedMachine) -> FileEnvironment | None:
    found = next(environments([[listing]], machine))
    return found if found.target.platform in PLATFORMS else None


def _stated_versions(log: Log) -> list[Entry]:
    """Return the packages that the log lists, less any that it lists with two versions."""
    found: dict[str, list[Entry]] = {}
    for match in filter(None, map(_VERSION_LINE.fullmatch, log.lines)):
        name = canonicalize_name(match["name"]).replace("pytorch", "torch", 1)
        entry = entries.pinned(name, match["version"], Place(""))
        if entry.version and name not in ("python", "cuda", "cudnn", "version"):
            # A list in a report is seldom whole, so what it lacks may be there.
            entry = replace(entry, completeness="open", is_installed=True)
            found.setdefault(name, []).append(entry)
    return [
        max(alike, key=lambda entry: len(entry.version))
        for alike in found.values()
        if len({numbers(entry.version)[:3] for entry in alike}) == 1
    ]


def _contradicts(listing: Listing, stated: list[Entry]) -> bool:
    versions = {entry.name: numbers(entry.version)[:3] for entry in listing.entries}
    for entry in stated:
        if entry.name in versions and versions[entry.name] != numbers(entry.version)[:3]:
            return True
    return False


def _listings_beside(catalog: Catalog, text: str, folder: Path) -> list[Listing]:
    """List the environment that the log names, or else the nearest project's, or else its lock."""
    named = list(dict.fromkeys(reversed(_PREFIX.findall(text))))[:_MOST_PREFIXES]
    try:
        for prefix in map(Path, named):
            if is_environment(prefix):
                return [_installed(prefix)]
        for home in (folder, *folder.resolve().parents):
            if is_environment(home / DEFAULT_PREFIX):
                return [_installed(home / DEFAULT_PREFIX)]
            for name in (BESIDE_PACKAGES, USUAL, ""):
                if (home / name / LOCK_NAME).is_file():
                    listings = read_all(catalog, [home / name / LOCK_NAME])[0]
                    return sorted(listings, key=lambda each: not (each.lock and each.lock.cuda))
    except (BadInput, OSError, ValueError):
        # The log is still worth explaining. `check` and `doctor` say what is wrong with these.
        return []
    return []


def _installed(prefix: Path) -> Listing:
    place = Place(str(prefix), 0)
    listing = Listing(str(prefix), platform=read_host(with_gpus=False).platform or "")
    for each in read_own_packages(prefix):
        if each.ecosystem == "conda":
            entry = Entry("conda", each.name, place, each.version, build=each.build)
        else:
            entry = entries.pinned(each.name, each.version, place)
        listing.entries.append(replace(entry, completeness="complete", is_installed=True))
    return listing
