"""This module holds what one search works with."""

import dataclasses
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from cudalock.errors import Unsatisfiable
from cudalock.findings import Code, Finding, error
from cudalock.implied import Concession, ImpliedRequirement, Strength
from cudalock.indexes.pypi.interpreter import parse_requirement
from cudalock.indexes.pypi.repository import Repository
from cudalock.linking.machine import Machine
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import Framework
from cudalock.model import CPU, Ecosystem, Target, numbers
from cudalock.resolve.binary_facts import BinaryFacts
from cudalock.rules.policy import Policy
from cudalock.spec import Listed, Spec

if TYPE_CHECKING:
    from cudalock.indexes.conda.channels import Channels

# Ubuntu 22.04 has this one, and Debian 12 a later one with the same libstdc++.
USUAL_GLIBC = "2.35"


class OutOfBudget(Unsatisfiable):
    """The search has given up, which does not show that there is no solution."""


class NoSolution(Unsatisfiable):
    """The packages conflict. Giving up one of the `concessions` might end that conflict."""

    def __init__(self, findings: Iterable[Finding], concessions: Iterable[Concession] = ()) -> None:
        super().__init__(findings)
        self.concessions = set(concessions)


class WhateverTheCuda(NoSolution):
    """The packages clash in a way that no other toolkit release would change."""


class NotOnChannels(NoSolution):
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
    # The name of each package's file, which stays even if a better one is uploaded later.
    files: Mapping[str, str] = field(default_factory=dict)
    # The earlier lock says of these packages why they are not newer.
    held_back: frozenset[str] = field(default=frozenset(), compare=False)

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
    # Whether a package that shows signs of CUDA, and that no manifest has, is downloaded and read.
    reads_binaries: bool = True
    # These hold beside the shipped ones. They are from the earlier lock, or from `prove`.
    learned: tuple[ImpliedRequirement, ...] = ()
    given_up: frozenset[Concession] = frozenset()
    # Whatever is weaker than this counts as given up.
    weakest_kept: Strength = Strength.ASSUMED

    def keeps(self, concession: Concession | None) -> bool:
        """Tell whether the search still insists on something. None is never given up."""
        if concession is None:
            return True
        return concession.strength >= self.weakest_kept and concession not in self.given_up

    def giving_up(self, concessions: Iterable[Concession]) -> "Context":
        """Return the context of a search that does without these too."""
        given_up = self.given_up.union(concessions)
        raised = [each.subject for each in given_up if each.source == "glibc"]
        glibc = max([self.spec.target.glibc, *raised], key=numbers)
        spec = replace(self.spec, target=replace(self.spec.target, glibc=glibc))
        return dataclasses.replace(self, spec=spec, given_up=given_up)

    def glibc_concessions(self, glibcs: Iterable[str]) -> set[Concession]:
        """Return a concession for each of these glibcs that an assumed one could rise to."""
        found = set()
        for glibc in glibcs:
            if self.spec.is_glibc_assumed and numbers(glibc) > numbers(self.spec.target.glibc):
                is_usual = numbers(glibc) <= numbers(USUAL_GLIBC)
                strength = Strength.ASSUMED if is_usual else Strength.LIKELY
                found.add(Concession(strength, "glibc", subject=glibc))
        return found

    @cached_property
    def policy(self) -> Policy:
        return Policy.of_inputs(self.spec.inputs(), is_exact=True)

    @cached_property
    def binaries(self) -> BinaryFacts:
        """Every search of one run shares what has been read."""
        about = self.catalog, self.repository, self.spec.target.platform
        return self.repository.once((BinaryFacts, about[2]), lambda: BinaryFacts(*about))

    @cached_property
    def named(self) -> list[str]:
        """These are the Python packages that the spec names, beside its frameworks.

        What a local package depends on counts too, since the user wrote that.
        """
        texts = list(self.spec.requirements)
        for package in self.spec.local.values():
            texts += package.requires or ()
        names = (canonicalize_name(parse_requirement(text).name) for text in texts)
        return list(dict.fromkeys(names))

    @cached_property
    def binary_target(self) -> Target:
        """An assumed glibc rises for a binary as far as the usual systems go, and no further."""
        target = self.spec.target
        is_lower = self.spec.is_glibc_assumed and numbers(target.glibc) < numbers(USUAL_GLIBC)
        return replace(target, glibc=USUAL_GLIBC) if is_lower else target

    @cached_property
    def machine(self) -> Machine:
        return Machine(self.catalog, self.binary_target, has_own_libstdcxx=self.spec.uses_conda)

    def address(self, url: str) -> str:
        return self.repository.http.register(url).rstrip("/")

    def listed(self, framework: str) -> Listed | None:
        return next((entry for entry in self.spec.framework if entry.name == framework), None)

    def asks_for(self, framework: Framework | None) -> bool:
        """Tell whether the spec names a framework, under any key."""
        return framework is not None and framework.name in self._frameworks_asked_for

    @cached_property
    def _frameworks_asked_for(self) -> set[str]:
        named = [self.catalog.framework_by_any_name("pypi", name) for name in self.named]
        named += [self.catalog.framework_by_any_name("conda", name) for name in self.conda_names]
        return {each.name for each in (*self.spec.framework, *named) if each}

    @property
    def wants_gpu(self) -> bool:
        """Tell whether the spec names a GPU, a driver or a CUDA version."""
        spec = self.spec
        return spec.cuda != CPU and bool(spec.cuda or spec.target.gpus or spec.target.driver)

    @cached_property
    def conda_names(self) -> list[str]:
        if not self.spec.conda_packages:
            return []
        from cudalock.indexes.conda.match_specs import parse_match_spec

        return [parse_match_spec(text).name for text in self.spec.conda_packages]

    @cached_property
    def channels(self) -> "Channels":
        """These are the spec's channels, then any that only a `channel::name` entry names."""
        from cudalock.indexes.conda.channels import Channels
        from cudalock.indexes.conda.match_specs import parse_match_spec

        spec, repository = self.spec, self.repository
        named = filter(None, (parse_match_spec(text).channel for text in spec.conda_packages))
        names, cutoff = tuple(dict.fromkeys((*spec.channels, *named))), spec.exclude_newer
        http, cache, locked = repository.http, repository.cache, self.preferences.hashes
        shared = repository.once(
            (Channels, names, spec.target.platform, cutoff),
            lambda: Channels(names, spec.target, cutoff, http, cache, locked=locked),
        )
        return shared.on_machine(spec.target)
