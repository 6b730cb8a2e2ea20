"""This module lists the releases that a package could move to, and looks inside their wheels."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from cudalock.errors import NetworkError
from cudalock.explain.lacks import Lack
from cudalock.indexes.pypi.interpreter import parse_requirement
from cudalock.indexes.pypi.pages import File, parse_version
from cudalock.indexes.remote_zip import read_member, remote_zip
from cudalock.lockfile import Environment
from cudalock.prove.contents import module_files
from cudalock.prove.members import Member
from cudalock.resolve.context import Context
from cudalock.resolve.pip.finder import PackageFinder


@dataclass(frozen=True)
class Published:
    """This is one version of a package."""

    version: Version
    uploaded: float | None
    size: int | None
    # A conda package has none.
    file: File | None = None


class Releases:
    """These are the releases on the indexes and channels of one environment."""

    def __init__(self, context: Context, environment: Environment) -> None:
        self._context, self._finder = context, PackageFinder(context, environment.target)
        toolkits = context.catalog.releases_within(environment.cuda) if environment.cuda else []
        self._toolkit = next(iter(toolkits), None)
        self._listed: dict[Member, list[Published]] = {}

    def of(self, member: Member) -> list[Published]:
        """List, newest first, the locked release and the others that the spec would allow."""
        if member not in self._listed:
            self._listed[member] = self._options(member)
        return self._listed[member]

    def _options(self, member: Member) -> list[Published]:
        if not member.is_from_an_index or self._has_url(member.name):
            return []
        is_conda = member.ecosystem == "conda"
        found = self._on_channels(member.name) if is_conda else self._on_index(member.name)
        allowed, usable = self._allowed(member.name), {}
        may_build = not is_conda and not member.entry.file_name.endswith(".whl")
        for each in found:
            is_ready = each.file is None or each.file.is_wheel or may_build
            is_withdrawn = each.version.is_prerelease or (each.file and each.file.yanked)
            is_option = is_ready and not is_withdrawn and each.version in allowed
            if (is_option or each.version == member.version) and each.version not in usable:
                usable[each.version] = each
        return sorted(usable.values(), key=lambda each: each.version, reverse=True)

    def newest_wheel(self, name: str, wanted: SpecifierSet) -> File | None:
        for each in self._on_index(name):
            is_wanted = each.version in wanted and not each.version.is_prerelease
            if is_wanted and each.file and each.file.is_wheel:
                return each.file
        return None

    def exists(self, name: str) -> bool:
        return next(self._on_index(name), None) is not None

    def modules_in(self, wheel: File) -> dict[str, str]:
        repository = self._context.repository

        def read() -> dict[str, str]:
            with remote_zip(repository.http, wheel.url) as archive:
                return module_files(archive.namelist())

        return repository.once(("modules", wheel.url), read)

    def has(self, release: Published, lack: Lack | None) -> bool | None:
        """Tell from a wheel's files whether it has what was lacking, or return None if unclear."""
        if lack is None or lack.holder:
            return None
        if not (lack.module and release.file and release.file.is_wheel):
            return None
        try:
            modules = self.modules_in(release.file)
            dotted_name = str(lack)
            if any(f"{module}.".startswith(f"{dotted_name}.") for module in modules):
                return True
            if lack.is_whole_module:
                return False
            if not modules.get(lack.module, "").endswith(".py"):
                return None
            with remote_zip(self._context.repository.http, release.file.url) as archive:
                return _binds(read_member(archive, modules[lack.module]), lack.name)
        except NetworkError:
            return None

    def _on_index(self, name: str) -> Iterator[Published]:
        for release in self._finder.releases(name, self._toolkit):
            if file := release.file:
                yield Published(Version(release.version.public), file.uploaded, file.size, file)

    def _on_channels(self, name: str) -> Iterator[Published]:
        # A version is as old as its first build.
        records = sorted(self._context.channels.records(name), key=lambda r: r.uploaded or 0)
        for record in records:
            if version := parse_version(record.version):
                yield Published(version, record.uploaded, record.size)

    def _has_url(self, name: str) -> bool:
        parsed = map(parse_requirement, self._context.spec.requirements)
        return any(each.url and canonicalize_name(each.name) == name for each in parsed)

    def _allowed(self, name: str) -> SpecifierSet:
        spec, allowed = self._context.spec, SpecifierSet()
        for text in (*spec.requirements, *spec.constraints, *spec.overrides):
            each = parse_requirement(text)
            if canonicalize_name(each.name) == name and self._finder.applies(each):
                allowed &= _without_local_versions(str(each.specifier))
        framework = self._context.catalog.framework_of(name)
        if framework and (entry := self._context.listed(framework.name)):
            allowed &= _without_local_versions(entry.specifier)
        return allowed


def _without_local_versions(specifier: str) -> SpecifierSet:
    return SpecifierSet(re.sub(r"\+[\w.]+", "", specifier))


def _binds(source: bytes, name: str) -> bool | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            due: list[ast.AST] = list(ast.parse(source).body)
    except (SyntaxError, ValueError, RecursionError):
        return None
    bound = set()
    while due:
        node = due.pop()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            bound.add(node.name)
            continue
        if isinstance(node, ast.alias):
            bound.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bound.add(node.id)
        due += ast.iter_child_nodes(node)
    if name in bound:
        return True
    is_mentioned = re.search(rf"\b{name}\b".encode(), source)
    return None if is_mentioned or "*" in bound else False
