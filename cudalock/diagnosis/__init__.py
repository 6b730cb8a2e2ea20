"""The flows that look at binaries: verify, doctor, run and explain."""

from collections.abc import Iterable

from msgspec.structs import replace

from cudalock.model import Finding


def under_policy(findings: Iterable[Finding], *, strict: bool) -> list[Finding]:
    return [
        replace(finding, severity="error") if strict and finding.severity == "warning" else finding
        for finding in findings
    ]


def exit_status(findings: Iterable[Finding]) -> int:
    return int(any(finding.severity == "error" for finding in findings))
