"""This module reads `exclude-newer`, which is a date, a time or a duration."""

import re
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from cudalock.spec.model import Cutoff
from cudalock.spec.table import Invalid

_UNITS = {
    "weeks": r"w|wks?|weeks?",
    "days": r"d|days?",
    "hours": r"h|hrs?|hours?",
    "minutes": r"m|mins?|minutes?",
    "seconds": r"s|secs?|seconds?",
}
_AMOUNT = r"\d+(?:\.\d+)?"
_PART = re.compile(rf"({_AMOUNT}) *([a-z]+)")
_IN_WORDS = re.compile(rf"-?(?:{_AMOUNT} *[a-z]+[, ]*)+?(?: ago)?")
# In ISO 8601, an M before the T is a month.
_ISO = re.compile(rf"-?p(?:{_AMOUNT}[wd])*(?:t(?:{_AMOUNT}[hms])+)?")
_FIX = 'Write a date like 2026-12-24, or a duration in weeks, days or hours, like "4 weeks".'


def cutoff(value: Any) -> Cutoff:
    """Return the moment in UTC. A date runs to the end of that day."""
    try:
        if isinstance(value, str) and (span := _duration(value.strip().lower())) is not None:
            # A spec's environments then share one moment, and what was read for it.
            now = datetime.now(UTC).replace(second=0, microsecond=0)
            return Cutoff(now - span, _spelled(span))
        return Cutoff(_moment(value))
    except (ValueError, TypeError, OverflowError):
        raise Invalid(f"{value!r} is neither a date nor a duration", _FIX) from None


def cutoff_or_none(value: Any) -> Cutoff:
    """uv writes `false` for a package or an index that is to have no cutoff."""
    return Cutoff() if value is False else cutoff(value)


def _moment(value: Any) -> datetime:
    if isinstance(value, str):
        typed = value.strip()
        value = date.fromisoformat(typed) if len(typed) <= 10 else datetime.fromisoformat(typed)
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)
    return datetime.combine(value, time.max, UTC)


def _duration(text: str) -> timedelta | None:
    if _ISO.fullmatch(text):
        text = text.replace("t", " ")
    elif not _IN_WORDS.fullmatch(text):
        return None
    parts, span = _PART.findall(text), timedelta()
    for amount, typed in parts:
        units = [unit for unit, spellings in _UNITS.items() if re.fullmatch(spellings, typed)]
        if not units:
            return None
        span += timedelta(**{units[0]: float(amount)})
    return span if parts else None


def _spelled(span: timedelta) -> str:
    if span.seconds:
        return f"{int(span.total_seconds())} seconds"
    return f"{span.days} days"
