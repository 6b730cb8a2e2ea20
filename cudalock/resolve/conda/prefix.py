"""A prefix holds the conda packages of one attempt, as the wheels on top of them see them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from cudalock.errors import NetworkError
from cudalock.findings import Code, Finding, warning
from cudalock.indexes.conda import contents
from cudalock.indexes.conda.records import Record
from cudalock.indexes.pypi.metadata import UNKNOWN, Metadata, parse_metadata
from cudalock.inventory import Inventory, Package, Provider
from cudalock.manifests.schema import ToolkitRelease
from cudalock.resolve.conda.candidate_filter import gpu_frameworks, record_build
from cudalock.resolve.context import Context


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
    ) -> None:
        self._context, self._release = context, release
        self.records = records
        # The names that were asked of the solver.
        self.asked = asked

    @property
    def python(self) -> str:
        return next(record.version for record in self.records if record.name == "python")

    @cached_property
    def _paths(self) -> dict[Record, list[str] | None]:
        """List the files of each Python package, or None where the channel does not serve it."""
        repository = self._context.repository

        def read(record: Record) -> list[str] | None:
            try:
                return contents.paths(repository.http, repository.cache, record)
            except FileNotFoundError:
                return None
            except NetworkError as error:
                if error.status != 404:
                    raise
                return None

        self._context.progress("Reading conda packages")
        python_packages = [record for record in self.records if record.depends_on("python")]
        listings = repository.map(lambda r: repository.once(r, lambda: read(r)), python_packages)
        return dict(zip(python_packages, listings, strict=True))

    @cached_property
    def distributions(self) -> dict[str, Distribution]:
        found = {}
        for record, paths in self._paths.items():
            # Where its files cannot be read, the name is all that there is to go by.
            known = (
                f.name for f in self._context.catalog.frameworks.values() if f.conda == record.name
            )
            guess = [(next(known, canonicalize_name(record.name)), record.version, "")]
            for name, version, path in guess if paths is None else contents.distributions(paths):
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
        where = distribution.record, distribution.metadata_path
        if not distribution.metadata_path:
            return UNKNOWN
        return repository.once(
            where,
            lambda: parse_metadata(
                contents.payload_file(repository.http, repository.cache, *where)
            ),
        )

    @cached_property
    def packages(self) -> tuple[Package, ...]:
        return tuple(map(self._package, self.records))

    def _package(self, record: Record) -> Package:
        context = self._context
        framework = gpu_frameworks(context).get(record.name)
        if framework is None:
            return Package("conda", record.name, record.version)
        build = record_build(context, record, self._release, self._paths.get(record) or ())
        listed = context.listed(framework.name) is not None
        return Package("conda", record.name, record.version, build, listed)

    @cached_property
    def providers(self) -> dict[str, Provider]:
        context = self._context
        inventory = Inventory(context.catalog, context.spec.target, self.packages, self._release)
        return {name: found[0] for name, found in inventory.providers.items()}

    def unchecked(self) -> Iterator[Finding]:
        if unread := [record.name for record, paths in self._paths.items() if paths is None]:
            yield warning(Code.UNCHECKED, "unserved", names=unread)
