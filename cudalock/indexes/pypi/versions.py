"""This module groups a project's files into the versions that one target can install."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import takewhile
from typing import Self

from packaging.specifiers import SpecifierSet
from packaging.utils import BuildTag, InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from cudalock.indexes.pypi.interpreter import Interpreter
from cudalock.indexes.pypi.lazy import Lazy
from cudalock.indexes.pypi.pages import File, LeftOut, Page, Unpacked, name_version


class ProjectRelease:
    """This is one version of a project. `read` gives the files whose names pass a test."""

    def __init__(
        self,
        version: Version,
        read: Callable[[Callable[[str], bool]], Unpacked],
        interpreter: Interpreter,
    ) -> None:
        self.version, self._read, self._interpreter = version, read, interpreter
        self._suitable: tuple[Unpacked, File | None] | None = None
        self._files: list[File] | None = None

    @classmethod
    def of(cls, version: Version, files: list[File], interpreter: Interpreter) -> Self:
        return cls(
            version, lambda test: Unpacked([f for f in files if test(f.name)], []), interpreter
        )

    def _load(self) -> tuple[Unpacked, File | None]:
        """Most of a release's wheels are for other targets, and few callers ask for those."""
        if self._suitable is None:
            found = self._read(self._interpreter.may_install)
            self._suitable = found, _best_file(found.files, self._interpreter)
        return self._suitable

    @property
    def files(self) -> list[File]:
        if self._files is None:
            self._files = self._read(bool).files
        return self._files

    @property
    def file(self) -> File | None:
        """Return the best wheel for the target, or else the sdist."""
        return self._load()[1]

    @property
    def left_out(self) -> list[LeftOut]:
        """Return the files that could suit the target, and that a lock cannot name."""
        return self._load()[0].left_out

    @property
    def pure(self) -> Self | None:
        """Return the release with only its pure wheels, if a compiled one comes before them."""
        files = [f for f in self._load()[0].files if f.name.endswith("-any.whl") and not f.yanked]
        found = self.of(self.version, files, self._interpreter)
        return found if found.file and self.file not in files else None

    def keeping(self, file_name: str) -> Self:
        """Return the release with that file as its best, if it has it and that is not yanked."""
        files = [f for f in self._load()[0].files if f.name == file_name and not f.yanked]
        if self.file in files or _best_file(files, self._interpreter) is None:
            return self
        return self.of(self.version, files, self._interpreter)

    @property
    def has_wheel(self) -> bool:
        return self.file is not None and self.file.is_wheel

    @property
    def is_compiled(self) -> bool:
        return any(file.is_wheel and not file.name.endswith("-any.whl") for file in self.files)


def file_version(project: str, file: File) -> Version | None:
    return name_version(project, file.name)


def releases_on(page: Page, interpreter: Interpreter, cutoff: float | None) -> Lazy[ProjectRelease]:
    """List the releases, newest first. One from after the cutoff has no files."""

    def in_time(packed: Callable[[], bytes], wanted: Callable[[str], bool]) -> Unpacked:
        found = page.unpack(packed(), wanted)
        if cutoff is not None:
            found.files[:] = (file for file in found.files if (file.uploaded or 0) <= cutoff)
        return found

    return Lazy(
        ProjectRelease(Version(text), partial(in_time, packed), interpreter)
        for text, packed in page.versions
    )


def _build_tag(file: File) -> BuildTag:
    try:
        # Few wheels have one, and only those need parsing.
        return parse_wheel_filename(file.name)[2] if file.name.count("-") == 5 else ()
    except InvalidWheelFilename:
        return ()


def _best_file(files: Iterable[File], interpreter: Interpreter) -> File | None:
    best, best_rank = None, None
    for file in files:
        tag_rank = interpreter.wheel_rank(file.name) if file.is_wheel else 0
        if tag_rank is None or not interpreter.accepts(file.requires_python):
            continue
        # The name comes last so that the page's order never decides.
        build, is_gzip = _build_tag(file), file.name.endswith(".gz")
        rank = (not file.yanked, file.is_wheel, -tag_rank, build, is_gzip, file.name)
        if best_rank is None or rank > best_rank:
            best, best_rank = file, rank
    return best


def select(
    offers: Iterable[ProjectRelease],
    specifier: SpecifierSet,
    *,
    wheels_only: bool,
    prereleases: bool = False,
) -> Iterator[ProjectRelease]:
    """Yield the releases that a requirement may take, by the rules for yanks and pre-releases.

    A compiled project is built from source only when none of its wheels will do. With
    `prereleases`, as for an index of nightlies, a pre-release is as good as a release.
    """
    pinned = any(c.operator in ("==", "===") and "*" not in c.version for c in specifier)
    # By (is an unasked pre-release, must be compiled).
    fallbacks: dict[tuple[bool, bool], list[ProjectRelease]] = {}
    found = False
    for offer in offers:
        if not specifier.contains(offer.version, True) or offer.file is None:
            continue
        if (offer.file.yanked and not pinned) or (wheels_only and not offer.has_wheel):
            continue
        is_unasked = offer.version.is_prerelease and not (prereleases or specifier.prereleases)
        drawbacks = is_unasked, not offer.has_wheel and _has_been_compiled(offers, offer.version)
        if any(drawbacks):
            fallbacks.setdefault(drawbacks, []).append(offer)
        else:
            found = True
            yield offer
    if fallbacks and not found:
        yield from fallbacks[min(fallbacks)]


def _has_been_compiled(offers: Iterable[ProjectRelease], since: Version) -> bool:
    return any(offer.is_compiled for offer in takewhile(lambda o: o.version >= since, offers))
