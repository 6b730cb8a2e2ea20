"""These errors end a command. Each holds findings and the exit status that it stands for."""

from collections.abc import Iterable

from cudalock.findings import Code, Finding


class CudalockError(Exception):
    exit_status = 1

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = tuple(findings)
        super().__init__("; ".join(finding.message for finding in self.findings))


class Unsatisfiable(CudalockError):
    """No lock meets the spec."""


class BadInput(CudalockError):
    exit_status = 2

    def __init__(self, message: str, fix: str = "", code: Code = Code.BAD_INPUT) -> None:
        super().__init__([Finding(code, "error", message, fix)])


class NetworkError(CudalockError):
    """An index failed or sent something unusable. `status` is its HTTP status, if it sent one."""

    exit_status = 3

    def __init__(self, message: str, fix: str = "", status: int | None = None) -> None:
        super().__init__([Finding(Code.NETWORK, "error", message, fix)])
        self.status = status
        # This is the public address that answered in the end, if the request was redirected.
        self.redirect = ""


class TimedOut(NetworkError):
    """The time ran out while waiting for an index or for the conda solver."""


class TooLarge(NetworkError):
    """A reply is larger than its limit."""
