"""A listing holds what a file declares, whatever its format."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

from msgspec.structs import replace
from packaging.requirements import Requirement

from cudalock.findings import Finding, Place
from cudalock.indexes.pypi.interpreter import Interpreter
from cudalock.lockfile import Environment
from cudalock.model import Ecosystem, Target

# What a file does about a package's own dependencies, weakest first:
# open      leaves them to the installer;
# loose     should list them, but they may come another way (`pip list` in a conda environment);
# complete  lists them all, and nothing else is installed.
Completeness = Literal["open", "loose", "complete"]
LOCAL = "file:"


@dataclass(frozen=True)
class Sources:
    """These are where pip looks. An empty `index` is the default one."""

    index: str = ""
    extra_indexes: tuple[str, ...] = ()
    links: tuple[str, ...] = ()

    def __or__(self, later: "Sources") -> "Sources":
        return Sources(
            later.index or self.index,
            tuple(dict.fromkeys((*self.extra_indexes, *later.extra_indexes))),
            tuple(dict.fromkeys((*self.links, *later.links))),
        )

    @property
    def urls(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.index, *self.extra_indexes, *self.links)))


@dataclass(frozen=True)
class Entry:
    ecosystem: Ecosystem
    name: str
    place: Place
    # Empty unless it is pinned. conda's `name=11.2` gives the partial "11.2".
    version: str = ""
    # In its ecosystem's syntax.
    specifier: str = ""
    completeness: Completeness = "open"
    is_constraint: bool = False
    # The file reports what is installed, so where it came from no longer matters.
    is_installed: bool = False
    marker: str = ""
    extras: frozenset[str] = frozenset()
    # A local package has "file:" and its path, which is empty if the file does not give it.
    url: str = ""
    is_editable: bool = False
    hashes: frozenset[str] = frozenset()
    # None: those of the whole environment.
    sources: Sources | None = None
    build: str = ""
    channel: str = ""
    # The names of its dependencies, where a lock records them.
    depends: frozenset[str] = frozenset()

    @property
    def is_local(self) -> bool:
        return self.url.startswith(LOCAL)

    def __str__(self) -> str:
        if self.ecosystem == "conda":
            return f"conda {self.name} {self.version or self.specifier}".strip()
        return self.name + self.specifier

    def mark(self, finding: Finding) -> Finding:
        """Return the finding as one about this package and its line."""
        return self.place.mark(replace(finding, package=self.name))


@dataclass(frozen=True)
class Image:
    name: str
    place: Place
    # Later steps may add CUDA libraries to it.
    is_altered: bool = False
    # Later steps install these with apt.
    system_packages: frozenset[str] = frozenset()
    # A script or a list that was not read may install anything else.
    has_unread_steps: bool = False
    # Its Python packages were built in another stage.
    has_copied_packages: bool = False


@dataclass
class Listing:
    """A listing is one environment of a file. A lock gives one for each platform and variant."""

    file: str
    entries: list[Entry] = field(default_factory=list)
    variant: str = ""
    sources: Sources = field(default_factory=Sources)
    channels: list[str] = field(default_factory=list)
    # Requirements that replace what any package declares.
    overrides: tuple[Entry, ...] = ()
    # Names that are never installed, whatever requires them.
    excluded: tuple[str, ...] = ()
    # The packages that have overrides or exclusions of their own.
    scoped: tuple[str, ...] = ()
    # What the user asked for, where a lock records it.
    requested: tuple[Entry, ...] = ()
    # Whether it is a lock, most of whose entries are only the dependencies of others.
    is_lock: bool = False
    # Where each index and channel is named.
    mentions: dict[str, Place] = field(default_factory=dict)
    image: Image | None = None
    # The parts that could not be read.
    unread: list[Finding] = field(default_factory=list)
    # The machine, as far as the file tells.
    platform: str = ""
    python: str = ""
    requires_python: str = ""
    glibc: str = ""
    driver: str = ""
    gpus: tuple[str, ...] = ()
    # The newest CUDA that its driver is said to support.
    cuda: str = ""
    # What activating it sets, in a shell's syntax, and the scripts that it runs.
    variables: dict[str, str] = field(default_factory=dict)
    scripts: tuple[str, ...] = ()
    # A universal lock covers this platform without asking for it, so only errors matter.
    is_incidental: bool = False
    # Only cudalock.lock has these. Its spec also holds for a rendered file that has been edited.
    lock: Environment | None = None
    inputs: dict[str, Any] = field(default_factory=dict)

    def entries_for(self, target: Target) -> Iterator[Entry]:
        return (entry for entry in self.entries if holds(entry.marker, target))

    def markers(self) -> set[str]:
        return {entry.marker for entry in self.entries}

    def skip(self, place: Place, finding: Finding) -> None:
        self.unread.append(place.mark(finding))


interpreter = cache(Interpreter)


@cache
def holds(marker: str, target: Target) -> bool:
    return not marker or interpreter(target).applies(parse_marker(marker))


@cache
def parse_marker(marker: str) -> Requirement:
    """Parse it as the marker of a requirement, or raise ValueError."""
    return Requirement(f"name; {marker}")


def all_of(markers: Iterable[str]) -> str:
    present = [marker for marker in markers if marker]
    return present[0] if len(present) == 1 else " and ".join(f"({m})" for m in present)
