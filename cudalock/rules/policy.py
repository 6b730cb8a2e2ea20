"""A policy decides how grave a finding is for one use, and applies the spec's `accept`."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from cudalock.findings import Finding
from cudalock.spec import Accepted


@dataclass(frozen=True)
class Policy:
    # A lock must hold every library that it needs, from exactly its own toolkit release. For an
    # environment that another tool made, a mere departure from that is only a risk.
    is_exact: bool = False
    accepted: tuple[Accepted, ...] = ()
    # Whether warnings count as errors.
    strict: bool = False

    def acceptance(self, finding: Finding) -> Accepted | None:
        return next((entry for entry in self.accepted if entry.covers(finding)), None)

    def errors(self, findings: Iterable[Finding]) -> list[Finding]:
        """Return the errors that the spec has not accepted."""
        return [f for f in findings if f.severity == "error" and not self.acceptance(f)]

    def applied(self, findings: Iterable[Finding]) -> list[Finding]:
        """Return the findings with their final severities."""
        return [self._applied(finding) for finding in findings]

    def _applied(self, finding: Finding) -> Finding:
        if accepted := self.acceptance(finding):
            message = f"{finding.message} (accepted: {accepted.reason})"
            return replace(finding, severity="note", message=message)
        is_raised = self.strict and finding.severity == "warning"
        return replace(finding, severity="error") if is_raised else finding
