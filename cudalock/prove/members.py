"""This module looks at a lock's packages in the same way, whichever route they came by."""

from dataclasses import dataclass, field

from packaging.version import Version

from cudalock.indexes.pypi.pages import parse_version
from cudalock.lockfile import CondaPackage, Environment
from cudalock.lockfile.queries import LockedPackage
from cudalock.manifests.catalog import Catalog
from cudalock.model import Ecosystem


@dataclass(frozen=True)
class Member:
    ecosystem: Ecosystem
    name: str
    # It has no local part. It is None for a folder, and for a conda version that Python rejects.
    version: Version | None
    is_framework: bool
    entry: LockedPackage = field(compare=False)

    @property
    def is_from_an_index(self) -> bool:
        if isinstance(self.entry, CondaPackage):
            return True
        return not (self.entry.path or self.entry.is_git)

    @property
    def moves_with_others(self) -> bool:
        """Tell whether the toolkit or a framework decides its version, or it has no Python code."""
        if isinstance(self.entry, CondaPackage) and not self.entry.provides:
            return True
        return self.entry.in_stack and not self.is_framework


Pins = dict[Member, Version]


class Members:
    def __init__(self, catalog: Catalog, environment: Environment) -> None:
        self.environment = environment
        self.all = [_member(catalog, package) for package in environment.packages]
        self._by_name = {member.name: member for member in self.all}
        for member in self.all:
            if isinstance(member.entry, CondaPackage):
                for distribution in member.entry.provides:
                    self._by_name.setdefault(distribution, member)

    def get(self, name: str) -> Member | None:
        """Return the package of that name, or the conda package that holds that distribution."""
        return self._by_name.get(name)

    def held(self, name: str) -> Pins:
        """Return the pin that keeps a package where it is."""
        member = self.get(name)
        if member is None or member.version is None or not member.is_from_an_index:
            return {}
        return {member: member.version}

    def direct_dependencies(self, member: Member) -> list[Member]:
        return [each for each in self.all if member in map(self.get, each.entry.needed_by)]

    def dependencies(self, member: Member) -> list[Member]:
        """Return all that it needs, the nearest first."""
        found = [member]
        for each in found:
            found += [other for other in self.direct_dependencies(each) if other not in found]
        return found[1:]

    @property
    def frameworks(self) -> set[Member]:
        return {member for member in self.all if member.is_framework}


def _member(catalog: Catalog, package: LockedPackage) -> Member:
    ecosystem: Ecosystem = "conda" if isinstance(package, CondaPackage) else "pypi"
    version = parse_version(package.version)
    is_framework = catalog.framework_by_any_name(ecosystem, package.name) is not None
    public = Version(version.public) if version else None
    return Member(ecosystem, package.name, public, is_framework, package)
