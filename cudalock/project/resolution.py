"""These are what a resolve is asked to do, and what it returns."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from cudalock.errors import Unsatisfiable
from cudalock.findings import Finding
from cudalock.lockfile import Lock
from cudalock.lockfile.queries import PinChange
from cudalock.rules.linkage import Coverage
from cudalock.rules.policy import Policy
from cudalock.spec.model import Spec


@dataclass(frozen=True)
class Options:
    spec_path: Path
    folder: Path
    upgrade: bool
    upgraded: list[str]
    offline: bool
    strict: bool
    budget: float
    progress: Callable[[str], None]
    reads_binaries: bool = True
    # The ranges that some of the `upgraded` packages are to move into.
    ranges: Mapping[str, str] = field(default_factory=dict)
    is_dry_run: bool = False
    # It is given a refusal's causes before the search for fixes begins.
    on_refusal: Callable[[list[Finding]], None] | None = None

    def refuse_errors(self, findings: Iterable[Finding]) -> None:
        policy = Policy(strict=self.strict)
        if errors := policy.errors(policy.applied(findings)):
            raise Unsatisfiable(errors)


@dataclass(frozen=True)
class Resolution:
    lock: Lock
    folder: Path
    # The lock's own findings, and notes that depend on the day's indexes and so are not stored.
    findings: tuple[Finding, ...]
    # By environment: how much was compared symbol by symbol.
    link_checks: dict[str, Coverage]
    # How the lock differs from the one that it replaced.
    changes: tuple[PinChange, ...] = ()
    # The environments whose spec names no glibc.
    assumed_glibc: frozenset[str] = frozenset()
    # This is the lock that was there before, if one was.
    earlier: Lock | None = None
    was_upgrade: bool = False
    # It is unset if every file already held what it should.
    wrote: bool = False


def assumed_glibc(specs: Iterable[Spec]) -> frozenset[str]:
    return frozenset(spec.name for spec in specs if spec.is_glibc_assumed)
