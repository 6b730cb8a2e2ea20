"""A prefix holds the conda packages of one attempt, as the wheels on top of them see them."""

import dataclasses
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from cudalock.classify.tags import is_cuda_variant
from cudalock.errors import NetworkError
from cudalock.findings import Code, Finding, phrase, warning
from cudalock.implied import Concession
from cudalock.indexes.conda import contents
from cudalock.indexes.conda.records import Record
from cudalock.indexes.pypi.metadata import UNKNOWN, Metadata, parse_metadata
from cudalock.inventory import Inventory, Package, Provider
from cudalock.linking.elf import LIBRARY_FILE
from cudalock.linking.sources import is_of_the_stack
from cudalock.manifests.conda_contents import known_contents
from cudalock.manifests.schema import Framework, ToolkitRelease
from cudalock.model import CPU, numbers
from cudalock.resolve.conda.arches import arches_of
from cudalock.resolve.conda.record_filter import (
    gpu_frameworks,
    record_build,
    unwanted_cpu_builds,
)
from cudalock.resolve.context import Context

_MOST_CAUSES = 2


@dataclass(frozen=True)
class Distribution:
    """This is a Python distribution inside a conda package."""

    version: Version
    record: Record
    metadata_path: str


class Prefix:
    def __init__(
        self,
        context: Context,
        release: ToolkitRelease | None,
        records: list[Record],
        asked: list[str],
        concessions: frozenset[Concession],
    ) -> None:
        self._context, self._release = context, release
        self.records = records
        # The names that were asked of the solver.
        self.asked = asked
        # With one of these given up, conda would have chosen otherwise.
        self.concessions = concessions

    @property
    def python(self) -> str:
        return next(record.version for record in self.records if record.name == "python")

    @cached_property
    def _paths(self) -> dict[Record, list[str] | None]:
        """List the files of each Python package, or None where the channel does not serve it."""
        self._context.progress("Reading conda packages")
        python_packages = [record for record in self.records if record.depends_on("python")]
        listings = self._context.repository.map(self._paths_of_python_package, python_packages)
        return dict(zip(python_packages, listings, strict=True))

    def _paths_of_python_package(self, record: Record) -> list[str] | None:
        shipped = known_contents(self._context.catalog, record.sha256)
        return shipped.paths if shipped else self._paths_of(record)

    def _paths_of(self, record: Record) -> list[str] | None:
        repository = self._context.repository

        def read() -> list[str] | None:
            try:
                return contents.paths(repository.http, repository.cache, record)
            except FileNotFoundError:
                return None
            except NetworkError as error:
                if error.status != 404:
                    raise
                return None

        return repository.once(record, read)

    def _libraries_of(self, record: Record) -> list[str]:
        paths = self._paths_of(record) or ()
        return [path for path in paths if LIBRARY_FILE.search(path) and "/stubs/" not in path]

    def library_paths(self) -> dict[Record, list[str]]:
        """List the shared libraries of each package, other than the frameworks and NVIDIA's."""
        records = [
            each
            for each in self.records
            if each.subdir != "noarch"
            and not is_of_the_stack(self._context.catalog, "conda", each.name)
        ]
        listings = self._context.repository.map(self._libraries_of, records)
        return dict(zip(records, listings, strict=True))

    def nearest_with(self, name: str, sonames: Collection[str], *, older: bool) -> str:
        """Return the nearest older, or else newer, version of a package that has any of these."""
        chosen = numbers(next(each.version for each in self.records if each.name == name))
        # The builds of one version have the same sonames, and this format is the cheaper to list.
        records = sorted(
            self._context.channels.records(name), key=lambda r: r.url.endswith(".conda")
        )
        by_version = {record.version: record for record in records}
        for version in sorted(by_version, key=numbers, reverse=older):
            is_beyond = numbers(version) < chosen if older else numbers(version) > chosen
            if is_beyond:
                names = (
                    path.rpartition("/")[2] for path in self._libraries_of(by_version[version])
                )
                if any(each in sonames for each in names):
                    return version
        return ""

    @cached_property
    def distributions(self) -> dict[str, Distribution]:
        found = {}
        for record, paths in self._paths.items():
            # Where its files cannot be read, the name is all that there is to go by.
            known = (
                f.name for f in self._context.catalog.frameworks.values() if f.conda == record.name
            )
            guess = [(next(known, canonicalize_name(record.name)), record.version, "")]
            held = guess if paths is None else contents.distributions(paths)
            for name, version, path in held:
                # Recipes that forget to pass the version on leave 0.0.0 behind.
                for candidate in (version.replace("0.0.0", "") or record.version, record.version):
                    try:
                        found[name] = Distribution(Version(candidate), record, path)
                        break
                    except InvalidVersion:
                        continue
        return found

    def metadata(self, name: str) -> Metadata:
        """Return what pip will read there, which can differ from the conda dependencies."""
        repository, distribution = self._context.repository, self.distributions[name]
        record, path = distribution.record, distribution.metadata_path

        def read() -> bytes:
            if shipped := known_contents(self._context.catalog, record.sha256):
                return shipped.metadata[path].encode()
            return contents.payload_file(repository.http, repository.cache, record, path)

        return repository.once((record, path), lambda: parse_metadata(read())) if path else UNKNOWN

    @cached_property
    def packages(self) -> tuple[Package, ...]:
        return tuple(map(self._package, self.records))

    def as_read(self) -> Iterator[Package]:
        """Yield the packages with what is known by now of their binaries."""
        for package, record in zip(self.packages, self.records, strict=True):
            facts = self._context.binaries.known(record.name, record)
            yield dataclasses.replace(package, facts=facts) if facts else package

    @cached_property
    def listed_cuda_records(self) -> list[Record]:
        """These are the CUDA builds that `conda-packages` brings, other than NVIDIA's own."""
        catalog, by_name = self._context.catalog, {r.name: r for r in self.records}

        def is_due(name: str) -> bool:
            return name in by_name and not is_of_the_stack(catalog, "conda", name)

        names = list(filter(is_due, self._context.conda_names))
        for name in names:
            needed = dict.fromkeys(each.name for each in by_name[name].dependencies)
            names += [n for n in needed if is_due(n) and n not in names]
        records = (by_name[name] for name in names)
        return [r for r in records if r.subdir != "noarch" and is_cuda_variant(r.build, r.depends)]

    def against(self, other: Record) -> list[str]:
        """Say what in the prefix rules out another version of one of its packages."""
        found = []
        for record in self.records:
            for text, dependency in zip(record.depends, record.dependencies, strict=True):
                if dependency.name == other.name and not dependency.admits(other.version):
                    who = f"{record.name} {record.version}"
                    found.append(phrase("needs", who=who, requirement=text, reason=""))
        versions = {record.name: record.version for record in self.records}
        for text, dependency in zip(other.depends, other.dependencies, strict=True):
            locked = versions.get(dependency.name)
            if locked and not dependency.admits(locked):
                who = f"{other.name} {other.version}"
                need = phrase("needs", who=who, requirement=text, reason="")
                found.append(phrase("but-locked", need=need, locked=f"{dependency.name} {locked}"))
        return found[:_MOST_CAUSES]

    def cpu_variants(self) -> Iterator[Finding]:
        for record, _ in unwanted_cpu_builds(self._context, self._release, self.records):
            is_beside_wheels = self._context.spec.source == "pip" and self._context.spec.framework
            why = phrase("cuda-is-from-pip" if is_beside_wheels else "no-cuda-variant")
            package = Package("conda", record.name, record.version)
            yield warning(Code.CPU_BUILD, "conda-variant", package=package, found=CPU, why=why)

    @cached_property
    def _gpu_frameworks(self) -> dict[str, Framework]:
        return gpu_frameworks(self._context)

    def _package(self, record: Record) -> Package:
        context = self._context
        framework = self._gpu_frameworks.get(record.name)
        if framework is None:
            return Package("conda", record.name, record.version)
        paths = self._paths.get(record) or ()
        is_cuda = record_build(context, record, self._release).cuda != CPU
        arches = arches_of(context, framework, record, paths) if is_cuda else ((), ())
        build = record_build(context, record, self._release, paths, arches)
        listed = context.asks_for(framework)
        return Package("conda", record.name, record.version, build, listed)

    @cached_property
    def providers(self) -> dict[str, Provider]:
        context = self._context
        inventory = Inventory(context.catalog, context.spec.target, self.packages, self._release)
        return {name: found[0] for name, found in inventory.providers.items()}

    def unchecked(self) -> Iterator[Finding]:
        if unread := [record.name for record, paths in self._paths.items() if paths is None]:
            yield warning(Code.UNCHECKED, "unserved", names=unread)
