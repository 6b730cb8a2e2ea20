"""The packages of one environment, while they are worked out from its entries."""

from dataclasses import replace
from typing import get_args

from packaging.specifiers import SpecifierSet

from cudalock.findings import Code, Finding, Severity
from cudalock.formats.read.listing import Coverage, Entry, Place
from cudalock.inventory import Package
from cudalock.inventory.files.environments import Environment
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import Framework
from cudalock.model import Ecosystem, numbers, starts_with


def admits(entry: Entry, version: str) -> bool:
    """Whether a PyPI entry allows the version."""
    return SpecifierSet(entry.specifier).contains(version, prereleases=True)


def may_be(entry: Entry, specifier: str) -> bool:
    """Whether what the entry installs can be within the PEP 440 range."""
    if entry.ecosystem == "pypi" and entry.version and "," not in entry.specifier:
        return SpecifierSet(specifier).contains(entry.version, prereleases=True)
    if entry.ecosystem == "pypi":
        return not (SpecifierSet(specifier) & entry.specifier).is_unsatisfiable()
    within = ".".join(map(str, numbers(entry.version)))
    return not within or not (SpecifierSet(specifier) & f"=={within}.*").is_unsatisfiable()


class Survey:
    """Where the files leave a choice open, it is skipped, or else made if `is_guessing`."""

    def __init__(self, catalog: Catalog, environment: Environment, *, is_guessing: bool) -> None:
        self.catalog, self.environment, self.is_guessing = catalog, environment, is_guessing
        self.platform = environment.target.platform
        self.findings: list[Finding] = []
        # The choices that were open, each worded to follow "if".
        self.assumptions: list[str] = []
        self.packages: dict[tuple[Ecosystem, str], Package] = {}
        # Frameworks with no CUDA code, each with whether the files ask for that.
        self.cpu_builds: list[tuple[Package, bool]] = []
        # Wheels that hold CUDA libraries which the manifests do not list.
        self.self_contained: list[Package] = []
        self.places: dict[str, Place] = {}
        self.entries: dict[tuple[Ecosystem, str], Entry] = {}
        self.constraints: dict[str, Entry] = {}
        # Constraints by themselves install nothing, so what they pin is taken to be installed.
        self.has_only_constraints = all(entry.is_constraint for entry in environment.entries)
        for entry in environment.entries:
            if entry.is_constraint:
                # Constraints that contradict each other matter only if the package is wanted.
                self.constraints[entry.name] = _combined(
                    self.constraints.get(entry.name, entry), entry
                )
        for entry in environment.entries:
            if not entry.is_constraint or (self.has_only_constraints and entry.version):
                self.require(entry)

    @property
    def excludes_wheels(self) -> bool:
        """Whether lone constraints ban cuBLAS's wheels, so that their frameworks are conda's."""
        cublas = self.catalog.components["cublas"]
        bounds = (self.constraints.get(cublas.wheel_name(major)) for major in cublas.majors)
        return self.has_only_constraints and all(b and b.specifier == "<0" for b in bounds)

    def of(self, ecosystem: Ecosystem) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.ecosystem == ecosystem]

    def conda_entry(self, framework: Framework) -> Entry | None:
        """Metapackages such as pytorch-gpu have their framework's version."""
        names = (framework.conda + suffix for suffix in ("", "-gpu", "-cpu"))
        return next(filter(None, (self.entries.get(("conda", name)) for name in names)), None)

    def entry_of(self, name: str) -> Entry | None:
        """By its name on PyPI. pip's copy is installed last, and so wins."""
        framework = self.catalog.frameworks.get(name)
        from_conda = self.conda_entry(framework) if framework else self.entries.get(("conda", name))
        return self.entries.get(("pypi", name)) or from_conda

    def require(self, entry: Entry) -> Entry:
        """Add an entry to what is already asked of its package."""
        key = entry.ecosystem, entry.name
        if key not in self.entries and entry.ecosystem == "pypi" and entry.name in self.constraints:
            entry = self._merged(entry, self.constraints[entry.name])
        self.entries[key] = self._merged(self.entries.get(key), entry)
        self.places.setdefault(entry.name, self.entries[key].place)
        return self.entries[key]

    def add(self, package: Package) -> Package:
        self.packages[package.ecosystem, package.name] = package
        return package

    def report(self, entry: Entry, code: Code, severity: Severity, message: str, fix: str) -> None:
        self.findings.append(entry.place.finding(code, severity, message, fix, entry.name))

    def assume(self, assumption: str) -> bool:
        """Whether to go on as if it held."""
        self.assumptions.append(assumption)
        return self.is_guessing

    def _merged(self, first: Entry | None, second: Entry) -> Entry:
        if first is None:
            return second
        if not _agree(first, second):
            message = f"{second} conflicts with {first} at {first.place}"
            # Old Poetry locks hold several builds of a package, and no markers to choose by.
            if (
                first.place.file == second.place.file
                and first.sources
                and not first.hashes
                and first.coverage == "complete"
            ):
                message = f"the lock has both {first} and {second}; only the first is checked"
                fix = "Lock again with a newer tool, which records where each one applies."
                self.report(second, Code.UNCHECKED, "warning", message, fix)
            else:
                self.report(second, Code.UNSATISFIABLE, "error", message, "Make the two agree.")
            return first
        return _combined(first, second)


def _combined(first: Entry, second: Entry) -> Entry:
    exact = max(first, second, key=lambda entry: len(entry.version))
    both = ",".join(dict.fromkeys(filter(None, (first.specifier, second.specifier))))
    return replace(
        first,
        version=exact.version,
        specifier=exact.specifier if exact.version and _agree(first, second) else both,
        coverage=max(first.coverage, second.coverage, key=get_args(Coverage).index),
        extras=first.extras | second.extras,
        url=first.url or second.url,
        hashes=first.hashes | second.hashes,
        sources=first.sources or second.sources,
        build=first.build or second.build,
        channel=first.channel or second.channel,
    )


def _agree(first: Entry, second: Entry) -> bool:
    if first.ecosystem == "conda":
        versions = first.version, second.version
        return starts_with(*versions) or starts_with(*reversed(versions))
    return may_be(first, second.specifier) or may_be(second, first.specifier)
