"""What one search works with."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from cudalock.errors import Unsatisfiable
from cudalock.findings import Code, Finding
from cudalock.indexes.pypi.repository import Repository
from cudalock.manifests.catalog import Catalog
from cudalock.spec import Listed, Spec

if TYPE_CHECKING:
    from cudalock.indexes.conda.channels import Channels


class OutOfTime(Unsatisfiable):
    def __init__(self, seconds: float, doing: str) -> None:
        message = f"gave up after {seconds:g} s, while {doing}"
        fix = "Give that package a lower bound, pin the frameworks or `cuda`, or raise --budget."
        super().__init__([Finding(Code.SEARCH_BUDGET, "error", message, fix)])


@dataclass
class Budget:
    seconds: float
    started: float = field(default_factory=time.monotonic)

    @property
    def left(self) -> float:
        return self.started + self.seconds - time.monotonic()

    def check(self, doing: str) -> None:
        if self.left <= 0:
            raise OutOfTime(self.seconds, doing)


@dataclass(frozen=True)
class Preferences:
    """Choices to keep wherever they still fit."""

    release: str = ""
    pypi: Mapping[str, str] = field(default_factory=dict)
    # Name -> version and build.
    conda: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    # A git URL as it was asked for -> the commit that it led to.
    commits: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Context:
    spec: Spec
    catalog: Catalog
    repository: Repository
    default_index: str
    budget: Budget
    progress: Callable[[str], None]
    preferences: Preferences = field(default_factory=Preferences)

    def address(self, url: str) -> str:
        return self.repository.http.register(url).rstrip("/")

    def listed(self, framework: str) -> Listed | None:
        return next((entry for entry in self.spec.framework if entry.name == framework), None)

    def errors(self, findings: Iterable[Finding]) -> list[Finding]:
        """Those that stand in the way: the errors that the spec has not accepted."""
        return [f for f in findings if f.severity == "error" and not self.spec.acceptance(f)]

    @cached_property
    def conda_names(self) -> list[str]:
        if not self.spec.conda_packages:
            return []
        from cudalock.indexes.conda.records import parse_spec

        return [parse_spec(text).name for text in self.spec.conda_packages]

    @property
    def channels(self) -> "Channels":
        """The spec's channels, then any that only a `channel::name` entry names."""
        from cudalock.indexes.conda.channels import Channels
        from cudalock.indexes.conda.records import parse_spec

        spec, repository = self.spec, self.repository
        named = filter(None, (parse_spec(text).channel for text in spec.conda_packages))
        key = tuple(dict.fromkeys((*spec.channels, *named))), spec.target, spec.exclude_newer
        return repository.once(key, lambda: Channels(*key, repository.http, repository.cache))
