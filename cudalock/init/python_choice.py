"""This module chooses a Python for a file that leaves it open, so that the file's pins fit."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, time
from enum import IntEnum
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from cudalock.errors import BadInput, NetworkError
from cudalock.formats.read.documents import load
from cudalock.formats.read.listing import Entry, interpreter
from cudalock.indexes.pypi.repository import Repository, open_repository, user_index
from cudalock.indexes.pypi.versions import ProjectRelease, releases_on, select
from cudalock.inventory.files.builder import may_be
from cudalock.inventory.files.environments import FileEnvironment
from cudalock.manifests.catalog import Catalog, major_in_name
from cudalock.model import Target, numbers

# Those that the most releases have wheels for come first.
_PYTHONS = ("3.11", "3.12", "3.10", "3.13", "3.9", "3.8", "3.14", "3.15")
_SECONDS = 30
# Each file's way to name a Python, as in a README's `conda create -n x python=3.10`.
_MENTIONS = {
    ".python-version": r"(?m)^[^#\n]*?(3\.\d+)",
    "environment.yml": r"\bpython\s*==?\s*(3\.\d+)",
    "environment.yaml": r"\bpython\s*==?\s*(3\.\d+)",
    "README.md": r"\bpython(?:==?|@)(3\.\d+)",
}


class _Trouble(IntEnum):
    NONE = 0
    # Other Pythons get a wheel.
    COMPILES = 1
    NO_FILE = 2


def choose_python(catalog: Catalog, found: Sequence[FileEnvironment], cutoff: date | None) -> str:
    """Return the allowed Python that the fewest requirements would refuse or compile for."""
    allowed = [python for environment in found for python in environment.pythons]
    if len(allowed) == 1:
        return allowed[0]
    fitting = [python for python in _PYTHONS if python in allowed] or allowed
    for entry in found[0].entries:
        fitting = _with_wheels(catalog, entry, fitting) or fitting
    folder = Path(found[0].listings[0].file).parent
    mentioned = [python for python in _mentioned_in(folder) if python in fitting]
    if cutoff:
        fitting.sort(key=lambda python: _in_wide_use_since(python) > cutoff)
    ordered = list(dict.fromkeys((*mentioned, *fitting)))
    if found[0].sources.index:
        # An address that only the file names is not contacted.
        return ordered[0]
    try:
        return _best_on_the_index(found, ordered, folder, cutoff)
    except (NetworkError, BadInput):
        # The guess is reported as one either way.
        return ordered[0]


def _in_wide_use_since(python: str) -> date:
    """A Python comes out each October, 3.8 in 2019, and most projects have wheels by summer."""
    return date(2012 + numbers(python)[1], 6, 1)


def _mentioned_in(folder: Path) -> Iterator[str]:
    for name, pattern in _MENTIONS.items():
        try:
            yield from re.findall(pattern, load(folder / name).text)
        except BadInput:
            continue


def _best_on_the_index(
    found: Sequence[FileEnvironment], pythons: list[str], folder: Path, cutoff: date | None
) -> str:
    troubles: dict[str, list[_Trouble]] = {}
    with open_repository() as repository:
        repository.limit_time(_SECONDS)
        for python in pythons:
            environment = next(each for each in found if python in each.pythons)
            target = Target(python, environment.target.platform, "2.35")
            index = _Index(repository, folder, target, cutoff)
            wanted = [each for each in environment.entries if _is_bounded_on_index(each, cutoff)]
            troubles[python] = repository.map(index.trouble_with, wanted)
            if not any(troubles[python]):
                return python
    return min(pythons, key=lambda p: (troubles[p].count(_Trouble.NO_FILE), sum(troubles[p])))


def _is_bounded_on_index(entry: Entry, cutoff: date | None) -> bool:
    is_elsewhere = entry.url or (entry.sources and entry.sources.urls) or "+" in entry.specifier
    return entry.ecosystem == "pypi" and not is_elsewhere and bool(entry.specifier or cutoff)


class _Index:
    """This is the user's main index, as one Python sees it."""

    def __init__(
        self, repository: Repository, folder: Path, target: Target, cutoff: date | None
    ) -> None:
        self._repository, self._interpreter = repository, interpreter(target)
        self._url = repository.http.register(user_index(folder.absolute())).rstrip("/")
        self._cutoff = datetime.combine(cutoff, time.max, UTC).timestamp() if cutoff else None

    def trouble_with(self, entry: Entry) -> _Trouble:
        """Judge the requirement, and then the capped requirements of the release that it gets."""
        release, trouble = self._best(entry.name, SpecifierSet(entry.specifier))
        if entry.is_constraint or not (release and release.file and release.has_wheel):
            return trouble
        metadata = self._repository.metadata(entry.name, release.file)
        if not self._interpreter.accepts(metadata.requires_python):
            return _Trouble.NO_FILE
        needs = () if metadata.malformed else metadata.requirements(())
        for each in filter(self._is_capped, needs):
            trouble = max(trouble, self._best(canonicalize_name(each.name), each.specifier)[1])
        return trouble

    def _is_capped(self, requirement: Requirement) -> bool:
        is_capped = re.search(r"<|==|~=", str(requirement.specifier))
        return bool(is_capped) and self._interpreter.applies(requirement)

    def _best(self, name: str, wanted: SpecifierSet) -> tuple[ProjectRelease | None, _Trouble]:
        page = self._repository.page(self._url, name)
        releases = releases_on(page, self._interpreter, self._cutoff)
        if not any(wanted.contains(each.version, True) and each.files for each in releases):
            # No Python would help. It may be on another index.
            return None, _Trouble.NONE
        release = next(select(releases, wanted, wheels_only=False), None)
        if release is None:
            return None, _Trouble.NO_FILE
        if release.is_compiled and not release.has_wheel:
            return release, _Trouble.COMPILES
        return release, _Trouble.NONE


def _with_wheels(catalog: Catalog, entry: Entry, pythons: list[str]) -> list[str]:
    """Return the Pythons that the entry has a wheel for, or none if that is not known."""
    if tag := re.search(r"-cp3(\d+)-cp3[^/]*\.whl", entry.url):
        return [python for python in pythons if python == f"3.{tag[1]}"]
    framework = catalog.framework_by_any_name(entry.ecosystem, entry.name)
    name = entry.name
    if framework:
        name = framework.binary_name(major_in_name(entry.name) or (*framework.majors, 0)[0])
    builds = [build for build in catalog.builds_named(name) if build.platform == "linux-64"]
    public = re.sub(r"\+[^,]*", "", entry.specifier)
    entry = replace(entry, version=entry.version.partition("+")[0], specifier=public)
    if entry.ecosystem == "conda" and not entry.version:
        entry = replace(entry, ecosystem="pypi")
    try:
        fitting = [build for build in builds if may_be(entry, f"=={build.version}")]
        is_older = builds and not may_be(entry, f">={builds[0].version}")
    except InvalidSpecifier:
        return []
    if is_older:
        return sorted(pythons, key=numbers)[:1]
    return [python for python in pythons if any(b.has_wheel_for(python) for b in fitting)]
