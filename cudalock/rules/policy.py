"""A policy decides how grave a finding is for one use, and applies the spec's `accept`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import msgspec
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cudalock.errors import BadInput
from cudalock.findings import Code, Finding, phrase
from cudalock.spec import Accepted

# An override is the user's decision about the very bounds that these findings report.
_OVERRIDABLE = (Code.COMPANION_MISMATCH, Code.ABI_MISMATCH)


@dataclass(frozen=True)
class Policy:
    # A lock must hold every library that it needs, from exactly its own toolkit release. For an
    # environment that another tool made, a mere departure from that is only a risk.
    is_exact: bool = False
    accepted: tuple[Accepted, ...] = ()
    # Whether warnings count as errors.
    strict: bool = False

    @classmethod
    def of_inputs(cls, *specs: Mapping[str, Any], is_exact: bool = False) -> Self:
        """Return the policy of a spec in normal form, as `Spec.inputs` and a lock hold it."""
        try:
            accepted = [msgspec.convert(a, Accepted) for s in specs for a in s.get("accept", ())]
            names = [Requirement(text).name for s in specs for text in s.get("overrides", ())]
        except (ValueError, TypeError, msgspec.ValidationError) as error:
            fix = "Restore it from version control, or run `cudalock resolve --upgrade`."
            raise BadInput(f"the lock is damaged: {error}", fix, Code.DAMAGED_LOCK) from None
        for name in map(canonicalize_name, names):
            reason = phrase("overridden", name=name)
            accepted += [Accepted(code, reason, name) for code in _OVERRIDABLE]
        return cls(is_exact, tuple(accepted))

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
            message = phrase("accepted", finding=finding, reason=accepted.reason)
            # A lock records the finding, and its author has already turned the fix down.
            fix = "" if self.is_exact else finding.fix
            return replace(finding, severity="note", message=message, fix=fix)
        is_raised = self.strict and finding.severity == "warning"
        return replace(finding, severity="error") if is_raised else finding
