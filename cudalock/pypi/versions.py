"""A project's files, grouped into the versions that one target can install."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from cudalock.pypi.interpreter import Interpreter
from cudalock.pypi.pages import File

SDIST_SUFFIXES = (".tar.gz", ".zip", ".tar.bz2", ".tgz")


@dataclass(frozen=True)
class Offer:
    """One version. `file` is its best wheel for the target, else its sdist, else None."""

    version: Version
    file: File | None
    files: tuple[File, ...]

    @cached_property
    def has_wheel(self) -> bool:
        return self.file is not None and self.file.is_wheel

    @cached_property
    def is_compiled(self) -> bool:
        return any(file.is_wheel and not file.name.endswith("-any.whl") for file in self.files)


@cache
def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def file_version(project: str, file: File) -> Version | None:
    if file.is_wheel:
        parts = file.name.split("-")
        return _version(parts[1]) if len(parts) in (5, 6) else None
    for suffix in SDIST_SUFFIXES:
        if file.name.endswith(suffix):
            stem = file.name.removesuffix(suffix)
            return _version(stem.rpartition("-")[2]) or _version(stem[len(project) + 1 :])
    return None


def group_offers(
    project: str, files: Iterable[File], interpreter: Interpreter, cutoff: float | None
) -> list[Offer]:
    """Newest first."""
    by_version = defaultdict(list)
    for file in files:
        in_time = cutoff is None or file.uploaded is None or file.uploaded <= cutoff
        if in_time and (version := file_version(project, file)) is not None:
            by_version[version].append(file)
    return [
        Offer(version, _best_file(by_version[version], interpreter), tuple(by_version[version]))
        for version in sorted(by_version, reverse=True)
    ]


def _best_file(files: list[File], interpreter: Interpreter) -> File | None:
    best, best_rank = None, None
    for file in files:
        tag_rank = interpreter.wheel_rank(file.name) if file.is_wheel else 0
        if tag_rank is None or not interpreter.accepts(file.requires_python):
            continue
        # The name comes last so that the higher build tag wins, whatever the page's order.
        rank = (not file.yanked, file.is_wheel, -tag_rank, file.name.endswith(".gz"), file.name)
        if best_rank is None or rank > best_rank:
            best, best_rank = file, rank
    return best


def select(offers: Sequence[Offer], specifier: SpecifierSet, *, wheels_only: bool) -> list[Offer]:
    """The offers that a requirement may take, by the rules for yanks and pre-releases.

    A compiled project is built from source only when none of its wheels will do.
    """
    pinned = any(c.operator in ("==", "===") and "*" not in c.version for c in specifier)
    ready: list[Offer] = []
    to_compile: list[Offer] = []
    compiled = False
    for offer in offers:
        compiled = compiled or offer.is_compiled
        if offer.file is None or (offer.file.yanked and not pinned):
            continue
        if (offer.has_wheel or not wheels_only) and specifier.contains(offer.version, True):
            (to_compile if compiled and not offer.has_wheel else ready).append(offer)
    if not specifier.prereleases:
        for group in (ready, to_compile):
            if final := [offer for offer in group if not offer.version.is_prerelease]:
                return final
    return ready or to_compile
