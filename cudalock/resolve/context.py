"""This module holds what one search works with."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cudalock.errors import Unsatisfiable
from cudalock.findings import Code, error
from cudalock.indexes.pypi.repository import Repository
from cudalock.manifests.catalog import Catalog
from cudalock.model import Ecosystem, Target, numbers
from cudalock.resolve.binaries.facts import BinaryFacts
from cudalock.rules.policy import Policy
from cudalock.spec import Listed, Spec

if TYPE_CHECKING:
    from cudalock.indexes.conda.channels import Channels
    from cudalock.resolve.solver.model import Requirement

# Ubuntu 22.04 has this one, and Debian 12 a later one with the same libstdc++.
_USUAL_GLIBC = "2.35"


class OutOfBudget(Unsatisfiable):
    """The search has given up, which does not show that there is no solution."""


class WhateverTheCuda(Unsatisfiable):
    """The packages clash in a way that no other toolkit release would change."""


class NotOnChannels(Unsatisfiable):
    """conda's own packages have no solution on a release, before any wheel is looked at."""


@dataclass
class Budget:
    seconds: float
    # A trial is limited by its steps, so that its outcome does not depend on the machine's load.
    steps: float = float("inf")
    started: float = field(default_factory=time.monotonic)
    # These spans of time went in downloads that the budget does not cover.
    excused: list[float] = field(default_factory=list)

    def for_trial(self, steps: int) -> "Budget":
        return Budget(self.seconds, steps, self.started, self.excused)

    def spend(self, doing: str, steps: int = 1) -> None:
        self.steps -= steps
        if self.steps < 0 or time.monotonic() >= self.started + self.seconds + sum(self.excused):
            seconds = f"{self.seconds:g}"
            raise OutOfBudget([error(Code.SEARCH_BUDGET, "spent", seconds=seconds, doing=doing)])


@dataclass(frozen=True)
class Preferences:
    """These choices are kept wherever they still fit."""

    release: str = ""
    pypi: Mapping[str, str] = field(default_factory=dict)
    # Each name has a version and a build string.
    conda: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    # Each git URL, as it was asked for, has the commit that it led to.
    commits: Mapping[str, str] = field(default_factory=dict)
    # Each locked file has its sha256 hash, by its URL.
    hashes: Mapping[str, str] = field(default_factory=dict)
    # It is set if the earlier lock had to raise an assumed glibc.
    glibc: str = ""
    # These serve source builds. Each of the toolchain's is a name, a version and a build string.
    build_requirements: Mapping[str, str] = field(default_factory=dict)
    toolchain: tuple[tuple[str, str, str], ...] = ()

    def version(self, ecosystem: Ecosystem, name: str) -> str:
        return self.pypi.get(name, "") if ecosystem == "pypi" else self.conda.get(name, ("",))[0]


@dataclass(frozen=True)
class Context:
    spec: Spec
    catalog: Catalog
    repository: Repository
    default_index: str
    budget: Budget
    progress: Callable[[str], None]
    preferences: Preferences = field(default_factory=Preferences)
    # Whether old releases take over the bounds of their successors; see pip/inherited_bounds.py.
    inherits_bounds: bool = True
    # Whether a package that shows signs of CUDA, and that no manifest has, is downloaded and read.
    reads_binaries: bool = True

    @cached_property
    def policy(self) -> Policy:
        return Policy.of_inputs(self.spec.inputs(), is_exact=True)

    @cached_property
    def bounds_inherited(self) -> set[str]:
        """These are the packages whose old releases were held to their successors' bounds."""
        return set()

    @cached_property
    def wanted_glibcs(self) -> set[str]:
        """With these, packages that had a part in a conflict would have had more candidates."""
        return set()

    @cached_property
    def binaries(self) -> BinaryFacts:
        """Every search of one run shares what has been read."""
        about = self.catalog, self.repository, self.spec.target.platform
        return self.repository.once((BinaryFacts, about[2]), lambda: BinaryFacts(*about))

    @cached_property
    def learned(self) -> dict[tuple[str, str, str], list["Requirement"]]:
        """These are needs that only a solution showed, by toolkit release, package and version."""
        return {}

    @cached_property
    def binary_target(self) -> Target:
        """An assumed glibc rises for a binary as far as the usual systems go, and no further."""
        target = self.spec.target
        is_lower = self.spec.is_glibc_assumed and numbers(target.glibc) < numbers(_USUAL_GLIBC)
        return replace(target, glibc=_USUAL_GLIBC) if is_lower else target

    def address(self, url: str) -> str:
        return self.repository.http.register(url).rstrip("/")

    def listed(self, framework: str) -> Listed | None:
        return next((entry for entry in self.spec.framework if entry.name == framework), None)

    @cached_property
    def conda_names(self) -> list[str]:
        if not self.spec.conda_packages:
            return []
        from cudalock.indexes.conda.records import parse_spec

        return [parse_spec(text).name for text in self.spec.conda_packages]

    @cached_property
    def channels(self) -> "Channels":
        """These are the spec's channels, then any that only a `channel::name` entry names."""
        from cudalock.indexes.conda.channels import Channels
        from cudalock.indexes.conda.records import parse_spec

        spec, repository = self.spec, self.repository
        named = filter(None, (parse_spec(text).channel for text in spec.conda_packages))
        key = tuple(dict.fromkeys((*spec.channels, *named))), spec.target, spec.exclude_newer
        http, cache, locked = repository.http, repository.cache, self.preferences.hashes
        return repository.once(key, lambda: Channels(*key, http, cache, locked=locked))
