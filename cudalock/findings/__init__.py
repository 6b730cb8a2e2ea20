"""A finding is one thing to tell the user: a code, a severity, typed fields and words.

Code that reaches a verdict calls `error`, `warning` or `note` with the name of a message under
wording/. Other code decides by a finding's code and fields, and never by its words.
"""

from cudalock.findings.codes import Code
from cudalock.findings.finding import Finding, Place, Severity
from cudalock.findings.messages import error, note, phrase, warning, worded

__all__ = ["Code", "Finding", "Place", "Severity", "error", "note", "phrase", "warning", "worded"]
