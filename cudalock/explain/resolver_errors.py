"""This module finds the two requirements that contradict each other in a resolver's report."""

import re
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from cudalock.explain.installer_errors import EXTRAS, MARKER_OF_UV, PACKAGE
from cudalock.findings import Code, Finding, note, phrase
from cudalock.formats.read.poetry_versions import to_specifier

_BOUND = r"[<>=!~]{1,2} ?\d[\w.*+]{0,60}(?<!\.)"
_BOUNDS = rf"{_BOUND}(?:(?:, ?| and ){_BOUND}){{0,9}}"
# Poetry puts versions in brackets, and writes an exact one with no operator.
_VERSIONS = rf"(?: ?{_BOUNDS}| \([\^<>=!~\d][^()]{{0,100}}\)| \d[\w.+]{{0,60}}(?<!\.))"
_NEED = rf"(?P<needed>{PACKAGE}){EXTRAS}(?P<range>{_VERSIONS})"
_DEMANDS = [
    re.compile(pattern)
    for pattern in (
        rf"(?:The user requested(?: \(constraint\))?|you require|your project depends on) {_NEED}",
        rf"(?<![\w.-])(?P<asker>{PACKAGE}){EXTRAS}(?P<release>{_VERSIONS})? "
        rf"(?:which )?(?:depends on|requires) {_NEED}",
    )
]
# A list of the user's own requirements goes on with "and".
_ALSO = re.compile(rf",? and {_NEED}(?! depends| requires)")
_REPORT = re.compile(
    r"conflict is caused by|ResolutionImpossible|No solution found|version solving failed"
    r"|requirements are unsatisfiable|\d depends on [\w.-]+[<>=!~]"
)
_MOST_DEMANDS = 200


class _Demand(NamedTuple):
    asker: str
    who: str
    name: str
    specifier: SpecifierSet

    @property
    def requirement(self) -> str:
        return f"{self.name}{self.specifier}"


def contradictions(text: str) -> Iterator[Finding]:
    """Yield a cause if the report of pip, uv or Poetry states both sides of a conflict."""
    if not _REPORT.search(text):
        return
    demands = list(dict.fromkeys(_demands(re.sub(MARKER_OF_UV, "", text))))[:_MOST_DEMANDS]
    for one, other in combinations(demands, 2):
        # A resolver lists each release of a package that it tried, and those need not agree.
        are_one_package = bool(one.asker) and one.asker == other.asker
        if one.name != other.name or are_one_package:
            continue
        if (one.specifier & other.specifier).is_unsatisfiable():
            about = {"package": other.asker or one.asker, "found": one.name}
            yield note(Code.UNSATISFIABLE, "in-log", one=one, other=other, **about)
            return


def _demands(text: str) -> Iterator[_Demand]:
    for pattern in _DEMANDS:
        for match in pattern.finditer(text):
            asker: str = canonicalize_name(match.groupdict().get("asker", ""))
            release = (match.groupdict().get("release") or "").strip(" ()").removeprefix("==")
            if asker in ("", "project"):
                asker, who = "", phrase("your-project")
            else:
                who = f"{asker} {release}".strip()
            need: re.Match[str] | None = match
            while need:
                # Poetry's way to write a range takes in pip's.
                if specifier := SpecifierSet(to_specifier(need["range"].strip(" ()"))):
                    yield _Demand(asker, who, canonicalize_name(need["needed"]), specifier)
                need = _ALSO.match(text, need.end())
